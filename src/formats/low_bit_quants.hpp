// Formats for models that were trained to weights of one or two bits, with one half scale for a block.
#pragma once

#include "formats/codes.hpp"

namespace sickle {

// The scale; a bit for each weight, clear for -1 and set for 1.
struct Q1_0 : BlockFormat<Type::q1_0, 128, 18, Coding::centred, 1, 128> {
  SICKLE_INLINE static Slice unpack(Bytes block, int slice, const Codebooks& /*codebooks*/) {
    return {bit_fields(spread_bits(block.two_bytes(2 + 2 * slice)), 3, 2), block.half(0)};
  }
};

// The scale; a bit pair for each weight, in order.
struct Q2_0 : BlockFormat<Type::q2_0, 64, 18, Coding::centred, 1, 64> {
  SICKLE_INLINE static Slice unpack(Bytes block, int slice, const Codebooks& /*codebooks*/) {
    const uint32_t pairs = block.words<1>(2 + 4 * slice)[0];
    Words<4> codes;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const uint32_t twice = (pairs >> (8 * i) & 0xff) * 0x1001;
      codes[i] = (twice | twice << 6) & 0x03030303;
    }
    return {codes, block.half(0)};
  }
};

// Each byte is a fraction of 256 whose leading digits in base three are codes. 32 bytes hold five digits each, first
// digits first; so do the next 16; four more hold four each. Then the scale.
struct TQ1_0 : BlockFormat<Type::tq1_0, 256, 54, Coding::centred, 1, 256> {
  SICKLE_INLINE static Slice unpack(Bytes block, int slice, const Codebooks& /*codebooks*/) {
    const Words<4> bytes = block.words<4>(slice < 10 ? 16 * (slice & 1) : 32);
    const uint32_t last_bytes = block.words<1>(48)[0];
    const uint32_t power = power_of_three(slice < 10 ? slice >> 1 : slice - 10);
    Words<4> codes;
#pragma unroll
    for (int i = 0; i < 4; ++i)
      codes[i] = digits(slice < 15 ? bytes[i] : last_bytes, slice < 15 ? power : power_of_three(i));
    return {codes, block.half(52)};
  }

 private:
  SICKLE_INLINE static uint32_t power_of_three(int exponent) { return 0xf3'51'1b'09'03'01 >> (8 * exponent) & 0xff; }

  // A product by `power` pushes the digits before the wanted one out of a byte, and one by three pushes out that one.
  SICKLE_INLINE static uint32_t digits(uint32_t bytes, uint32_t power) {
    const auto in_odd_bytes = [power](uint32_t even) { return ((even & 0x00ff00ff) * power & 0x00ff00ff) * 3; };
    return pick_bytes(in_odd_bytes(bytes), in_odd_bytes(bytes >> 8), 0x7351);
  }
};

// Bit pairs as in Q2_K; the scale.
struct TQ2_0 : BlockFormat<Type::tq2_0, 256, 66, Coding::centred, 1, 256> {
  SICKLE_INLINE static Slice unpack(Bytes block, int slice, const Codebooks& /*codebooks*/) {
    return {bit_fields(bit_pair_bytes(block, 0, slice), slice & 6, 3), block.half(64)};
  }
};

}  // namespace sickle
