// Stands in for ggml's private header, which no package has: the slots of ggml 0.12.0, in order, with the types that
// Sickle gives them.
#pragma once

#define GGML_BACKEND_API_VERSION 2
#define LIKE(own) decltype(own)

struct ggml_backend_reg_i {
  LIKE(RegistryTable::name) get_name;
  LIKE(RegistryTable::device_count) get_device_count;
  LIKE(RegistryTable::device) get_device;
  LIKE(RegistryTable::find_function) get_proc_address;
};

struct ggml_backend_device_i {
  LIKE(DeviceTable::name) get_name, get_description;
  LIKE(DeviceTable::memory) get_memory;
  LIKE(DeviceTable::type) get_type;
  LIKE(DeviceTable::properties) get_props;
  LIKE(DeviceTable::new_backend) init_backend;
  LIKE(DeviceTable::buffer_type) get_buffer_type, get_host_buffer_type;
  LIKE(DeviceTable::wrap_host_memory) buffer_from_host_ptr;
  LIKE(DeviceTable::supports) supports_op;
  LIKE(DeviceTable::can_use) supports_buft;
  LIKE(DeviceTable::wants_to_offload) offload_op;
  LIKE(DeviceTable::new_event) event_new;
  LIKE(DeviceTable::free_event) event_free, event_synchronize;
};

struct ggml_backend_buffer_type_i {
  LIKE(BufferTypeTable::name) get_name;
  LIKE(BufferTypeTable::allocate) alloc_buffer;
  LIKE(BufferTypeTable::alignment) get_alignment, get_max_size;
  LIKE(BufferTypeTable::bytes_for_tensor) get_alloc_size;
  LIKE(BufferTypeTable::is_host) is_host;
};

struct ggml_backend_buffer_i {
  LIKE(BufferTable::free) free_buffer;
  LIKE(BufferTable::base) get_base;
  LIKE(BufferTable::prepare_tensor) init_tensor;
  LIKE(BufferTable::fill) memset_tensor;
  LIKE(BufferTable::write) set_tensor;
  LIKE(BufferTable::read) get_tensor;
  void* unused[2];
  LIKE(BufferTable::copy) cpy_tensor;
  LIKE(BufferTable::clear) clear;
  LIKE(BufferTable::reset) reset;
};

struct ggml_backend_i {
  LIKE(BackendTable::name) get_name;
  LIKE(BackendTable::free) free;
  LIKE(BackendTable::write) set_tensor_async;
  LIKE(BackendTable::read) get_tensor_async;
  void* unused[2];
  LIKE(BackendTable::copy) cpy_tensor_async;
  LIKE(BackendTable::synchronize) synchronize;
  void* more_unused[4];
  LIKE(BackendTable::compute) graph_compute;
  LIKE(BackendTable::record_event) event_record, event_wait;
  void (*graph_optimize)(ggml_backend_t, ggml_cgraph*, void* added_later);
};

// clang-format off
struct ggml_backend_reg { int api_version; ggml_backend_reg_i iface; void* context; };
struct ggml_backend_device { ggml_backend_device_i iface; void *reg, *context; };
struct ggml_backend_buffer_type { ggml_backend_buffer_type_i iface; void *device, *context; };
struct ggml_backend_buffer { ggml_backend_buffer_i iface; void *buft, *context; size_t size; int usage; };
struct ggml_backend { void* guid; ggml_backend_i iface; void *device, *context; };
struct ggml_backend_event { void *device, *context; };
// clang-format on
