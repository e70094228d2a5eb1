#include "device/discovery.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <filesystem>
#include <format>
#include <map>

#include "device/folders.hpp"
#include "device/gemm.hpp"
#include "device/hardware.hpp"
#include "device/log.hpp"
#include "device/settings.hpp"
#include "device/text.hpp"

// SYCL 2020 has no successor to the queries for extensions and for unified memory.
#pragma clang diagnostic ignored "-Wdeprecated-declarations"

namespace sickle {
namespace {

namespace query = sycl::info::device;
namespace intel = sycl::ext::intel::info::device;
namespace oneapi = sycl::ext::oneapi::experimental;

constexpr std::string_view targets[] = {SICKLE_TARGETS};

// Null, with a line in the log, if it cannot be loaded.
void* open_library(const std::filesystem::path& path, Level level = Level::debug) {
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (!library) log(level, dlerror());
  return library;
}

const Gemm* onemkl() {
  static void* const module =
      open_library(core_folder() / "libsickle_onemkl.so", settings().onemkl ? Level::warning : Level::debug);
  return module ? static_cast<const Gemm*>(dlsym(module, Gemm::symbol)) : nullptr;
}

Interface interface_of(const sycl::device& device) {
  switch (device.get_backend()) {
    case sycl::backend::ext_oneapi_cuda: return Interface::cuda;
    case sycl::backend::ext_oneapi_hip: return Interface::hip;
    case sycl::backend::ext_oneapi_level_zero: return Interface::level_zero;
    default: return Interface::opencl;
  }
}

// Empty if none of the build's images suits the card.
std::string cuda_image(const sycl::device& device) {
  constexpr std::string_view prefix = "sickle_image_";
  for (const std::string& extension : device.get_info<query::extensions>())
    if (extension.starts_with(prefix)) return extension.substr(prefix.size());
  return {};
}

// The run-time picks a GPU's images by this same query.
std::string architecture_of(const sycl::device& device) {
  constexpr std::pair<uint64_t, std::string_view> names[] = {
#define __SYCL_ARCHITECTURE(name, value) {value, #name},  // NOLINT(bugprone-reserved-identifier): the list's own name
#define __SYCL_ARCHITECTURE_ALIAS(name, value)            // NOLINT(bugprone-reserved-identifier)
#include <sycl/ext/oneapi/experimental/device_architecture.def>
  };
  constexpr std::string_view infix = "_gpu_";
  const auto found = static_cast<uint64_t>(device.get_info<oneapi::info::device::architecture>());
  for (const auto& [value, name] : names)
    if (const size_t at = name.find(infix); value == found && at != std::string_view::npos)
      return std::string(name.substr(at + infix.size()));
  return {};
}

Listing listing_of(const sycl::device& device) {
  Listing listing{.interface = interface_of(device),
                  .name = device.get_info<query::name>(),
                  .is_cpu = device.is_cpu(),
                  .compute_units = static_cast<int>(device.get_info<query::max_compute_units>()),
                  .max_group_size = device.get_info<query::max_work_group_size>(),
                  .local_memory = device.get_info<query::local_mem_size>()};
  if (device.has(sycl::aspect::ext_intel_pci_address))
    listing.pci_id = lower_case(device.get_info<intel::pci_address>());
  if (listing.interface == Interface::cuda) {
    listing.architecture = cuda_image(device);
    return listing;
  }
  listing.has_unified_addresses =
      device.has(sycl::aspect::usm_device_allocations) && device.has(sycl::aspect::usm_host_allocations);
  listing.has_half = device.has(sycl::aspect::fp16);
  if (!listing.has_unified_addresses) return listing;  // such a driver may not know the other questions
  listing.sub_group_sizes = device.get_info<query::sub_group_sizes>();
  if (listing.is_cpu) return listing;
  listing.architecture = architecture_of(device);
  if (device.has(sycl::aspect::ext_intel_gpu_eu_count_per_subslice))
    listing.compute_units_per_core = std::max<int>(device.get_info<intel::gpu_eu_count_per_subslice>(), 1);
  return listing;
}

// Under OpenCL the CPU device leaks 2 KB for each kernel that it replays, and is no faster for it.
bool replays(const sycl::device& device) {
  return device.has(sycl::aspect::ext_oneapi_limited_graph) &&
         settings().replay.value_or(device.get_backend() != sycl::backend::opencl);
}

DeviceCaps with_settings(DeviceCaps caps, const Listing& listing) {
  if (settings().gpu_schedule) caps.emulates_fragments = std::exchange(caps.is_cpu, false);
  if (!settings().matrix_units) caps.forgo_matrix_units();
  if (takes_spirv(listing) && settings().onemkl.value_or(!listing.is_cpu)) caps.gemm = onemkl();
  return caps;
}

FoundDevice describe(const sycl::device& device, const Listing& listing) {
  const size_t memory = device.get_info<query::global_mem_size>();
  // The HIP adapter states a limit of at most 1 GB, which HIP does not have.
  const size_t largest = listing.interface == Interface::hip ? memory : device.get_info<query::max_mem_alloc_size>();
  const DeviceInfo info{
      .description = listing.is_cpu ? "CPU through SYCL: " + listing.name : listing.name,
      .driver =
          device.get_platform().get_info<sycl::info::platform::name>() + " " + device.get_info<query::driver_version>(),
      .pci_id = listing.pci_id,
      .integrated =
          !listing.is_cpu && listing.interface != Interface::cuda && device.get_info<query::host_unified_memory>(),
      .max_allocation = largest - Device::alignment,
      .caps = with_settings(caps_of(listing, targets), listing),
  };
  return {device, info, memory, replays(device)};
}

// Hosts keep only one of the devices that share an address, as virtual ones and Ponte Vecchio's two stacks do.
void drop_shared_addresses(std::vector<FoundDevice>& found) {
  std::map<std::string, int> users;
  for (const FoundDevice& one : found) ++users[one.info.pci_id];
  for (FoundDevice& one : found)
    if (users[one.info.pci_id] > 1) one.info.pci_id.clear();
}

}  // namespace

std::vector<FoundDevice> find_devices() {
  // SYCL's run-time takes a library that is already loaded in place of the one that it would look for.
  open_library(core_folder() / "libur_adapter_cuda.so.0");
  // What `sickle add-cpu` installs has an OpenCL loader of its own, which lists the CPU.
  if (settings().offers_cpu) open_library(cache_folder() / "cpu/lib/libOpenCL.so.1");
  auto devices = sycl::device::get_devices();
  std::erase_if(devices, [](const sycl::device& one) { return one.is_cpu() ? !settings().offers_cpu : !one.is_gpu(); });
  std::vector<Listing> listings(devices.size());
  std::ranges::transform(devices, listings.begin(), listing_of);

  const int parts = settings().virtual_devices;
  std::vector<FoundDevice> found;
  for (size_t i = 0; i < devices.size(); ++i) {
    if (is_duplicate(listings[i], listings, targets)) continue;
    if (const std::string reason = obstacle(listings[i], targets); !reason.empty()) {
      log(Level::warning, std::format("not using {}: {}", listings[i].name, reason));
      continue;
    }
    FoundDevice part = describe(devices[i], listings[i]);
    part.memory /= parts;
    found.insert(found.end(), parts, part);
  }
  drop_shared_addresses(found);
  std::ranges::stable_sort(found, {},
                           [](const FoundDevice& one) { return std::pair(one.device.is_cpu(), one.info.integrated); });
  return found;
}

}  // namespace sickle
