// The commands that print. Each part of a report is shown as soon as it is known, so a crash leaves its trail.
#include <sys/utsname.h>

#include <format>
#include <nlohmann/json.hpp>
#include <print>

#include "cli/commands.hpp"
#include "cli/families.hpp"
#include "cli/missing.hpp"
#include "device/settings.hpp"
#include "device/text.hpp"
#include "graph/ceilings.hpp"

namespace sickle::cli {
namespace {

using Json = nlohmann::ordered_json;

// Either lines of text as they come, or one JSON document at the end.
class Report {
 public:
  explicit Report(bool json) : json_(json) {}

  template <class... Values>
  void line(std::format_string<Values...> text, Values&&... values) const {
    if (!json_) std::println(text, std::forward<Values>(values)...);
    std::fflush(stdout);
  }

  int finish(const Json& document, bool succeeded) const {
    if (json_) std::println("{}", document.dump(2, ' ', false, Json::error_handler_t::replace));
    return succeeded ? 0 : 1;
  }

 private:
  bool json_;
};

std::string_view own_kernels_of(const DeviceCaps& caps) {
  if (caps.is_cpu) return "the CPU's own products and attention";
  if (!caps.has_tiles) return "plain float32 products and attention";
  switch (caps.matrix_units) {
    case MatrixUnits::warp_group: return "matrix units through wgmma";
    case MatrixUnits::warp: return "matrix units through mma";
    case MatrixUnits::joint: return "matrix units through joint_matrix";
    case MatrixUnits::none: break;
  }
  return "portable tiles, without matrix units";
}

std::string kernels_of(const DeviceCaps& caps) {
  return std::format("{}{}", own_kernels_of(caps), caps.gemm ? ", with oneMKL for large products" : "");
}

Json describe_machine(const Report& report) {
  utsname system{};
  uname(&system);
  report.line("Sickle {}, built for {}, on {} {}", SICKLE_VERSION, SICKLE_TARGETS, system.sysname, system.release);
  Json variables = Json::object();
  for (const Setting& setting : settings_table()) {
    const std::string name(setting.name);
    if (const char* value = std::getenv(name.c_str())) {
      report.line("{}={}", name, value);
      variables[name] = value;
    }
  }
  return {{"version", SICKLE_VERSION}, {"targets", SICKLE_TARGETS}, {"linux", system.release}, {"settings", variables}};
}

Json describe_device(const Report& report, const Device& device, const std::string& name) {
  const DeviceInfo& info = device.info();
  const MemoryUse memory = device.memory();
  report.line("\n{}: {}{}{}", name, info.description, info.integrated ? ", integrated" : "",
              info.pci_id.empty() ? "" : ", at " + info.pci_id);
  report.line("  Memory   {} MiB free of {}", memory.free >> 20, memory.total >> 20);
  report.line("  Driver   {}", info.driver);
  report.line("  Kernels  {}; {} compute units, sub-groups of {}, {} KiB of local memory", kernels_of(info.caps),
              info.caps.compute_units, info.caps.sub_group_size, info.caps.local_memory >> 10);
  return {{"name", name},
          {"description", info.description},
          {"pci_id", info.pci_id},
          {"integrated", info.integrated},
          {"free_bytes", memory.free},
          {"total_bytes", memory.total},
          {"driver", info.driver},
          {"kernels", kernels_of(info.caps)},
          {"compute_units", info.caps.compute_units},
          {"sub_group_size", info.caps.sub_group_size},
          {"local_memory_bytes", info.caps.local_memory}};
}

Json describe_missing(const Report& report, const std::filesystem::path& root) {
  Json list = Json::array();
  for (const auto& [device, cause, cure] : find_missing(root)) {
    report.line("\nMissing {}: {}.\n  {}", device, cause, cure);
    list.push_back({{"device", device}, {"cause", cause}, {"cure", cure}});
  }
  return list;
}

Json check_family(const Report& report, Device& device, Engine& engine, const Family& family) {
  Json verdict{{"name", family.name}, {"passed", false}, {"tolerance", family.tolerance}};
  try {
    Trial trial(device);
    family.build(trial);
    const double error = trial.error(engine);
    const bool passed = error <= family.tolerance;
    report.line("  {:<7}{:<28}error {:.1e}", passed ? "ok" : "WRONG", family.name, error);
    verdict.update({{"passed", passed}, {"error", error}});
  } catch (const std::exception& failure) {
    report.line("  {:<7}{:<28}{}", "FAILED", family.name, failure.what());
    verdict["failure"] = failure.what();
  }
  return verdict;
}

bool check_device(const Report& report, Device& device, Json& entry) {
  bool passed = true;
  try {
    Engine engine(device, Codebooks{});  // no trial has a format with a table
    for (const Family& family : families()) {
      entry["checks"].push_back(check_family(report, device, engine, family));
      passed = passed && entry["checks"].back()["passed"].get<bool>();
    }
    const Ceilings ceilings = measure_ceilings(device);
    report.line("  Bandwidth    {:.1f} GB/s\n  Matrix rate  {:.4g} TFLOP/s", ceilings.bandwidth_gb_s,
                ceilings.matrix_tflop_s);
    entry.update({{"bandwidth_gb_s", ceilings.bandwidth_gb_s}, {"matrix_tflop_s", ceilings.matrix_tflop_s}});
  } catch (const std::exception& failure) {
    report.line("  FAILED {}", failure.what());
    entry["failure"] = failure.what();
    passed = false;
  }
  report.line("  {}", passed ? "Every check passed." : "A CHECK FAILED. Please put this output in a bug report.");
  entry["passed"] = passed;
  return passed;
}

template <class Examine>
int report_devices(const ReportOptions& options, const Examine& examine) {
  const Report report(options.json);
  Json document = describe_machine(report), entries = Json::array();
  bool passed = true;
  for (int index = 0; Device* device : Device::all()) {
    const std::string name = std::format("SYCL{}", index++);
    if (!options.device.empty() && lower_case(options.device) != lower_case(name)) continue;
    entries.push_back(describe_device(report, *device, name));
    passed = examine(report, *device, entries.back()) && passed;
  }
  if (entries.empty() && !Device::all().empty())
    throw std::runtime_error(std::format("there is no device {}; `sickle devices` lists them", options.device));
  document.update({{"devices", entries}, {"missing", describe_missing(report, options.root)}});
  return report.finish(document, passed && !entries.empty());
}

}  // namespace

int list_devices(const ReportOptions& options) {
  return report_devices(options, [](const Report&, Device&, Json&) { return true; });
}

int check_devices(const ReportOptions& options) { return report_devices(options, check_device); }

int list_settings(const ReportOptions& options) {
  const Report report(options.json);
  Json list = Json::array();
  report.line("| Variable | Default | Effect |\n|---|---|---|");
  for (const Setting& setting : settings_table()) {
    report.line("| `{}` | {} | {} |", setting.name, setting.initially, setting.effect);
    list.push_back({{"name", setting.name}, {"default", setting.initially}, {"effect", setting.effect}});
  }
  return report.finish(list, true);
}

}  // namespace sickle::cli
