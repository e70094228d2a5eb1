#pragma once

#include <cstddef>
#include <cstdint>

#include "device/async_copy.hpp"

namespace sickle {

// Brings consecutive pieces of global memory through a ring in local memory, for a whole work-group to read.
// Hopper's copy engine fills the ring ahead of the readers, who need not keep in step. Elsewhere the
// work-group copies each piece as it is asked for, and one slot is enough.
template <int piece_bytes>
class SharedStream {
 public:
  static constexpr int max_slots = 16;
  static constexpr int state_bytes = max_slots * (sizeof(uint64_t) + sizeof(uint32_t));

  // Collective. Touches no global memory. Hopper needs two slots, or one for each piece.
  SICKLE_INLINE SharedStream(const Item& item, std::byte* ring, std::byte* state, int slots)
      : item_(item), ring_(ring), state_(state), slots_(slots) {
#if SICKLE_WGMMA
    if (item.id() == 0) {
      for (int slot = 0; slot < slots; ++slot) {
        asm volatile("mbarrier.init.shared.b64 [%0], 1;" ::"r"(filled(slot)));
        *releases(slot) = 0;
      }
      asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    }
    item.barrier();
#endif
  }

  SICKLE_INLINE void start(const std::byte* source, int pieces) {
    source_ = source;
    unfetched_ = pieces;
#if SICKLE_WGMMA
    const bool is_loader = item_.uniform_sub_group() == 0;
    for (int slot = 0; slot < slots_; ++slot) fetch(slot, is_loader);
#endif
  }

  SICKLE_INLINE const std::byte* next() {
#if SICKLE_WGMMA
    wait(filled(reading_.slot), reading_.phase);
    const std::byte* piece = ring_ + reading_.slot * piece_bytes;
    reading_.advance(slots_);
    return piece;
#else
    item_.barrier();
    for (int at = item_.id() * copy_unit; at < piece_bytes; at += item_.group_size() * copy_unit)
      start_copy(ring_ + at, source_ + at);
    source_ += piece_bytes;
    commit_copies();
    wait_for_copies(0);
    item_.barrier();
    return ring_;
#endif
  }

  // This sub-group has finished with the oldest piece that it holds.
  SICKLE_INLINE void release() {
#if SICKLE_WGMMA
    // The last one to do so refills its slot, so nobody waits and no slot stands empty.
    if (unfetched_ <= 0) return;
    const auto last = static_cast<uint32_t>(item_.sub_groups() - 1);
    uint32_t earlier = UINT32_MAX;
    if (item_.lane() == 0)
      asm volatile("atom.relaxed.cta.shared.inc.u32 %0, [%1], %2;"
                   : "=r"(earlier)
                   : "r"(local_address(releases(releasing_.slot))), "r"(last)
                   : "memory");
    fetch(releasing_.slot, item_.any_lane(earlier == last));
    releasing_.advance(slots_);
#endif
  }

 private:
#if SICKLE_WGMMA
  struct Cursor {
    int slot = 0, phase = 0;
    SICKLE_INLINE void advance(int slots) {
      if (++slot == slots) slot = 0, phase ^= 1;
    }
  };

  SICKLE_INLINE uint32_t filled(int slot) const { return local_address(state_) + slot * sizeof(uint64_t); }
  SICKLE_INLINE uint32_t* releases(int slot) const {
    return reinterpret_cast<uint32_t*>(state_ + max_slots * sizeof(uint64_t)) + slot;
  }

  SICKLE_INLINE static void wait(uint32_t barrier, int phase) {
    asm volatile(
        "{ .reg .pred done; again: mbarrier.try_wait.parity.shared.b64 done, [%0], %1; @!done bra again; }" ::"r"(
            barrier),
        "r"(phase)
        : "memory");
  }

  // Every sub-group keeps count, and one does the loading.
  SICKLE_INLINE void fetch(int slot, bool is_loader) {
    if (is_loader && unfetched_ > 0)
      asm volatile(
          "{ .reg .pred chosen; elect.sync _|chosen, -1;"
          "@chosen mbarrier.arrive.expect_tx.shared.b64 _, [%3], %2;"
          "@chosen cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3]; }" ::"r"(
              local_address(ring_ + slot * piece_bytes)),
          "l"(source_), "n"(piece_bytes), "r"(filled(slot))
          : "memory");
    source_ += piece_bytes;
    --unfetched_;
  }

  Cursor reading_, releasing_;
#endif

  Item item_;

  std::byte* ring_;
  [[maybe_unused]] std::byte* state_;
  [[maybe_unused]] int slots_;
  const std::byte* source_ = nullptr;
  int unfetched_ = 0;
};

}  // namespace sickle
