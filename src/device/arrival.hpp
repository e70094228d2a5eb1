#pragma once

#include <cstdint>
#include <sycl/sycl.hpp>

#include "device/item.hpp"

namespace sickle {

// True in the last of `groups` work-groups to get here, which can then read all that the others wrote.
// The counter starts at zero and is left at zero. `flag` is local memory.
SICKLE_INLINE bool is_last_to_arrive(const Item& item, uint32_t& counter, int groups, int* flag) {
  item.barrier();
  if (item.id() == 0) {
    uint32_t earlier = 0;
#if SICKLE_SM
    asm volatile("atom.acq_rel.gpu.global.add.u32 %0, [%1], 1;" : "=r"(earlier) : "l"(&counter) : "memory");
#else
    earlier = sycl::atomic_ref<uint32_t, sycl::memory_order::acq_rel, sycl::memory_scope::device>(counter).fetch_add(1);
#endif
    *flag = static_cast<int>(earlier) == groups - 1;
    if (*flag) counter = 0;
  }
  item.barrier();
  return *flag;
}

}  // namespace sickle
