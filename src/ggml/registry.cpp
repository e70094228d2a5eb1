// The plugin's entry points.
#include <ggml-sycl.h>

#include <cstdio>
#include <deque>
#include <string_view>

#include "device/settings.hpp"
#include "ggml/all_reduce.hpp"
#include "ggml/backend.hpp"
#include "ggml/other_backends.hpp"
#include "ggml/split_buffers.hpp"

namespace sickle::plugin {
namespace {

void log_to_ggml(Level level, std::string_view line) noexcept {
  constexpr ggml_log_level levels[] = {GGML_LOG_LEVEL_DEBUG, GGML_LOG_LEVEL_INFO, GGML_LOG_LEVEL_WARN,
                                       GGML_LOG_LEVEL_ERROR};
  ggml_log_internal(levels[static_cast<int>(level)], "sickle: %.*s\n", static_cast<int>(line.size()), line.data());
}

// ggml's own version check misses most changes to its tables and op numbers.
bool suits_host() {
  static const bool suits = [] {
    if (std::string_view(ggml_version()) == SICKLE_GGML_RELEASE) return true;
    ggml_log_internal(GGML_LOG_LEVEL_ERROR,
                      "sickle: this plugin is for ggml %s, but the host has ggml %s. "
                      "Start the host with `sickle exec -- COMMAND`, which builds the right one, "
                      "or use: make plugin GGML_ROOT=<the host's ggml> OUT=<folder>\n",
                      SICKLE_GGML_RELEASE, ggml_version());
    return false;
  }();
  return suits;
}

struct Registry : ggml_backend_reg {
  Registry();

  static Registry& get() {
    static auto* const registry = new Registry;  // never destroyed: hosts free their buffers while they exit
    return *registry;
  }

  std::deque<HostDevice> devices;
};

ggml_backend_device* device_at(size_t index) {
  if (!suits_host()) return nullptr;
  auto& devices = Registry::get().devices;
  if (index < devices.size()) return &devices[index];
  ggml_log_internal(GGML_LOG_LEVEL_ERROR, "sickle: there is no device SYCL%d\n", static_cast<int>(index));
  return nullptr;
}

template <ShareOrder order>
ggml_backend_buffer_type* split_memory_at(int main_device, const float* proportions) {
  auto* handle = device_at(main_device);
  return handle ? split_memory(HostDevice::of(handle), proportions, order) : nullptr;
}

void* find_function(ggml_backend_reg*, const char* name) {
  const std::pair<std::string_view, void*> functions[] = {
      {"ggml_backend_split_buffer_type", reinterpret_cast<void*>(split_memory_at<ShareOrder::requests>)},
      {"ggml_backend_comm_init", reinterpret_cast<void*>(new_communicator)},
      {"ggml_backend_comm_free", reinterpret_cast<void*>(free_communicator)},
      {"ggml_backend_comm_allreduce_tensor", reinterpret_cast<void*>(all_reduce)},
  };
  for (const auto& [known, function] : functions)
    if (known == name) return function;
  return nullptr;
}

constexpr RegistryTable registry_table{
    .name = [](ggml_backend_reg*) { return GGML_SYCL_NAME; },
    .device_count = [](ggml_backend_reg*) { return Registry::get().devices.size(); },
    .device = [](ggml_backend_reg*, size_t index) { return device_at(index); },
    .find_function = find_function,
};

Registry::Registry() : ggml_backend_reg{plugin::api_version, registry_table} {
  set_log_sink(log_to_ggml);
  try {
    for (Device* device : Device::all()) devices.emplace_back(*this, *device, devices.size());
  } catch (const std::exception& error) {
    ggml_log_internal(GGML_LOG_LEVEL_ERROR, "sickle: cannot list the devices: %s\n", error.what());
  }
}

}  // namespace
}  // namespace sickle::plugin

using sickle::plugin::device_at;

// Each release's header declares one of these two, and so exports it.
ggml_backend_buffer_type_t ggml_backend_sycl_split_buffer_type(int main_device,  // NOLINT(misc-use-internal-linkage)
                                                               const float* tensor_split) {
  return sickle::plugin::split_memory_at<sickle::plugin::ShareOrder::device_numbers>(main_device, tensor_split);
}

ggml_backend_buffer_type_t ggml_backend_sycl_split_buffer_type(const float* tensor_split) {
  return ggml_backend_sycl_split_buffer_type(0, tensor_split);
}

extern "C" {

GGML_BACKEND_API int ggml_backend_score() { return sickle::plugin::suits_host() ? 1 : 0; }

GGML_BACKEND_API ggml_backend_reg_t ggml_backend_init() {
  ggml_backend_sycl_print_sycl_devices();
  ggml_backend_reg* registry = ggml_backend_sycl_reg();
  if (registry && sickle::settings().exclusive) sickle::plugin::hide_other_gpu_backends(*registry);
  return registry;
}

ggml_backend_reg_t ggml_backend_sycl_reg() {
  return sickle::plugin::suits_host() ? &sickle::plugin::Registry::get() : nullptr;
}

int ggml_backend_sycl_get_device_count() {
  auto* registry = ggml_backend_sycl_reg();
  return registry ? static_cast<int>(ggml_backend_reg_dev_count(registry)) : 0;
}

ggml_backend_t ggml_backend_sycl_init(int device) {
  auto* handle = device_at(device);
  return handle ? ggml_backend_dev_init(handle, nullptr) : nullptr;
}

bool ggml_backend_is_sycl(ggml_backend_t backend) { return sickle::plugin::is_ours(backend); }

ggml_backend_buffer_type_t ggml_backend_sycl_buffer_type(int device) {
  auto* handle = device_at(device);
  return handle ? ggml_backend_dev_buffer_type(handle) : nullptr;
}

ggml_backend_buffer_type_t ggml_backend_sycl_host_buffer_type() {
  auto* pinned = ggml_backend_sycl_get_device_count() > 0 ? ggml_backend_dev_host_buffer_type(device_at(0)) : nullptr;
  return pinned ? pinned : ggml_backend_cpu_buffer_type();
}

GGML_BACKEND_API void* ggml_backend_sycl_comm_init(ggml_backend_t* backends, size_t n_backends) {
  return sickle::plugin::new_communicator(backends, n_backends);
}

GGML_BACKEND_API void ggml_backend_sycl_comm_free(void* comm_ctx) { sickle::plugin::free_communicator(comm_ctx); }

GGML_BACKEND_API bool ggml_backend_sycl_comm_allreduce_tensor(void* comm_ctx, ggml_tensor** tensors) {
  return sickle::plugin::all_reduce(comm_ctx, tensors);
}

void ggml_backend_sycl_print_sycl_devices() {
  for (int index = 0; index < ggml_backend_sycl_get_device_count(); ++index)
    ggml_log_internal(GGML_LOG_LEVEL_INFO, "sickle: SYCL%d is %s\n", index,
                      ggml_backend_dev_description(device_at(index)));
}

void ggml_backend_sycl_get_gpu_list(int* id_list, int max_len) {
  for (int index = 0; index < max_len; ++index)
    id_list[index] = index < ggml_backend_sycl_get_device_count() ? index : -1;
}

void ggml_backend_sycl_get_device_description(int device, char* description, size_t description_size) {
  auto* handle = device_at(device);
  std::snprintf(description, description_size, "%s", handle ? ggml_backend_dev_description(handle) : "");
}

void ggml_backend_sycl_get_device_memory(int device, size_t* free, size_t* total) {
  *free = *total = 0;
  if (auto* handle = device_at(device)) ggml_backend_dev_memory(handle, free, total);
}

}  // extern "C"
