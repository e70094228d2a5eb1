// For a plugin that is built from the host's source tree, whatever its release. Sickle's tables are copied by name into
// those of ggml's private header, so a slot that has moved is found, and one whose type has changed does not compile.
// release.hpp includes this after the tables.
#pragma once

#include <ggml-impl.h>

#include <type_traits>

// The header's structs have the names of Sickle's own, and so get a namespace.
namespace sickle::plugin::host {
#define ggml_backend_buffer_init unused_buffer_init
#include <ggml-backend-impl.h>
#undef ggml_backend_buffer_init
}  // namespace sickle::plugin::host

namespace sickle::plugin {

constexpr int api_version = GGML_BACKEND_API_VERSION;

template <class Slot, class Own>
void fill_slot(Slot& slot, Own own) {
  if constexpr (std::is_function_v<std::remove_pointer_t<Own>>) slot = own;
}

template <class... More>
void fill_slot(void (*&slot)(ggml_backend*, ggml_cgraph*, More...), void (*own)(ggml_backend*, ggml_cgraph*)) {
  slot = reinterpret_cast<void (*)(ggml_backend*, ggml_cgraph*, More...)>(own);
}

inline auto host_table(const RegistryTable& own) {
  host::ggml_backend_reg_i table{};
  fill_slot(table.get_name, own.name);
  fill_slot(table.get_device_count, own.device_count);
  fill_slot(table.get_device, own.device);
  fill_slot(table.get_proc_address, own.find_function);
  return table;
}

inline auto host_table(const DeviceTable& own) {
  host::ggml_backend_device_i table{};
  fill_slot(table.get_name, own.name);
  fill_slot(table.get_description, own.description);
  fill_slot(table.get_memory, own.memory);
  fill_slot(table.get_type, own.type);
  fill_slot(table.get_props, own.properties);
  fill_slot(table.init_backend, own.new_backend);
  fill_slot(table.get_buffer_type, own.buffer_type);
  fill_slot(table.get_host_buffer_type, own.host_buffer_type);
  fill_slot(table.buffer_from_host_ptr, own.wrap_host_memory);
  fill_slot(table.supports_op, own.supports);
  fill_slot(table.supports_buft, own.can_use);
  fill_slot(table.offload_op, own.wants_to_offload);
  fill_slot(table.event_new, own.new_event);
  fill_slot(table.event_free, own.free_event);
  fill_slot(table.event_synchronize, own.wait_for_event);
  return table;
}

inline auto host_table(const BufferTypeTable& own) {
  host::ggml_backend_buffer_type_i table{};
  fill_slot(table.get_name, own.name);
  fill_slot(table.alloc_buffer, own.allocate);
  fill_slot(table.get_alignment, own.alignment);
  fill_slot(table.get_max_size, own.max_bytes);
  fill_slot(table.get_alloc_size, own.bytes_for_tensor);
  fill_slot(table.is_host, own.is_host);
  return table;
}

inline auto host_table(const BufferTable& own) {
  host::ggml_backend_buffer_i table{};
  fill_slot(table.free_buffer, own.free);
  fill_slot(table.get_base, own.base);
  fill_slot(table.init_tensor, own.prepare_tensor);
  fill_slot(table.memset_tensor, own.fill);
  fill_slot(table.set_tensor, own.write);
  fill_slot(table.get_tensor, own.read);
  fill_slot(table.cpy_tensor, own.copy);
  fill_slot(table.clear, own.clear);
  fill_slot(table.reset, own.reset);
  return table;
}

inline auto host_table(const BackendTable& own) {
  host::ggml_backend_i table{};
  fill_slot(table.get_name, own.name);
  fill_slot(table.free, own.free);
  fill_slot(table.set_tensor_async, own.write);
  fill_slot(table.get_tensor_async, own.read);
  fill_slot(table.cpy_tensor_async, own.copy);
  fill_slot(table.synchronize, own.synchronize);
  fill_slot(table.graph_compute, own.compute);
  fill_slot(table.event_record, own.record_event);
  fill_slot(table.event_wait, own.wait_for_event);
  fill_slot(table.graph_optimize, own.optimize);
  return table;
}

template <class Table>
struct HostTable {
  HostTable(const Table& own) : slots(host_table(own)) {}
  decltype(host_table(Table{})) slots;
};

inline auto allocator_of(const HostTable<BufferTypeTable>& table) { return table.slots.alloc_buffer; }
inline auto copier_of(const HostTable<BufferTable>& table) { return table.slots.cpy_tensor; }

template <class Graph>
uint64_t uid_of(const Graph& graph) {
  if constexpr (requires { graph.uid; }) return graph.uid;
  return 0;
}

}  // namespace sickle::plugin
