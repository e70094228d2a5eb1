#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <sycl/sycl.hpp>

#include "device/target.hpp"

namespace sickle {

// A work-item's view of its launch. Launches have one dimension, and work-groups hold whole sub-groups.
// The lanes of a sub-group must reach each collective call together. On AMD's 64-wide wavefronts, each half is
// a sub-group, which SYCL's own collectives do not know.
class Item {
 public:
  Item(sycl::nd_item<1> item, std::byte* local) : item_(item), local_(local) {}

  [[nodiscard]] int id() const { return static_cast<int>(item_.get_local_id(0)); }
  [[nodiscard]] int group_size() const { return static_cast<int>(item_.get_local_range(0)); }
  [[nodiscard]] int group() const { return static_cast<int>(item_.get_group(0)); }
  [[nodiscard]] int groups() const { return static_cast<int>(item_.get_group_range(0)); }
  [[nodiscard]] int lane() const { return static_cast<int>(static_cast<unsigned>(id()) % sub_group_size); }
  [[nodiscard]] int sub_group() const { return static_cast<int>(static_cast<unsigned>(id()) / sub_group_size); }
  // The same, in a form that tells the compiler that all lanes agree. Collective.
  [[nodiscard]] SICKLE_INLINE int uniform_sub_group() const {
    return SICKLE_SM ? from_lane(sub_group(), 0) : sub_group();
  }
  [[nodiscard]] int sub_groups() const { return group_size() / sub_group_size; }
  [[nodiscard]] sycl::group<1> work_group() const { return item_.get_group(); }

  template <class T = std::byte>
  [[nodiscard]] T* local(int byte_offset = 0) const {
    return reinterpret_cast<T*>(local_ + byte_offset);
  }

  SICKLE_INLINE void barrier() const {
#if SICKLE_SM
    asm volatile("bar.sync 0;" ::: "memory");
#else
    sycl::group_barrier(item_.get_group());
#endif
  }

  SICKLE_INLINE void sub_group_barrier() const {
#if SICKLE_SM
    asm volatile("bar.warp.sync -1;" ::: "memory");
#elif SICKLE_AMD
    sycl::atomic_fence(sycl::memory_order::release, sycl::memory_scope::sub_group);
    __builtin_amdgcn_wave_barrier();
    sycl::atomic_fence(sycl::memory_order::acquire, sycl::memory_scope::sub_group);
#else
    sycl::group_barrier(item_.get_sub_group());
#endif
  }

  // SYCL's own shuffles work out NVIDIA's member mask at run time; ours is always the whole sub-group.
  template <class T>
  [[nodiscard]] SICKLE_INLINE T from_lane(T value, int source) const {
#if SICKLE_SM
    return sycl::bit_cast<T>(__nvvm_shfl_sync_idx_i32(~0U, sycl::bit_cast<int>(value), source, 31));
#elif SICKLE_AMD
    const int in_wavefront = (id() - lane()) % __builtin_amdgcn_wavefrontsize() + (source & (sub_group_size - 1));
    return sycl::bit_cast<T>(__builtin_amdgcn_ds_bpermute(4 * in_wavefront, sycl::bit_cast<int>(value)));
#else
    return sycl::select_from_group(item_.get_sub_group(), value, source);
#endif
  }

  template <class T>
  [[nodiscard]] SICKLE_INLINE T from_lane_xor(T value, int mask) const {
#if SICKLE_SM
    return sycl::bit_cast<T>(__nvvm_shfl_sync_bfly_i32(~0U, sycl::bit_cast<int>(value), mask, 31));
#elif SICKLE_AMD
    return from_lane(value, lane() ^ mask);
#else
    return sycl::permute_group_by_xor(item_.get_sub_group(), value, mask);
#endif
  }

  [[nodiscard]] SICKLE_INLINE bool any_lane(bool test) const {
#if SICKLE_SM
    return __nvvm_vote_any_sync(~0U, test);
#elif SICKLE_AMD
    return reduce_lanes(int{test}, std::bit_or{});
#else
    return sycl::any_of_group(item_.get_sub_group(), test);
#endif
  }

  // Combines the values of each run of `width` lanes, and gives all of them the result.
  template <int width = sub_group_size, class T, class Combine>
  [[nodiscard]] SICKLE_INLINE T reduce_lanes(T value, Combine combine) const {
#pragma unroll
    for (int mask = width / 2; mask > 0; mask /= 2) value = combine(value, from_lane_xor(value, mask));
    return value;
  }

  // The same over the work-group. `slots` is local memory, one for each sub-group, free again on return.
  template <class T, class Combine>
  [[nodiscard]] SICKLE_INLINE T reduce_group(T value, Combine combine, T* slots) const {
    value = reduce_lanes(value, combine);
    if (lane() == 0) slots[sub_group()] = value;
    barrier();
    value = slots[0];
    for (int other = 1; other < sub_groups(); ++other) value = combine(value, slots[other]);
    barrier();
    return value;
  }

 private:
  sycl::nd_item<1> item_;
  std::byte* local_;
};

struct Sum {
  template <class T>
  T operator()(T a, T b) const {
    return a + b;
  }
};

struct Max {
  float operator()(float a, float b) const { return sycl::fmax(a, b); }
  int operator()(int a, int b) const { return sycl::max(a, b); }
};

}  // namespace sickle
