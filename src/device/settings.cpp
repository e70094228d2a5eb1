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
  value = word == "1" || word == "on" || word == "true" || word == "yes";
  const bool off = word == "0" || word == "off" || word == "false" || word == "no";
  return value || off ? "" : "1, on, true, yes, 0, off, false or no";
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

template <class T>
void read(const char* name, T& value) {
  const char* text = std::getenv(name);
  if (!text || !*text) return;
  if (const std::string_view expected = parse(text, value); !expected.empty())
    log(Level::warning, std::format("ignoring {}={}: expected {}", name, text, expected));
}

Settings read_all() {
  Settings all;
  read("GGML_SYCL_DEBUG", all.debug);
  read("GGML_SYCL_NO_PINNED", all.no_pinned);
  read("SICKLE_GPU_SCHEDULE", all.gpu_schedule);
  read("SICKLE_PROFILE", all.profile);
  read("SICKLE_REPLAY", all.replay);
  read("SICKLE_VIRTUAL_DEVICES", all.virtual_devices);
  return all;
}

}  // namespace

const Settings& settings() {
  static const auto* const all = new Settings(read_all());  // never destroyed: hosts call in while they exit
  return *all;
}

}  // namespace sickle
