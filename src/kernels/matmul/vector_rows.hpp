// Which rows of a mat-vec make a pair, and what becomes of their sums.
#pragma once

#include <bit>

#include "kernels/matmul/operands.hpp"
#include "kernels/rotation.hpp"

namespace sickle {

// RoPE and the write to the cache, which spare a single token's layer one launch.
struct HeadEnding {
  const Rotation::Turn* turns = nullptr;
  int pairs_per_head = 1;
  int gap = 1;  // between the rows of a pair; a power of two
  const int64_t* cache_row = nullptr;
  std::byte* cache = nullptr;
  int64_t cache_stride = 0, cache_rows = 0;

  static std::optional<HeadEnding> plan(Plan& plan, const Projection& projection) {
    HeadEnding ending;
    if (projection.rope) {
      const std::optional<Rotation> rotation = plan_rotation(plan, *projection.rope);
      if (!rotation || 2 * rotation->pairs != projection.rope->output.shape[0]) return std::nullopt;
      ending = {rotation->turns, rotation->pairs, rotation->is_adjacent ? 1 : rotation->pairs};
      if (!std::has_single_bit<unsigned>(ending.gap)) return std::nullopt;
    }
    if (projection.cache_row) {
      const auto& [cache, index] = *projection.cache_row;
      if (cache.type != Type::f16 || index.type != Type::i64 || !cache.has_dense_rows()) return std::nullopt;
      ending.cache_row = reinterpret_cast<const int64_t*>(index.data);
      ending.cache = cache.data;
      ending.cache_stride = cache.strides[1];
      ending.cache_rows = cache.shape[1];
    }
    return ending;
  }
};

// One matrix and one column.
class VectorRows : public RowPairs {
 public:
  // What a pair's ending reads.
  struct Extras {
    Pack<float, 2> addends{};
    Rotation::Turn turn{};
    int64_t cache_row = 0;
  };

  SICKLE_INLINE VectorRows(const RowPairs& pairs, const HeadEnding& ending, int64_t column)
      : RowPairs(pairs), ending_(ending) {
    output += column * outputs;
    if (addend) addend += column * addend_stride;
  }

  // The first pair of a work-group, and the end of its pairs.
  [[nodiscard]] SICKLE_INLINE Pack<int, 2> share_of(int group) const {
    const int index = group - first_group, each = count() / groups, more = count() % groups;
    return {index * each + sycl::min(index, more), (index + 1) * each + sycl::min(index + 1, more)};
  }

  [[nodiscard]] SICKLE_INLINE const std::byte* row(int pair, int side) const {
    if (gated) return weights + pair * pair_stride + side * partner_offset;
    return weights + index(pair, side) * partner_offset;
  }

  [[nodiscard]] SICKLE_INLINE Extras extras(int pair) const {
    Extras extras;
    if (addend) extras.addends = {addend[index(pair, 0)], addend[index(pair, 1)]};
    if (ending_.turns) extras.turn = ending_.turns[pair % ending_.pairs_per_head];
    if (ending_.cache) extras.cache_row = *ending_.cache_row;
    return extras;
  }

  SICKLE_INLINE void write(int pair, Pack<float, 2> sums, const Extras& extras, const Gate& gate) const {
    if (gated) {
      output[pair] = gate(sums[0], sums[1]);
      return;
    }
    sums = {sums[0] + extras.addends[0], sums[1] + extras.addends[1]};
    if (ending_.turns) sums = Rotation::turned(sums, extras.turn);
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      if (!ending_.cache)
        output[index(pair, side)] = sums[side];
      else if (extras.cache_row >= 0 && extras.cache_row < ending_.cache_rows)
        store(ending_.cache + extras.cache_row * ending_.cache_stride + 2 * index(pair, side),
              float_to_half(sums[side]));
    }
  }

 private:
  // An odd last row pairs with itself.
  [[nodiscard]] SICKLE_INLINE int index(int pair, int side) const {
    return sycl::min(pair + (pair & -ending_.gap) + side * ending_.gap, outputs - 1);
  }

  HeadEnding ending_;
};

}  // namespace sickle
