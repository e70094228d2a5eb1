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
  static constexpr int state_bytes = 2 * max_slots * sizeof(uint64_t);

  // Collective. Touches no global memory. Hopper needs three slots, or one for each piece.
  SICKLE_INLINE SharedStream(const Item& item, std::byte* ring, std::byte* state, int slots)
      : item_(item), is_loader_(item.uniform_sub_group() == 0), ring_(ring), state_(state), slots_(slots) {
#if SICKLE_WGMMA
    if (item.id() == 0) {
      for (int slot = 0; slot < slots; ++slot) {
        asm volatile("mbarrier.init.shared.b64 [%0], 1;" ::"r"(filled(slot)));
        asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(emptied(slot)), "r"(item.sub_groups()));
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
    if (is_loader_)
      for (int slot = 0; slot < slots_ && unfetched_ > 0; ++slot) fetch(slot);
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
    if (item_.lane() == 0)
      asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(emptied(releasing_.slot)) : "memory");
    // Refilling one piece behind seldom has to wait for the other sub-groups.
    if (is_loader_ && unfetched_ > 0 && released_.slot >= 0) {
      wait(emptied(released_.slot), released_.phase);
      fetch(released_.slot);
    }
    released_ = releasing_;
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
  SICKLE_INLINE uint32_t emptied(int slot) const { return filled(max_slots + slot); }

  SICKLE_INLINE static void wait(uint32_t barrier, int phase) {
    asm volatile(
        "{ .reg .pred done; again: mbarrier.try_wait.parity.shared.b64 done, [%0], %1; @!done bra again; }" ::"r"(
            barrier),
        "r"(phase)
        : "memory");
  }

  SICKLE_INLINE void fetch(int slot) {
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

  Cursor reading_, releasing_, released_{.slot = -1};
#endif

  Item item_;
  [[maybe_unused]] bool is_loader_;
  std::byte* ring_;
  [[maybe_unused]] std::byte* state_;
  [[maybe_unused]] int slots_;
  const std::byte* source_ = nullptr;
  int unfetched_ = 0;
};

}  // namespace sickle
