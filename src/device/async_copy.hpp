// Copies from global to local memory that run while the work-item goes on. Where the device has none,
// a copy is over when it has started.
#pragma once

#include <cstddef>
#include <cstdint>

#include "device/bits.hpp"
#include "device/item.hpp"

namespace sickle {

constexpr int copy_unit = 16;  // the size and alignment of one copy
constexpr int max_copy_depth = 4;

#if SICKLE_SM
SICKLE_INLINE uint32_t local_address(const void* local) {
  return static_cast<uint32_t>(reinterpret_cast<uintptr_t>((const __attribute__((opencl_local)) void*)local));
}
#endif

// Data that is read once should leave the cache first, sparing the activations, tables and code.
// ptxas 12.8 can make an illegal instruction of that hint, so only code that tools/check_machine_code.py has seen
// carries it, and none that a driver compiles.
enum class Reuse : uint8_t { likely, none };

SICKLE_INLINE uint64_t evict_first() {
  uint64_t policy = 0;
#if SICKLE_WGMMA
  asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
#endif
  return policy;
}

template <Reuse reuse = Reuse::likely>
SICKLE_INLINE void start_copy(std::byte* to, const std::byte* from) {
#if SICKLE_SM >= 800
  if constexpr (SICKLE_WGMMA && reuse == Reuse::none)
    asm volatile("cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %2;" ::"r"(local_address(to)), "l"(from),
                 "l"(evict_first())
                 : "memory");
  else
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(local_address(to)), "l"(from) : "memory");
#else
  store(to, load<Words<4> >(from));
#endif
}

// Copies the first `bytes` of a unit, which may be none, and zeroes the rest.
SICKLE_INLINE void start_padded_copy(std::byte* to, const std::byte* from, int bytes) {
#if SICKLE_SM >= 800
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(local_address(to)), "l"(from), "r"(bytes)
               : "memory");
#else
  Words<4> unit{};
  if (bytes > 0) unit = load<Words<4> >(from);
#pragma unroll
  for (int i = 0; i < 4; ++i)
    if (bytes < 4 * i + 4) unit[i] &= (1U << 8 * sycl::max(bytes - 4 * i, 0)) - 1;
  store(to, unit);
#endif
}

// Closes a batch: the copies that this work-item has started since the last one.
SICKLE_INLINE void commit_copies() {
#if SICKLE_SM >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

// Waits for this work-item's batches, all but the newest `pending`, which is below max_copy_depth.
SICKLE_INLINE void wait_for_copies([[maybe_unused]] int pending) {
#if SICKLE_SM >= 800
  asm volatile("cp.async.wait_group 3;" ::: "memory");
  if (pending < 3) asm volatile("cp.async.wait_group 2;" ::: "memory");
  if (pending < 2) asm volatile("cp.async.wait_group 1;" ::: "memory");
  if (pending < 1) asm volatile("cp.async.wait_group 0;" ::: "memory");
#endif
}

// A hint, safe on memory that an earlier kernel is still writing.
SICKLE_INLINE void prefetch_line([[maybe_unused]] const void* address) {
#if SICKLE_SM
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
#endif
}
constexpr int cache_line = 128, sector_bytes = 32;

// Stages up to `bytes` bytes that start at a multiple of `alignment`. Copies move whole aligned units,
// so the bytes land skew() into their slot.
struct SpanLayout {
  int bytes;
  int alignment;

  [[nodiscard]] constexpr int units() const { return (bytes + 2 * copy_unit - 1 - alignment) / copy_unit; }
  [[nodiscard]] constexpr int slot_bytes() const { return units() * copy_unit; }

  [[nodiscard]] SICKLE_INLINE int skew(const std::byte* from) const {
    return static_cast<int>(reinterpret_cast<uintptr_t>(from)) & (copy_unit - alignment);
  }
};

// `lanes` work-items together copy a span that is read once, or its first `bytes` and a few more.
template <SpanLayout layout, int lanes>
SICKLE_INLINE void start_span_copy(int lane, std::byte* slot, const std::byte* from, int bytes = layout.bytes) {
  from += copy_unit * lane - layout.skew(from);
  slot += copy_unit * lane;
#pragma unroll
  for (int unit = 0; unit < layout.units(); unit += lanes)
    if (copy_unit * (unit + lane) < bytes + copy_unit - layout.alignment)
      start_copy<Reuse::none>(slot + copy_unit * unit, from + copy_unit * unit);
}

// The same, but zeros follow the first `bytes`.
template <SpanLayout layout, int lanes>
SICKLE_INLINE void start_padded_span_copy(int lane, std::byte* slot, const std::byte* from, int bytes) {
  const int start = copy_unit * lane - layout.skew(from);
  slot += copy_unit * lane;
#pragma unroll
  for (int unit = 0; unit < layout.units(); unit += lanes) {
    const int offset = start + copy_unit * unit;
    if (unit + lane < layout.units())
      start_padded_copy(slot + copy_unit * unit, from + offset, sycl::clamp(bytes - offset, 0, copy_unit));
  }
}

}  // namespace sickle
