// The part of ggml's backend interface that its public headers leave out, laid out as in the host's release.
// A slot that Sickle leaves empty is a plain pointer.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "ggml/known_releases.hpp"

namespace sickle::plugin {

// What is left of a slot in a release that lacks it: it takes any value, and no room.
template <class Slot>
struct Absent {
  constexpr Absent() = default;
  constexpr Absent(Slot) {}  // NOLINT(google-explicit-constructor)
};

template <bool is_present, class Slot>
using SlotIf = std::conditional_t<is_present, Slot, Absent<Slot>>;

struct RegistryTable {
  const char* (*name)(ggml_backend_reg*);
  size_t (*device_count)(ggml_backend_reg*);
  ggml_backend_device* (*device)(ggml_backend_reg*, size_t index);
  void* (*find_function)(ggml_backend_reg*, const char* name);
};

struct DeviceTable {
  const char* (*name)(ggml_backend_device*);
  const char* (*description)(ggml_backend_device*);
  void (*memory)(ggml_backend_device*, size_t* free, size_t* total);
  enum ggml_backend_dev_type (*type)(ggml_backend_device*);
  void (*properties)(ggml_backend_device*, ggml_backend_dev_props*);
  ggml_backend* (*new_backend)(ggml_backend_device*, const char* options);
  ggml_backend_buffer_type* (*buffer_type)(ggml_backend_device*);
  ggml_backend_buffer_type* (*host_buffer_type)(ggml_backend_device*);
  void* wrap_host_memory;
  bool (*supports)(ggml_backend_device*, const ggml_tensor*);
  bool (*can_use)(ggml_backend_device*, ggml_backend_buffer_type*);
  bool (*wants_to_offload)(ggml_backend_device*, const ggml_tensor*);
  ggml_backend_event* (*new_event)(ggml_backend_device*);
  void (*free_event)(ggml_backend_device*, ggml_backend_event*);
  void (*wait_for_event)(ggml_backend_device*, ggml_backend_event*);
};

struct BufferTypeTable {
  const char* (*name)(ggml_backend_buffer_type*);
  ggml_backend_buffer* (*allocate)(ggml_backend_buffer_type*, size_t bytes);
  [[no_unique_address]] SlotIf<has_list_allocation, void*> allocate_for_tensors;
  size_t (*alignment)(ggml_backend_buffer_type*);
  size_t (*max_bytes)(ggml_backend_buffer_type*);
  void* bytes_for_tensor;
  [[no_unique_address]] SlotIf<has_list_size, void*> bytes_for_tensors;
  bool (*is_host)(ggml_backend_buffer_type*);
};

// For the empty transfers of several rows or tensors, ggml loops over them itself.
struct BufferTable {
  void (*free)(ggml_backend_buffer*);
  void* (*base)(ggml_backend_buffer*);
  ggml_status (*prepare_tensor)(ggml_backend_buffer*, ggml_tensor*);
  void (*fill)(ggml_backend_buffer*, ggml_tensor*, uint8_t value, size_t offset, size_t bytes);
  void (*write)(ggml_backend_buffer*, ggml_tensor*, const void* from, size_t offset, size_t bytes);
  void (*read)(ggml_backend_buffer*, const ggml_tensor*, void* to, size_t offset, size_t bytes);
  [[no_unique_address]] SlotIf<has_row_transfers, std::array<void*, 2>> write_and_read_rows;
  bool (*copy)(ggml_backend_buffer*, const ggml_tensor* from, ggml_tensor* to);
  void (*clear)(ggml_backend_buffer*, uint8_t value);
  void* reset;
  [[no_unique_address]] SlotIf<has_list_transfers, std::array<void*, 3>> write_read_and_copy_lists;
};

struct BackendTable {
  const char* (*name)(ggml_backend*);
  void (*free)(ggml_backend*);
  void (*write)(ggml_backend*, ggml_tensor*, const void* from, size_t offset, size_t bytes);
  void (*read)(ggml_backend*, const ggml_tensor*, void* to, size_t offset, size_t bytes);
  [[no_unique_address]] SlotIf<has_row_transfers, std::array<void*, 2>> write_and_read_rows;
  bool (*copy)(ggml_backend* source, ggml_backend* destination, const ggml_tensor* from, ggml_tensor* to);
  void (*synchronize)(ggml_backend*);
  void* plans[4];
  ggml_status (*compute)(ggml_backend*, ggml_cgraph*);
  void (*record_event)(ggml_backend*, ggml_backend_event*);
  void (*wait_for_event)(ggml_backend*, ggml_backend_event*);
  void (*optimize)(ggml_backend*, ggml_cgraph*);  // later releases pass one more argument, which the ABI lets it ignore
};

// Hosts whose ggml has this flag stop mapping their model files without it.
template <class Caps>
void allow_mmap(Caps& caps) {
  if constexpr (requires { caps.mmap_support; }) caps.mmap_support = true;
}

// A graph can hold branches that are not to be computed.
template <class Flags = ggml_tensor_flag>
bool is_selected(const ggml_tensor& node) {
  if constexpr (has_compute_flag) return node.flags & Flags::GGML_TENSOR_FLAG_COMPUTE;
  return true;
}

}  // namespace sickle::plugin

#ifdef SICKLE_GGML_SOURCE
#include "ggml/source_tables.hpp"
#else
struct ggml_cgraph {
  int capacity, node_count, leaf_count;
  void* lists[5];
  size_t visited[3];
  int order;
  uint64_t uid_if_present;
};

namespace sickle::plugin {

// A table inside one of ggml's structs. Its slots are read through functions, since source_tables.hpp has other names.
template <class Table>
using HostTable = Table;

inline auto allocator_of(const BufferTypeTable& table) { return table.allocate; }
inline auto copier_of(const BufferTable& table) { return table.copy; }

// The scheduler gives each split that it makes a new one; else zero.
inline uint64_t uid_of(const ggml_cgraph& graph) { return has_graph_uid ? graph.uid_if_present : 0; }

}  // namespace sickle::plugin
#endif

struct ggml_backend_reg {
  int api_version;
  sickle::plugin::HostTable<sickle::plugin::RegistryTable> table;
  void* context;
};

struct ggml_backend_device {
  sickle::plugin::HostTable<sickle::plugin::DeviceTable> table;
  ggml_backend_reg* registry;
  void* context;
};

struct ggml_backend_buffer_type {
  sickle::plugin::HostTable<sickle::plugin::BufferTypeTable> table;
  ggml_backend_device* device;
  void* context;
};

struct ggml_backend_buffer {
  sickle::plugin::HostTable<sickle::plugin::BufferTable> table;
  ggml_backend_buffer_type* type;
  void* context;
  size_t bytes;
  ggml_backend_buffer_usage usage;
};

struct ggml_backend {
  ggml_guid_t guid;
  sickle::plugin::HostTable<sickle::plugin::BackendTable> table;
  ggml_backend_device* device;
  void* context;
};

struct ggml_backend_event {
  ggml_backend_device* device;
  void* context;
};

extern "C" {
ggml_backend_buffer* ggml_backend_buffer_init(ggml_backend_buffer_type*,
                                              sickle::plugin::HostTable<sickle::plugin::BufferTable>, void* context,
                                              size_t bytes);
bool ggml_can_fuse_subgraph_ext(const ggml_cgraph*, const int* nodes, int count, const ggml_op* ops, const int* results,
                                int result_count);
void ggml_log_internal(ggml_log_level, const char* format, ...);
}

#ifdef SICKLE_GGML_SOURCE
#include "ggml/source_layouts.hpp"
#endif
