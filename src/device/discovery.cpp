#include "device/discovery.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <format>

#include "device/folders.hpp"
#include "device/log.hpp"
#include "device/settings.hpp"
#include "device/text.hpp"

// SYCL 2020 has no successor to the queries for extensions and for unified memory.
#pragma clang diagnostic ignored "-Wdeprecated-declarations"

namespace sickle {
namespace {

namespace query = sycl::info::device;

// SYCL's run-time takes a library that is already loaded in place of the one that it would look for.
void preload(const std::filesystem::path& library) {
  if (!dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL)) log(Level::debug, dlerror());
}

bool cpu_is_selected() {
  const char* selector = std::getenv("ONEAPI_DEVICE_SELECTOR");
  return selector && lower_case(selector).find("cpu") != std::string::npos;
}

bool is_nvidia(const sycl::device& device) { return device.get_backend() == sycl::backend::ext_oneapi_cuda; }

// The architecture, such as "90a", of the image that the CUDA adapter chose. Empty if none suits the card.
std::string cuda_image(const sycl::device& device) {
  constexpr std::string_view prefix = "sickle_image_sm_";
  for (const std::string& extension : device.get_info<query::extensions>())
    if (extension.starts_with(prefix)) return extension.substr(prefix.size());
  return {};
}

DeviceCaps caps_of(const sycl::device& device) {
  DeviceCaps caps{
      .is_cpu = device.is_cpu() && !settings().gpu_schedule,
      .compute_units = static_cast<int>(device.get_info<query::max_compute_units>()),
      .max_group_size = static_cast<int>(std::min<size_t>(device.get_info<query::max_work_group_size>(), 1024)),
      .local_memory = device.get_info<query::local_mem_size>(),
  };
  if (is_nvidia(device)) {
    const std::string image = cuda_image(device);
    caps.sub_group_size = 32;
    caps.has_clock = true;
    caps.overlaps_launches = std::stoi(image) >= 90;
    if (image == "90a")
      caps.matrix_units = MatrixUnits::warp_group;
    else if (std::stoi(image) >= 80)
      caps.matrix_units = MatrixUnits::warp;
  }
  return caps;
}

// Empty if the device can be used.
std::string_view obstacle(const sycl::device& device) {
  if (is_nvidia(device)) return cuda_image(device).empty() ? "this build has no code for it" : "";
  if (!device.has(sycl::aspect::usm_device_allocations) || !device.has(sycl::aspect::usm_host_allocations))
    return "its driver has no unified shared memory";
  if (!device.has(sycl::aspect::fp16)) return "it has no 16-bit floats";
  if (std::ranges::count(device.get_info<query::sub_group_sizes>(), DeviceCaps{}.sub_group_size) == 0)
    return "it has no sub-groups of 16";
  return "";
}

// Under OpenCL the CPU device leaks 2 KB for each kernel that it replays, and is no faster for it.
bool replays(const sycl::device& device) {
  return device.has(sycl::aspect::ext_oneapi_limited_graph) &&
         settings().replay.value_or(device.get_backend() != sycl::backend::opencl);
}

FoundDevice describe(const sycl::device& device) {
  const std::string name = device.get_info<query::name>();
  DeviceInfo info{
      .description = device.is_cpu() ? "CPU through SYCL: " + name : name,
      .driver =
          device.get_platform().get_info<sycl::info::platform::name>() + " " + device.get_info<query::driver_version>(),
      .integrated = device.is_gpu() && !is_nvidia(device) && device.get_info<query::host_unified_memory>(),
      .max_allocation = device.get_info<query::max_mem_alloc_size>() - Device::alignment,
      .caps = caps_of(device),
  };
  if (device.has(sycl::aspect::ext_intel_pci_address))
    info.pci_id = lower_case(device.get_info<sycl::ext::intel::info::device::pci_address>());
  return {device, info, device.get_info<query::global_mem_size>(), replays(device)};
}

std::vector<sycl::device> candidates() {
  auto devices = sycl::device::get_devices();
  // Intel's GPUs are listed twice, and Level Zero is the better way to them.
  const bool has_level_zero = std::ranges::any_of(
      devices, [](const auto& device) { return device.get_backend() == sycl::backend::ext_oneapi_level_zero; });
  std::erase_if(devices, [&](const sycl::device& device) {
    if (device.is_cpu()) return !cpu_is_selected();
    return !device.is_gpu() || (has_level_zero && device.get_backend() == sycl::backend::opencl);
  });
  return devices;
}

}  // namespace

std::vector<FoundDevice> find_devices() {
  preload(core_folder() / "libur_adapter_cuda.so.0");
  // What `sickle add-cpu` installs has an OpenCL loader of its own, which lists the CPU.
  if (cpu_is_selected()) preload(cache_folder() / "cpu/lib/libOpenCL.so.1");
  const int parts = settings().virtual_devices;
  std::vector<FoundDevice> found;
  for (const sycl::device& device : candidates()) {
    if (const std::string_view reason = obstacle(device); !reason.empty()) {
      log(Level::warning, std::format("not using {}: {}", device.get_info<query::name>(), reason));
      continue;
    }
    FoundDevice part = describe(device);
    part.memory /= parts;
    if (parts > 1) part.info.pci_id.clear();  // hosts keep only one of the devices that share an address
    found.insert(found.end(), parts, part);
  }
  std::ranges::stable_sort(found, {},
                           [](const FoundDevice& one) { return std::pair(one.device.is_cpu(), one.info.integrated); });
  return found;
}

}  // namespace sickle
