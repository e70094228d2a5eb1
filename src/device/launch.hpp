// Launch overlap: a kernel starts while its predecessor still runs, and waits only when
// it needs memory that the graph writes. Where the device cannot do that, the wait is already over.
#pragma once

#include <algorithm>
#include <cstdint>
#include <sycl/sycl.hpp>

#include "device/item.hpp"
#include "device/queue.hpp"

namespace sickle {

struct Grid {
  int64_t groups;
  int group_size;
  size_t local_bytes = 0;
};

// What the register allocator may assume of a kernel's launches.
struct Bounds {
  int max_group_size = 256;
  int resident_groups = 1;

  // Turing's multiprocessors hold only 1,024 work-items.
  [[nodiscard]] constexpr int possible_groups() const {
    return SICKLE_SM == 750 ? std::min(resident_groups, 1024 / max_group_size) : resident_groups;
  }
};

// In nanoseconds, where DeviceCaps::has_clock says so.
SICKLE_INLINE uint64_t device_clock() {
  uint64_t now = 0;
#if SICKLE_SM
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
#endif
  return now;
}

// Every work-item must call wait() before it reads what an earlier kernel wrote, or writes anything.
class Predecessor {
 public:
  explicit Predecessor(uint64_t* start_time) : start_time_(start_time) {}

  SICKLE_INLINE void wait([[maybe_unused]] const Item& item) const {
#if SICKLE_SM >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
#if SICKLE_SM
    if (start_time_ && item.group() == 0 && item.id() == 0) *start_time_ = device_clock();
#endif
  }

 private:
  [[maybe_unused]] uint64_t* start_time_;  // for the profiler, or null
};

// Lets the next kernel start, once every work-group has said so or ended.
SICKLE_INLINE void admit_successor() {
#if SICKLE_SM >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// The CUDA adapter overlaps the kernels that have this type's name in theirs.
template <Bounds bounds, class Kernel>
struct OverlapsPredecessor {
  Kernel kernel;
  Predecessor predecessor;

  sycl::local_accessor<sycl::uint4> local;

#if SICKLE_SM
  [[intel::max_work_group_size(1, 1, bounds.max_group_size), intel::min_work_groups_per_cu(bounds.possible_groups())]]
#endif
#if !SICKLE_AMD
  [[sycl::reqd_sub_group_size(sub_group_size)]]
#endif
  SICKLE_INLINE void operator()(sycl::nd_item<1> position) const {
#ifndef __SYCL_DEVICE_ONLY__
    return;  // or the compiler would optimize every kernel for the host as well
#endif
    const Item item(position, reinterpret_cast<std::byte*>(&local[0]));
    if constexpr (std::is_invocable_v<Kernel, Item, Predecessor>) {
      [[clang::always_inline]] kernel(item, predecessor);
    } else {
      predecessor.wait(item);
      admit_successor();
      [[clang::always_inline]] kernel(item);
    }
  }
};

// A kernel is called with an Item. One that also takes a Predecessor has work to do early:
// it waits, and admits its successor, when it sees fit.
template <Bounds bounds, class Kernel>
void enqueue(Queue& queue, const Grid& grid, const Kernel& kernel, uint64_t* start_time = nullptr) {
  namespace oneapi = sycl::ext::oneapi::experimental;
  oneapi::submit(queue, [&](sycl::handler& handler) {
    const sycl::local_accessor<sycl::uint4> local(grid.local_bytes / sizeof(sycl::uint4) + 1, handler);
    oneapi::nd_launch(handler, sycl::nd_range<1>(grid.groups * grid.group_size, grid.group_size),
                      OverlapsPredecessor<bounds, Kernel>{kernel, Predecessor(start_time), local});
  });
}

}  // namespace sickle
