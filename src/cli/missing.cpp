#include "cli/missing.hpp"

#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <format>
#include <optional>
#include <set>
#include <sstream>

#include "cli/process.hpp"
#include "device/device.hpp"
#include "device/settings.hpp"

namespace sickle::cli {
namespace {

namespace fs = std::filesystem;

struct Vendor {
  std::string_view pci_id, name;
  std::vector<std::string_view> kernel_drivers;
  std::vector<const char*> libraries;
  std::string_view packages;  // that bring those libraries
  const char* filter;         // the driver's own variable for hiding cards
};

const std::vector<Vendor>& vendors() {
  static const std::vector<Vendor> all{
      {"0x10de",
       "NVIDIA",
       {"nvidia"},
       {"libcuda.so.1"},
       "NVIDIA's driver for CUDA 12.8 or newer",
       "CUDA_VISIBLE_DEVICES"},
      {"0x8086",
       "Intel",
       {"xe", "i915"},
       {"libze_loader.so.1", "libze_intel_gpu.so.1"},
       "Level Zero and Intel's compute run-time (libze1 and libze-intel-gpu1 on Debian and Ubuntu)",
       "ZE_AFFINITY_MASK"},
      {"0x1002",
       "AMD",
       {"amdgpu"},
       {"libur_adapter_hip.so.0"},
       "ROCm and the HIP adapter of open-source DPC++",
       "HIP_VISIBLE_DEVICES"},
  };
  return all;
}

bool is_built_for(const Vendor& vendor) {
  std::istringstream targets(SICKLE_TARGETS);
  for (std::string target; targets >> target;)
    if (vendor.name == (target.starts_with("sm_") ? "NVIDIA" : target.starts_with("gfx") ? "AMD" : "Intel"))
      return true;
  return false;
}

std::set<fs::path> entries_of(const fs::path& folder) {
  std::error_code ignored;
  return {fs::directory_iterator(folder, ignored), fs::directory_iterator()};
}

// The files through which the driver's library reaches the card.
std::vector<fs::path> nodes_of(const fs::path& root, const fs::path& card) {
  constexpr std::string_view label = "Device Minor:";
  const std::string facts = read_file(root / "proc/driver/nvidia/gpus" / card.filename() / "information");
  if (const size_t at = facts.find(label); at != std::string::npos) {
    std::string minor;
    std::istringstream(facts.substr(at + label.size())) >> minor;
    return {root / ("dev/nvidia" + minor)};
  }
  std::vector<fs::path> nodes;
  for (const fs::path& node : entries_of(card / "drm"))
    if (node.filename().string().starts_with("renderD")) nodes.push_back(root / "dev/dri" / node.filename());
  return nodes;
}

// The first cause that applies, from the kernel up.
std::optional<Missing> diagnose(const fs::path& root, const fs::path& card, const Vendor& vendor, std::string name) {
  const auto missing = [&](std::string cause, std::string cure) {
    return Missing{std::move(name), std::move(cause), std::move(cure)};
  };
  std::error_code ignored;
  const std::string driver = read_symlink(card / "driver", ignored).filename();
  if (!std::ranges::contains(vendor.kernel_drivers, driver)) {
    return missing(driver.empty() ? "it has no kernel driver" : std::format("its kernel driver is {}", driver),
                   std::format("Install and load the kernel driver {}.", vendor.kernel_drivers.front()));
  }
  for (const fs::path& node : nodes_of(root, card)) {
    if (!exists(node, ignored))
      return missing(std::format("there is no {}", node.string()), "In a container, pass that device to it.");
    if (access(node.c_str(), R_OK | W_OK) != 0) {
      return missing(std::format("you have no permission to use {}", node.string()),
                     "Join the group that owns it, as with `sudo usermod -aG render $USER`, and log in again.");
    }
  }
  if (!is_built_for(vendor)) {
    return missing(std::format("this Sickle is built for {} only", SICKLE_TARGETS),
                   "Build it with this card's target in SICKLE_TARGETS, from docs/hardware.md.");
  }
  for (const char* library : vendor.libraries)
    if (!dlopen(library, RTLD_LAZY | RTLD_LOCAL))
      return missing(dlerror(), std::format("Install {}.", vendor.packages));
  for (const char* filter : {"ONEAPI_DEVICE_SELECTOR", vendor.filter})
    if (const char* value = std::getenv(filter))
      return missing(std::format("{}={} may hide it", filter, value), std::format("Unset {}.", filter));
  return std::nullopt;
}

std::vector<Missing> missing_cards(const fs::path& root) {
  std::set<std::string> offered;
  for (const Device* device : Device::all())
    if (!device->info().caps.is_cpu) offered.insert(device->info().pci_id);
  std::vector<Missing> cards;
  for (const fs::path& card : entries_of(root / "sys/bus/pci/devices")) {
    const bool is_display = read_file(card / "class").starts_with("0x03");
    const auto vendor = std::ranges::find(vendors(), read_file(card / "vendor").substr(0, 6), &Vendor::pci_id);
    if (!is_display || vendor == vendors().end() || offered.contains(card.filename())) continue;
    const std::string name = std::format("{} card at {}", vendor->name, card.filename().string());
    if (auto known = diagnose(root, card, *vendor, name))
      cards.push_back(*known);
    else if (!offered.contains(""))  // else it may be the device whose driver gives no address
      cards.push_back(
          {name, "its driver does not offer it, or this build has no code for its generation",
           std::format("Look for a line above, compare with docs/hardware.md, and update {}.", vendor->packages)});
  }
  return cards;
}

}  // namespace

std::vector<Missing> find_missing(const fs::path& root) {
  std::vector<Missing> missing = missing_cards(root);
  if (!Device::all().empty()) return missing;
  const char* selector = std::getenv("ONEAPI_DEVICE_SELECTOR");
  if (settings().offers_cpu) {
    missing.push_back({"CPU", "its OpenCL run-time was not found", "Get it with `sickle add-cpu`."});
  } else if (missing.empty()) {
    missing.push_back({"GPU",
                       selector ? std::format("none matches ONEAPI_DEVICE_SELECTOR={}", selector) : "none was found",
                       "To try Sickle on the CPU, run `sickle add-cpu` and set ONEAPI_DEVICE_SELECTOR=opencl:cpu."});
  }
  return missing;
}

}  // namespace sickle::cli
