// Formats with blocks of 256 weights, whose runs of eight or four are points of a grid in the codebooks.
// All but IQ1_M start with a half factor.
#pragma once

#include "formats/codes.hpp"

namespace sickle {

template <size_t n>
SICKLE_INLINE Words<4> two_points(const std::array<uint64_t, n>& grid, uint32_t first, uint32_t second) {
  return joined(load<Words<2>>(&grid[first]), load<Words<2>>(&grid[second]));
}

// Point i is numbered by byte i of `indices`, below bit i of `ninth_bits`.
template <size_t n>
SICKLE_INLINE Words<4> four_points(const std::array<uint32_t, n>& grid, uint32_t indices, uint32_t ninth_bits = 0) {
  Words<4> points;
#pragma unroll
  for (int i = 0; i < 4; ++i) points[i] = grid[(indices >> (8 * i) & 0xff) | (ninth_bits << (8 - i) & 0x100)];
  return points;
}

// Negates byte i where bit i of `signs` is set. No magnitude is zero, so no carry leaves its byte.
SICKLE_INLINE Words<4> with_signs(Words<4> magnitudes, uint32_t signs) {
  const Words<4> spread = spread_bits(signs);
#pragma unroll
  for (int i = 0; i < 4; ++i) magnitudes[i] = (magnitudes[i] ^ (spread[i] >> 4) * 0xff) + (spread[i] >> 4);
  return magnitudes;
}

// Sixteen signs from the low seven bits of two words. Each eighth sign makes the number of negative weights even.
SICKLE_INLINE uint32_t even_signs(uint32_t first, uint32_t second) {
  const auto eight = [](uint32_t seven) { return (seven | sycl::popcount(seven) << 7) & 0xff; };
  return eight(first & 0x7f) | eight(second & 0x7f) << 8;
}

// A small scale s stands for 2s + 1.
SICKLE_INLINE float odd_scale(uint32_t scale) { return static_cast<float>(static_cast<int>(2 * scale + 1)); }

// Nibble number `index`, low ones first, in the low bits.
template <class Bytes>
SICKLE_INLINE uint32_t nibble(Bytes block, int offset, int index) {
  return block.byte(offset + (index >> 1)) >> (4 * (index & 1)) & 15;
}

// For a run of 32 whose word holds four times seven signs below a 4-bit scale.
SICKLE_INLINE Slice with_signs_and_scale(const Words<4>& magnitudes, uint32_t word, int slice, float factor) {
  const uint32_t signs = word >> (14 * (slice & 1));
  return {with_signs(magnitudes, even_signs(signs, signs >> 7)), factor * odd_scale(word >> 28)};
}

// For each run of 32, four indices and a word of signs and scale.
struct IQ2_XXS : BlockFormat<Type::iq2_xxs, 256, 66, Coding::signed_byte, 0, 32> {
  SICKLE_INLINE static Slice unpack(Bytes block, int slice, const Codebooks& codebooks) {
    const int run = 2 + 8 * (slice >> 1);
    const uint32_t indices = block.two_bytes(run + 2 * (slice & 1));
    return with_signs_and_scale(two_points(codebooks.iq2_xxs, indices & 0xff, indices >> 8), block.words<1>(run + 4)[0],
                                slice, block.half(0) * 0.125f);
  }
};

// For each point a 9-bit index below seven signs; a nibble of scale for each slice.
struct IQ2_XS : BlockFormat<Type::iq2_xs, 256, 74, Coding::signed_byte, 0, 16> {
  SICKLE_INLINE static Slice unpack(Bytes block, int slice, const Codebooks& codebooks) {
    const uint32_t first = block.two_bytes(2 + 4 * slice);
    const uint32_t second = block.two_bytes(4 + 4 * slice);
    return {with_signs(two_points(codebooks.iq2_xs, first & 511, second & 511), even_signs(first >> 9, second >> 9)),
            block.half(0) * 0.125f * odd_scale(nibble(block, 66, slice))};
  }
};

// The indices' low bytes; a sign for each weight; the indices' top bit pairs; a nibble of scale for each slice.
struct IQ2_S : BlockFormat<Type::iq2_s, 256, 82, Coding::signed_byte, 0, 16> {
  SICKLE_INLINE static Slice unpack(Bytes block, int slice, const Codebooks& codebooks) {
    const uint32_t low = block.two_bytes(2 + 2 * slice);
    const uint32_t high = nibble(block, 66, slice);
    const Words<4> points = two_points(codebooks.iq2_s, (low & 0xff) | (high & 3) << 8, low >> 8 | (high & 12) << 6);
    return {with_signs(points, block.two_bytes(34 + 2 * slice)),
            block.half(0) * 0.125f * odd_scale(nibble(block, 74, slice))};
  }
};

// 64 indices; a word of signs and scale for each run of 32.
struct IQ3_XXS : BlockFormat<Type::iq3_xxs, 256, 98, Coding::signed_byte, 0, 32> {
  SICKLE_INLINE static Slice unpack(Bytes block, int slice, const Codebooks& codebooks) {
    return with_signs_and_scale(four_points(codebooks.iq3_xxs, block.words<1>(2 + 4 * slice)[0]),
                                block.words<1>(66 + 4 * (slice >> 1))[0], slice, block.half(0) * 0.25f);
  }
};

// The indices' low bytes; their ninth bits; a sign for each weight; a nibble of scale for each run of 32.
struct IQ3_S : BlockFormat<Type::iq3_s, 256, 110, Coding::signed_byte, 0, 32> {
  SICKLE_INLINE static Slice unpack(Bytes block, int slice, const Codebooks& codebooks) {
    const Words<4> points = four_points(codebooks.iq3_s, block.words<1>(2 + 4 * slice)[0], nibble(block, 66, slice));
    return {with_signs(points, block.two_bytes(74 + 2 * slice)),
            block.half(0) * odd_scale(nibble(block, 106, slice >> 1))};
  }
};

// The IQ1 formats move each point up or down by an eighth. Counted in eighths, the weights are whole numbers.
constexpr int iq1_middle = 9;

// `first` and `second` hold the top three bits of a point's index, below a bit that is set if it moves down.
SICKLE_INLINE Words<4> moved_points(const Codebooks& codebooks, uint32_t low_bytes, uint32_t first, uint32_t second) {
  Words<4> codes = two_points(codebooks.iq1, (low_bytes & 0xff) | (first & 7) << 8, low_bytes >> 8 | (second & 7) << 8);
#pragma unroll
  for (int i = 0; i < 4; ++i) codes[i] |= (i < 2 ? first : second) & 8 ? 0 : 0x02020202;
  return codes;
}

// The indices' low bytes; for each run of 32 its four indices' top three bits, a 3-bit scale and the move's bit.
struct IQ1_S : BlockFormat<Type::iq1_s, 256, 50, Coding::centred, iq1_middle, 32> {
  SICKLE_INLINE static Slice unpack(Bytes block, int slice, const Codebooks& codebooks) {
    const uint32_t run = block.two_bytes(34 + 2 * (slice >> 1));
    const uint32_t high = run >> (6 * (slice & 1));
    const uint32_t down = run >> 12 & 8;
    return {moved_points(codebooks, block.two_bytes(2 + 2 * slice), (high & 7) | down, (high >> 3 & 7) | down),
            block.half(0) * 0.125f * odd_scale(run >> 12 & 7)};
  }
};

// The indices' low bytes; a nibble for each point; for every four slices their 3-bit scales below a nibble of the
// half factor.
struct IQ1_M : BlockFormat<Type::iq1_m, 256, 56, Coding::centred, iq1_middle, 16> {
  SICKLE_INLINE static Slice unpack(Bytes block, int slice, const Codebooks& codebooks) {
    const uint32_t nibbles = block.byte(32 + slice);
    const Words<2> scales = block.words<2>(48);
    const uint32_t factor =
        (scales[0] >> 12 & 0xf) | (scales[0] >> 24 & 0xf0) | (scales[1] >> 4 & 0xf00) | (scales[1] >> 16 & 0xf000);
    const uint32_t scale = (slice < 8 ? scales[0] : scales[1]) >> (4 * (slice & 4) + 3 * (slice & 3)) & 7;
    return {moved_points(codebooks, block.two_bytes(2 * slice), nibbles, nibbles >> 4),
            half_to_float(factor) * 0.125f * odd_scale(scale)};
  }
};

}  // namespace sickle
