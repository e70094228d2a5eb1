// How weights reach the matrix units: a quad's pair of rows is copied to local memory a stage at a time, and decoded
// from there into registers.
#pragma once

#include "device/fragments.hpp"
#include "formats/formats.hpp"
#include "formats/operands.hpp"
#include "kernels/matmul/operands.hpp"

namespace sickle {

// A step is 64 deep, in four parts, of which each lane of a quad has four values. Weights are staged some steps at a
// time. A lane takes a run of a quantized row, whose slices share loads. Of other rows it takes every fourth slice, or
// with F32 every fourth unit, which spares bank conflicts. The input's values are put in the same order.
struct StageOrder {
  int steps;

  static constexpr StageOrder of(Type type) {
    return {QuantizedFormats::contains(type) ? 4 : type == Type::f32 ? 1 : 2};
  }

  [[nodiscard]] constexpr int depth() const { return steps * quad * slice_size; }

  // Where in the stage a lane's four values start.
  [[nodiscard]] constexpr int place(int lane, int step, int part = 0) const {
    if (steps == 1) return slice_size * part + 4 * lane;
    return (steps == 4 ? 4 * lane + step : quad * step + lane) * slice_size + 4 * part;
  }
};

template <class F>
constexpr StageOrder order_of = StageOrder::of(F::type);

template <class F>
constexpr SpanLayout stage_span = span_of<F>(order_of<F>.depth());

// Copies are quickest where local memory is aligned as their source is. Rows of whole cache lines can keep that, and
// spread over the banks by trading neighbouring units in every other row. F32 rows lie half a line apart, and others an
// odd number of units.
template <class F>
constexpr bool trades_units = !Quantized<F> && F::block_bytes == 2;

template <class F>
constexpr int row_pitch = (stage_span<F>.units() | (F::type == Type::f32 ? quad : !trades_units<F>)) * copy_unit;

// A stage of a sub-group's rows: first the first row of each pair, then the second.
template <class F>
struct WeightStage {
  static constexpr SpanLayout span = stage_span<F>;
  static constexpr int side_bytes = quads * row_pitch<F>, bytes = 2 * side_bytes;

  // Starts the copies from `offset` in each row, which has `left` bytes from there. Each half of the sub-group copies
  // one side of every pair.
  SICKLE_INLINE static void fetch(const Item& item, std::byte* slot, const RowPairs& pairs, int first_pair, int offset,
                                  int left) {
    constexpr int lanes = sub_group_size / 2;
    const int side = item.lane() / lanes, lane = item.lane() % lanes;
    const auto place = [&](int pair) {
      const int trade = trades_units<F> && pair % 2 ? (lane ^ 1) - lane : 0;
      return slot + (side * side_bytes + pair * row_pitch<F> + trade * copy_unit);
    };
    if (left >= span.bytes && first_pair + quads <= (pairs.gated ? pairs.outputs : pairs.outputs / 2)) {
      const std::byte* from = pairs.weights + first_pair * pairs.pair_stride + side * pairs.partner_offset + offset;
#pragma unroll
      for (int pair = 0; pair < quads; ++pair, from += pairs.pair_stride)
        start_span_copy<span, lanes>(lane, place(pair), from);
    } else if (left > 0) {
#pragma nounroll
      for (int pair = 0; pair < quads; ++pair)
        start_padded_span_copy<span, lanes>(lane, place(pair), pairs.row(first_pair + pair, side) + offset, left);
    }
  }

  // Where one of this quad's rows is, given the low bits of the address that it came from.
  SICKLE_INLINE static const std::byte* row(const Item& item, const std::byte* slot, int side, uint32_t address) {
    return slot + (side * side_bytes + item.lane() / quad * row_pitch<F> +
                   static_cast<int>(address & (copy_unit - span.alignment)));
  }
};

// Turns a quad's two rows into the A operand, step after step.
template <class F>
class StepDecoder {
 public:
  SICKLE_INLINE StepDecoder(const Item& item, const Codebooks& codebooks)
      : lane_(item.id() % quad), trade_(item.id() / quad % 2 * copy_unit), codebooks_(codebooks) {}

  SICKLE_INLINE Pack<TileRows, 4> decode(const Pack<const std::byte*, 2>& rows, int step) {
    Pack<TileRows, 4> parts;
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      const SlicePairs pairs = slice_of(rows[side], side, step);
#pragma unroll
      for (int i = 0; i < slice_size / 2; ++i) parts[i / 2][i % 2 * 2 + side] = pairs[i];
    }
    return parts;
  }

 private:
  SICKLE_INLINE SlicePairs slice_of(const std::byte* row, int side, int step) {
    if constexpr (Quantized<F>) {
      // Neighbouring slices are unpacked together, since they share scales and often bytes. Intel's cards would
      // spill registers for Q6_K's second.
      constexpr bool together = !SICKLE_XMX || F::type != Type::q6_k;
      Slice(&both)[2] = slices_[side];
      if (step % 2 == 0 || !together) both[step % 2] = unpack_run<F>(row, lane_, step, codebooks_);
      if (step % 2 == 0 && together) both[1] = unpack_run<F>(row, lane_, step + 1, codebooks_);
      // ggml rounds the input of small blocks finely, and this product must be no coarser. MXFP4's scales need no
      // rounding.
      constexpr Scales precision = F::block_size == 32 && F::type != Type::mxfp4 ? Scales::exact : Scales::rounded;
      const Slice &own = both[step % 2], &scaled = both[F::pairs_share_scale ? 0 : step % 2];
      return to_pairs<F, precision>({own.codes, scaled.scale, scaled.offset, own.less});
    } else if constexpr (trades_units<F>) {
      row += order_of<F>.place(lane_, step) * F::block_bytes;
      const auto first = load<Words<4>>(row + trade_), second = load<Words<4>>(row + (trade_ ^ copy_unit));
      return {first[0], first[1], first[2], first[3], second[0], second[1], second[2], second[3]};
    } else {
      return load_pairs<F>(row, order_of<F>.place(lane_, step) / slice_size);
    }
  }

  int lane_, trade_;  // NOLINT(modernize-use-default-member-init): it is no constant
  const Codebooks& codebooks_;
  Slice slices_[2][2]{};
};

// F32 rows become F16, scaled by a power of two that falls whenever a larger value comes. The sums must follow.
class ScalingDecoder {
 public:
  SICKLE_INLINE explicit ScalingDecoder(const Item& item) : item_(item) {}

  SICKLE_INLINE Pack<TileRows, 4> decode(const Pack<const std::byte*, 2>& rows) {
    Pack<TileRows, 4> parts;
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      Pack<float, 4> fours[4];
#pragma unroll
      for (int part = 0; part < 4; ++part) {
        fours[part] =
            load<Pack<float, 4>>(rows[side] + order_of<F32>.place(item_.id() % quad, 0, part) * sizeof(float));
        for (const float value : fours[part].at) largest_[side] = sycl::fmax(largest_[side], sycl::fabs(value));
      }
      largest_[side] = item_.reduce_lanes<quad>(largest_[side], Max{});
      const float factor = range(side).factor;
#pragma unroll
      for (int i = 0; i < 8; ++i)
        parts[i / 2][i % 2 * 2 + side] =
            make_pair<Operand::f16>(fours[i / 2][i % 2 * 2] * factor, fours[i / 2][i % 2 * 2 + 1] * factor);
    }
    return parts;
  }

  // Of the step that was decoded last.
  [[nodiscard]] SICKLE_INLINE HalfScale range(int side) const { return HalfScale(largest_[side]); }

 private:
  Item item_;
  float largest_[2]{};
};

}  // namespace sickle
