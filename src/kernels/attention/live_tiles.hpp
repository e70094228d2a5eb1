// Which tiles of keys each block of tokens attends to. Layers share a mask, so a graph works this out once.
#pragma once

#include "kernels/attention/attention.hpp"
#include "kernels/launch.hpp"

namespace sickle {

constexpr int keys_per_tile = 64;

struct LiveTile {
  int code;

  SICKLE_INLINE static LiveTile of(int tile, bool is_clear) { return {2 * tile + is_clear}; }
  [[nodiscard]] SICKLE_INLINE int first_key() const { return code / 2 * keys_per_tile; }
  [[nodiscard]] SICKLE_INLINE bool is_clear() const { return code % 2; }  // whole, and its mask all zeros
};

// For each block of tokens and plane of the mask, a count and then that many tiles. No later kernel starts before the
// lists are complete, so any may read them early, with volatile loads that pass by its multiprocessor's cache.
struct LiveTiles {
  Tensor mask;
  int tokens, keys, tokens_per_block;
  int* lists;

  static bool can_read(const Tensor& mask) { return is_aligned(mask, Type::f16, 4) && mask.shape[0] % 2 == 0; }

  [[nodiscard]] SICKLE_INLINE int tiles() const { return ceil_div(keys, keys_per_tile); }
  [[nodiscard]] SICKLE_INLINE int blocks() const { return ceil_div(tokens, tokens_per_block); }

  [[nodiscard]] SICKLE_INLINE int* list(int block, int head, int batch) const {
    const auto heads = static_cast<int>(mask.shape[2]);
    const int64_t plane = batch % static_cast<int>(mask.shape[3]) * heads + head % heads;
    return lists + (plane * blocks() + block) * (1 + tiles());
  }

  void plan(Plan& plan) {
    constexpr Bounds bounds{.max_group_size = 1024};
    const int64_t count = blocks() * mask.shape[2] * mask.shape[3];
    const TableKey key{"live tiles", {mask}, {tokens, keys, tokens_per_block}};
    lists = const_cast<int*>(plan.table<int>(key, count * (1 + tiles()), [&](int* table) {
      lists = table;
      const int group_size =
          std::min({tiles() * plan.caps().sub_group_size, plan.caps().max_group_size, bounds.max_group_size});
      launch<bounds>(plan, "live tiles", {count, group_size}, *this);
    }));
  }

  void operator()(const Item& item, const Predecessor& predecessor) const {
    predecessor.wait(item);
    constexpr int dead = -1;
    const int block = item.group() % blocks(), plane = item.group() / blocks();
    const int head = plane % static_cast<int>(mask.shape[2]), batch = plane / static_cast<int>(mask.shape[2]);
    int* count = list(block, head, batch);
    int* entries = count + 1;
    const int first_token = block * tokens_per_block, rows = sycl::min(tokens_per_block, tokens - first_token);
    for (int tile = item.sub_group(); tile < tiles(); tile += item.sub_groups()) {
      constexpr uint32_t both_masked = 0xfc00fc00;
      uint32_t unmasked = 0, nonzero = 0;
      for (int key = tile * keys_per_tile + 2 * item.lane(); key < (tile + 1) * keys_per_tile;
           key += 2 * sub_group_size) {
#pragma unroll 8
        for (int row = 0; row < rows; ++row) {
          const uint32_t pair =
              key < keys ? load<uint32_t>(mask.row(first_token + row, head, batch) + 2 * key) : both_masked;
          unmasked |= pair ^ both_masked;
          nonzero |= pair;
        }
      }
      const int seen = item.reduce_lanes((unmasked != 0) | (nonzero != 0) << 1, std::bit_or{});
      if (item.lane() == 0) entries[tile] = seen & 1 ? LiveTile::of(tile, seen == 1).code : dead;
    }
    item.barrier();
    if (item.sub_group() != 0) return;
    int kept = 0;
    for (int first = 0; first < tiles(); first += sub_group_size) {
      const int entry = first + item.lane() < tiles() ? entries[first + item.lane()] : dead;
      const uint32_t live = item.reduce_lanes(entry == dead ? 0U : 1U << item.lane(), std::bit_or{});
      if (entry != dead) entries[kept + sycl::popcount(live & ((1U << item.lane()) - 1))] = entry;
      kept += static_cast<int>(sycl::popcount(live));
    }
    if (item.lane() == 0) *count = kept;
    sycl::atomic_fence(sycl::memory_order::release, sycl::memory_scope::device);
  }
};

}  // namespace sickle
