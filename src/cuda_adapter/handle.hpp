// What all objects that the adapter hands to the run-time have in common.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <type_traits>

#include "cuda_adapter/dispatch.hpp"

namespace sickle::cuda_adapter {

// The loader reads the table's address from a handle's first word, so no handle may have virtual functions.
struct Handle {
  Handle() = default;
  Handle(const Handle&) = delete;
  Handle& operator=(const Handle&) = delete;

  const DispatchTable* const dispatch = &dispatch_table();
};

struct CountedHandle : Handle {
  std::atomic<uint32_t> references = 1;
};

constexpr auto retain = [](CountedHandle* handle) { handle->references.fetch_add(1, std::memory_order_relaxed); };

constexpr auto release = [](auto* handle) {
  if (handle->references.fetch_sub(1, std::memory_order_acq_rel) == 1) delete handle;
};

// One counted reference that the adapter itself holds.
template <class T>
using Reference = std::unique_ptr<T, std::remove_const_t<decltype(release)>>;

template <class T>
Reference<T> share(T* handle) {
  retain(handle);
  return Reference<T>(handle);
}

}  // namespace sickle::cuda_adapter
