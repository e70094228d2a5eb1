// For products of few columns: which rows make a pair, and what becomes of their sums.
#pragma once

#include <bit>

#include "formats/formats.hpp"
#include "kernels/matmul/operands.hpp"
#include "kernels/rotation.hpp"

namespace sickle {

// RoPE and the write to the cache, which spare a layer one launch when it has few tokens.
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
      if (cache.type != Type::f16 || index.type != Type::i64 || !index.is_dense() || !cache.has_dense_rows())
        return std::nullopt;
      ending.cache_row = reinterpret_cast<const int64_t*>(index.data);
      ending.cache = cache.data;
      ending.cache_stride = cache.strides[1];
      ending.cache_rows = cache.shape[1];
    }
    return ending;
  }
};

// Whether a kernel has the code for Product::has_frills. Its beginning and end run cold, so code costs even unused.
enum class Frills : bool { none, all };

// One matrix and one column.
class VectorRows : public RowPairs {
 public:
  // What a pair's ending reads.
  struct Extras {
    Pack<float, 2> addends{};
    Rotation::Turn turn{};
    int64_t cache_row = 0;
  };

  SICKLE_INLINE VectorRows(const RowPairs& pairs, const HeadEnding& ending) : RowPairs(pairs), ending_(ending) {}

  SICKLE_INLINE void select_column(int64_t column) {
    if (ending_.turns) ending_.turns += column * ending_.pairs_per_head;
    if (ending_.cache) ending_.cache_row += column;
    output += column * outputs * (writes_halves ? 2 : 4);
    if (addend) addend += column * addend_stride;
  }

  // A work-group's first and end, when the matrix's work-groups share out `total` things.
  [[nodiscard]] SICKLE_INLINE Pack<int, 2> share_of(int group, int total) const {
    const int index = group - first_group, each = total / groups, more = total % groups;
    return {index * each + sycl::min(index, more), (index + 1) * each + sycl::min(index + 1, more)};
  }

  // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method): evenly_from() gives rows that the other suits
  [[nodiscard]] SICKLE_INLINE const std::byte* row(int pair, int side) const {
    if (gated) return weights + pair * pair_stride + side * partner_offset;
    return weights + index(pair, side) * partner_offset;
  }

  // The same rows at even steps, which holds from `pair` to the next multiple of the gap.
  [[nodiscard]] SICKLE_INLINE RowPairs evenly_from(int pair) const {
    RowPairs even = static_cast<const RowPairs&>(*this);
    if (ending_.gap > 1) {
      even.weights += (pair & -ending_.gap) * partner_offset;
      even.pair_stride = partner_offset;
      even.partner_offset *= ending_.gap;
    }
    return even;
  }

  template <Frills frills>
  [[nodiscard]] SICKLE_INLINE Extras extras(int pair) const {
    Extras extras;
    if (addend) extras.addends = {addend[index(pair, 0)], addend[index(pair, 1)]};
    if (frills == Frills::all && bias)
      extras.addends = {extras.addends[0] + bias[index(pair, 0)], extras.addends[1] + bias[index(pair, 1)]};
    if (ending_.turns) extras.turn = ending_.turns[pair % ending_.pairs_per_head];
    if (ending_.cache) extras.cache_row = *ending_.cache_row;
    return extras;
  }

  template <Frills frills>
  SICKLE_INLINE void write(int pair, Pack<float, 2> sums, const Extras& extras, const Gate& gate) const {
    if (gated) {
      store(output + pair * sizeof(float), gate(sums[0], sums[1]));
      return;
    }
    sums = {sums[0] + extras.addends[0], sums[1] + extras.addends[1]};
    if (ending_.turns) sums = Rotation::turned(sums, extras.turn);
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      if (!ending_.cache && frills == Frills::none)
        store(output + index(pair, side) * sizeof(float), sums[side]);
      else if (!ending_.cache)
        put(0, index(pair, side), finished(sums[side], gate));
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

// Gives the matrices one wave of `groups` work-groups, by their bytes. range(pairs) is the fewest and most for one.
template <class Range>
Matrices share_by_bytes(std::span<const Projection> projections, int groups, const Range& range) {
  const auto bytes_of = [](const Projection& one) { return one.weights.row_bytes() * one.weights.shape[1]; };
  int64_t bytes_left = 0;
  for (const Projection& projection : projections) bytes_left += bytes_of(projection);
  return Matrices::of(projections, [&](const Projection& projection, int pairs) {
    const auto [fewest, most] = range(pairs);
    const int share =
        std::clamp(static_cast<int>((groups * bytes_of(projection) + bytes_left / 2) / bytes_left), fewest, most);
    groups -= share;
    bytes_left -= bytes_of(projection);
    return share;
  });
}

// Models mix the K-quants among Q, K and V, so these share a kernel.
using MixedFormats = FormatList<Q2_K, Q3_K, Q4_K, Q5_K, Q6_K>;

// Calls plan(list of formats, projections) for each set that one kernel can take, until it gives false.
template <class Formats, class PlanLaunch>
bool for_each_kernel(const Product& product, const PlanLaunch& plan) {
  const auto share_kernel = [](Type a, Type b) {
    return a == b || (MixedFormats::contains(a) && MixedFormats::contains(b));
  };
  return for_each_run(product.projections, share_kernel, [&](std::span<const Projection> projections) {
    bool planned = false;
    Formats::visit(projections.front().weights.type, [&]<class F>(F) {
      planned = plan(std::conditional_t<MixedFormats::contains(F::type), MixedFormats, FormatList<F>>{}, projections);
    });
    return planned;
  });
}

}  // namespace sickle
