// Formats whose weights are 4-bit floats: a sign, two bits of exponent and one of mantissa.
#pragma once

#include "formats/codes.hpp"

namespace sickle {

// Twice each float's value, which is a whole number. The formats halve their scales to match.
consteval Words<4> doubled_fp4() {
  Words<4> table{};
  for (int code = 0; code < 16; ++code) {
    const int exponent = code >> 1 & 3;
    const int magnitude = exponent == 0 ? code & 1 : (2 + (code & 1)) << (exponent - 1);
    table.at[code / 4] |= uint32_t{static_cast<uint8_t>(code & 8 ? -magnitude : magnitude)} << (8 * (code % 4));
  }
  return table;
}

SICKLE_INLINE Slice look_up_fp4(const Words<2>& nibbles, float scale) {
  return look_up_levels<Negative::second_half>(nibbles, doubled_fp4(), scale);
}

// The scale's exponent, biased by 127; nibbles as in Q4_0.
struct MXFP4 : BlockFormat<Type::mxfp4, 32, 17, Coding::difference, 0, 32> {
  SICKLE_INLINE static Slice unpack(Bytes block, int slice, const Codebooks& /*codebooks*/) {
    const uint32_t exponent = block.byte(0);
    const uint32_t subnormal = (exponent + 1) << 21;
    return look_up_fp4(packed_nibbles(block.words<4>(1), 4 * slice),
                       sycl::bit_cast<float>(exponent < 2 ? subnormal : (exponent - 1) << 23));
  }
};

// For each slice a scale with four bits of exponent and three of mantissa, whose NaN counts as zero; then for each
// slice eight bytes, low nibbles first.
struct NVFP4 : BlockFormat<Type::nvfp4, 64, 36, Coding::difference, 0, 16> {
  SICKLE_INLINE static Slice unpack(Bytes block, int slice, const Codebooks& /*codebooks*/) {
    const Words<2> bytes = block.words<2>(4 + 8 * slice);
    // Put in a half's fields, the scale is 256 times too small.
    const uint32_t scale = block.byte(slice);
    return look_up_fp4({packed_nibbles(bytes[0], bytes[1], 0), packed_nibbles(bytes[0], bytes[1], 4)},
                       scale == 0x7f ? 0 : 128 * half_to_float((scale & 0x7f) << 7));
  }
};

}  // namespace sickle
