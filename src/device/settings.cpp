#include "device/settings.hpp"

#include <charconv>
#include <cstdlib>
#include <format>

#include "device/log.hpp"
#include "device/text.hpp"

namespace sickle {
namespace {

// Each of these gives what it would have accepted, or nothing if it did accept the text.
std::string_view parse(std::string_view text, bool& value) {
  const std::string word = lower_case(text);
  const bool on = word == "1" || word == "on" || word == "true" || word == "yes";
  const bool off = word == "0" || word == "off" || word == "false" || word == "no";
  if (!on && !off) return "1, on, true, yes, 0, off, false or no";
  value = on;
  return "";
}

std::string_view parse(std::string_view text, int& value) {
  int count = 0;
  if (std::from_chars(text.begin(), text.end(), count).ptr != text.end() || count < 1 || count > 8)
    return "a number from 1 to 8";
  value = count;
  return "";
}

std::string_view parse(std::string_view text, std::filesystem::path& value) {
  value = text;
  return "";
}

template <class T>
std::string_view parse(std::string_view text, std::optional<T>& value) {
  T parsed{};
  const std::string_view expected = parse(text, parsed);
  if (expected.empty()) value = parsed;
  return expected;
}

template <auto field>
std::string_view into(std::string_view text, Settings& all) {
  return parse(text, all.*field);
}

std::string_view read_selector(std::string_view text, Settings& all) {
  all.offers_cpu = lower_case(text).contains("cpu");
  return "";
}

constexpr Setting table[] = {
    {"ONEAPI_DEVICE_SELECTOR", "every GPU",
     "SYCL's own filter, such as `cuda:0` or `level_zero:gpu`. The CPU is offered only if this names it, as in "
     "`opencl:cpu`.",
     read_selector},
    {"GGML_SYCL_DEBUG", "off",
     "Adds debug lines to the host's log, among them each graph's plan: what was fused, and into which kernels.",
     into<&Settings::debug>},
    {"GGML_SYCL_NO_PINNED", "off",
     "Offers the host no pinned memory. Transfers are slower, and the system can page that memory out.",
     into<&Settings::no_pinned>},
    {"SICKLE_CUDA_IMAGE", "the newest that the card runs",
     "Which of the build's NVIDIA targets to run, such as `sm_80`."},
    {"SICKLE_EXCLUSIVE", "off, but on under `sickle exec`",
     "Hides the GPU backends that the host has loaded before Sickle, such as CUDA and Vulkan.",
     into<&Settings::exclusive>},
    {"SICKLE_GPU_SCHEDULE", "off",
     "Makes the CPU device run the kernels of a GPU, with plain SYCL in place of matrix units. It is very slow, and is "
     "for testing those kernels without a GPU.",
     into<&Settings::gpu_schedule>},
    {"SICKLE_MATRIX_UNITS", "on",
     "Off leaves a GPU's products and attention to the plain float32 kernels, as a failed check does.",
     into<&Settings::matrix_units>},
    {"SICKLE_ONEMKL", "on for Intel GPUs", "Gives large products to oneMKL, if its module is beside the plugin.",
     into<&Settings::onemkl>},
    {"SICKLE_PEER_COPIES", "on",
     "Lets NVIDIA cards copy straight to each other. Off, their copies go through the host, as those of other devices "
     "do.",
     into<&Settings::peer_copies>},
    {"SICKLE_PROFILE", "none", "The file that a trace of the kernels is written to, for Perfetto.",
     into<&Settings::profile>},
    {"SICKLE_REPLAY", "on, but off under OpenCL",
     "Records a graph that runs again, and replays it as one launch. The OpenCL CPU device leaks memory with every "
     "replay.",
     into<&Settings::replay>},
    {"SICKLE_VIRTUAL_DEVICES", "1",
     "Presents each device as 1 to 8 devices, each with its own context and an equal share of the memory. It is for "
     "testing a model's split over several devices.",
     into<&Settings::virtual_devices>},
};

Settings read_all() {
  Settings all;
  for (const Setting& setting : table) {
    const char* text = std::getenv(std::string(setting.name).c_str());
    if (!setting.read || !text || !*text) continue;
    if (const std::string_view expected = setting.read(text, all); !expected.empty())
      log(Level::warning, std::format("ignoring {}={}: expected {}", setting.name, text, expected));
  }
  return all;
}

}  // namespace

std::span<const Setting> settings_table() { return table; }

const Settings& settings() {
  static const auto* const all = new Settings(read_all());  // never destroyed: hosts call in while they exit
  return *all;
}

}  // namespace sickle
