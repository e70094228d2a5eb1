// A mat-vec's input column in local memory, and its dot product with a chunk of two rows.
#pragma once

#include "device/fast_math.hpp"
#include "device/item.hpp"
#include "formats/floats.hpp"
#include "formats/operands.hpp"

namespace sickle {

using Octet = Pack<float, 8>;

// For quantized weights the input is rounded to 8 bits with a scale for every 32 values, as in ggml's own products.
// A lane takes a run of 64 weights from each row, so the traits' loads and scales are shared by four slices.
struct ByteChunk {
  static constexpr int per_lane = 64;
  static constexpr int bytes_per_lane = per_lane + 6 * sizeof(float);
  static constexpr int slices = per_lane / slice_size;

  Words<4> codes[slices][sub_group_size];
  Pack<float, slices> sums[sub_group_size];  // of each slice's rounded values
  Pack<float, 2> scales[sub_group_size];

  // Collective: neighbouring lanes hold neighbouring octets.
  SICKLE_INLINE void put(const Item& item, unsigned octet, const Octet& values) {
    float largest = 0;
#pragma unroll
    for (const float value : values.at) largest = sycl::fmax(largest, sycl::fabs(value));
    largest = item.reduce_lanes<4>(largest, Max{});
    const float scale = largest * (1.F / 127), inverse = largest > 1e-35F ? fast_divide(1, scale) : 0;
    Words<2> packed;
#pragma unroll
    for (int word = 0; word < 2; ++word) {
      // Adding 1.5 * 2^23 leaves the nearest integer in the low bits.
      const auto code = [&](int i) {
        return sycl::bit_cast<uint32_t>(sycl::fma(values[4 * word + i], inverse, 0x1.8p23F));
      };
      packed[word] = pick_bytes(pick_bytes(code(0), code(1), 0x40), pick_bytes(code(2), code(3), 0x40), 0x5410);
    }
    const int sum = item.reduce_lanes<2>(dot_bytes(packed[0], 0x01010101, dot_bytes(packed[1], 0x01010101, 0)), Sum{});
    const unsigned lane = octet / 8, slice = octet / 2 % slices;
    store(&codes[slice][lane].at[octet % 2 * 2], packed);
    if (octet % 2 == 0) sums[lane].at[slice] = scale * static_cast<float>(sum);
    if (octet % 4 == 0) scales[lane].at[slice / 2] = scale;
  }

  template <class F, int sides>
  SICKLE_INLINE void multiply(int lane, const std::byte* const (&rows)[sides], int weights_left,
                              const Codebooks& codebooks, float (&totals)[sides]) const {
    if (lane * per_lane >= weights_left) return;
    constexpr int together = F::pairs_share_scale ? 2 : 1;
    const Pack<float, slices> slice_sums = sums[lane];
    const Pack<float, 2> input_scales = scales[lane];
#pragma unroll
    for (int first = 0; first < slices; first += together) {
      const float sum = together == 2 ? slice_sums[first] + slice_sums[first | 1] : slice_sums[first];
#pragma unroll
      for (int side = 0; side < sides; ++side) {
        Slice weights;
        int dot = 0, less = 0;
#pragma unroll
        for (int slice = first; slice < first + together; ++slice) {
          weights = unpack_run<F>(rows[side], lane, slice, codebooks);
          const Words<4> input = codes[slice][lane];
#pragma unroll
          for (int i = 0; i < 4; ++i) {
            dot = dot_bytes(weights.codes[i], input[i], dot);
            if constexpr (F::coding == Coding::difference) less = dot_bytes(weights.less[i], input[i], less);
          }
        }
        float product = input_scales[first / 2] * static_cast<float>(dot - less);
        if constexpr (F::coding == Coding::centred) product -= F::middle * sum;
        if constexpr (F::coding == Coding::shifted) totals[side] += weights.offset * sum;
        totals[side] += weights.scale * product;
      }
    }
  }
};
static_assert(sizeof(ByteChunk) == ByteChunk::bytes_per_lane * sub_group_size);

// For float weights the input stays float. The lanes take turns at 16 bytes of weights.
template <int element_bytes>
struct FloatChunk {
  static constexpr int per_lane = 64 / element_bytes;
  static constexpr int bytes_per_lane = per_lane * sizeof(float);

  Octet octets[per_lane * sub_group_size / 8];

  SICKLE_INLINE void put(const Item& /*item*/, unsigned octet, const Octet& values) { octets[octet] = values; }

  template <class F>
  SICKLE_INLINE void multiply(int lane, const std::byte* const (&rows)[2], int weights_left,
                              const Codebooks& /*codebooks*/, float (&totals)[2]) const {
    constexpr int per_unit = copy_unit / element_bytes;
#pragma unroll
    for (int turn = 0; turn < per_lane / per_unit; ++turn) {
      const int unit = turn * sub_group_size + lane;
      if (unit * per_unit >= weights_left) break;
      const auto input = reinterpret_cast<const Pack<float, per_unit>*>(octets)[unit];
#pragma unroll
      for (int side = 0; side < 2; ++side) {
        const auto weights = load<Pack<typename F::Element, per_unit>>(rows[side] + unit * copy_unit);
#pragma unroll
        for (int i = 0; i < per_unit; ++i) totals[side] += F::widen(weights[i]) * input[i];
      }
    }
  }
};

template <class F>
using ChunkFor = std::conditional_t<Quantized<F>, ByteChunk, FloatChunk<Quantized<F> ? 4 : F::block_bytes>>;

}  // namespace sickle
