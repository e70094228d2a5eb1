// Formats with blocks of 256 weights, whose runs of 16 or 32 have small integer scales of their own.
#pragma once

#include "formats/codes.hpp"

namespace sickle {

// A byte for each slice, with its scale below its minimum; the bit pairs; half factors for scales and for minimums.
struct Q2_K : BlockFormat<Type::q2_k, 256, 84, Coding::shifted, 2, 16> {
  SICKLE_INLINE static Slice unpack(Bytes block, int slice, const Codebooks& /*codebooks*/) {
    const int scales = static_cast<int>(block.byte(slice));
    const uint32_t factors = block.words<1>(80)[0];
    return {bit_fields(bit_pair_bytes(block, 16, slice), slice & 6, 3),
            half_to_float(factors) * static_cast<float>(scales & 15),
            -half_to_float(factors >> 16) * static_cast<float>(scales >> 4)};
  }
};

// 32 bytes of top bits, lowest first; the bit pairs; the slices' scales, which lie around 32, as eight bytes of
// nibbles and four of top bit pairs; a half factor.
struct Q3_K : BlockFormat<Type::q3_k, 256, 110, Coding::centred, 4, 16> {
  SICKLE_INLINE static Slice unpack(Bytes block, int slice, const Codebooks& /*codebooks*/) {
    const Words<4> low = bit_fields(bit_pair_bytes(block, 32, slice), slice & 6, 3);
    const uint32_t scale = (block.byte(96 + (slice & 7)) >> (4 * (slice >> 3)) & 15) |
                           (block.byte(104 + (slice & 3)) >> (2 * (slice >> 2)) & 3) << 4;
    return {with_high_bits(low, 2, block.words<4>(16 * (slice & 1)), slice >> 1, 1),
            block.half(108) * static_cast<float>(static_cast<int>(scale) - 32)};
  }
};

// The header of Q4_K and Q5_K: half factors for scales and for minimums, then twelve bytes for the 6-bit
// scale and minimum of each run of 32. Bytes 0-3 hold scales 0-3 and bytes 4-7 minimums 0-3; their top
// two bits, above the nibbles of bytes 8-11, make up scales and minimums 4-7.
SICKLE_INLINE Slice with_packed_scales(const Words<4>& codes, const Words<4>& header, int run) {
  const auto field = [run](uint32_t six_bits, uint32_t nibbles) {
    const uint32_t four = run < 4 ? six_bits & 0x3f3f3f3f : (nibbles & 0x0f0f0f0f) | (six_bits >> 2 & 0x30303030);
    return static_cast<float>(static_cast<int>(four >> (8 * (run & 3)) & 0xff));
  };
  return {codes, half_to_float(header[0]) * field(header[1], header[3]),
          -half_to_float(header[0] >> 16) * field(header[2], header[3] >> 4)};
}

// The header; then 32 bytes for every 64 weights, low nibbles first.
struct Q4_K : BlockFormat<Type::q4_k, 256, 144, Coding::shifted, 8, 32> {
  SICKLE_INLINE static Slice unpack(Bytes block, int slice, const Codebooks& /*codebooks*/) {
    const Words<4> nibbles = block.words<4>(16 + 32 * (slice >> 2) + 16 * (slice & 1));
    return with_packed_scales(bit_fields(nibbles, 2 * (slice & 2), 15), block.words<4>(0), slice >> 1);
  }
};

// The header; 32 bytes of top bits, lowest first; nibbles as in Q4_K.
struct Q5_K : BlockFormat<Type::q5_k, 256, 176, Coding::shifted, 16, 32> {
  SICKLE_INLINE static Slice unpack(Bytes block, int slice, const Codebooks& /*codebooks*/) {
    const Words<4> low = bit_fields(block.words<4>(48 + 32 * (slice >> 2) + 16 * (slice & 1)), 2 * (slice & 2), 15);
    const Words<4> codes = with_high_bits(low, 4, block.words<4>(16 + 16 * (slice & 1)), slice >> 1, 1);
    return with_packed_scales(codes, block.words<4>(0), slice >> 1);
  }
};

// For every 128 weights 64 bytes of nibbles, low ones first; the top bit pairs; a signed scale for each slice; a
// half factor.
struct Q6_K : BlockFormat<Type::q6_k, 256, 210, Coding::centred, 32, 16> {
  SICKLE_INLINE static Slice unpack(Bytes block, int slice, const Codebooks& /*codebooks*/) {
    const Words<4> low = bit_fields(block.words<4>(64 * (slice >> 3) + 16 * (slice & 3)), slice & 4, 15);
    const auto scale = static_cast<int8_t>(block.byte(192 + slice));
    return {with_high_bits(low, 4, bit_pair_bytes(block, 128, slice), slice & 6, 3),
            block.half(208) * static_cast<float>(scale)};
  }
};

// A half factor; the scales of the runs of 32, which lie around 32, as two bytes of top bit pairs and four of nibbles;
// 16 bytes for each run, as in IQ4_NL.
struct IQ4_XS : BlockFormat<Type::iq4_xs, 256, 136, Coding::difference, 0, 32> {
  SICKLE_INLINE static Slice unpack(Bytes block, int slice, const Codebooks& codebooks) {
    const int run = slice >> 1;
    const Words<2> header = block.words<2>(0);
    const uint32_t scale = (header[1] >> (4 * run) & 15) | (header[0] >> (12 + 2 * run) & 0x30);
    return look_up_iq4(block.words<4>(8 + 16 * run), 4 * (slice & 1),
                       half_to_float(header[0]) * static_cast<float>(static_cast<int>(scale) - 32), codebooks);
  }
};

}  // namespace sickle
