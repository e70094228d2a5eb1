// The whole-word steps that take a format's packed bits to a byte for each weight.
#pragma once

#include "formats/format.hpp"

namespace sickle {

// Bit pairs come as 32 bytes for every 128 weights, lowest pairs first. A slice's are at bit `slice & 6` of these.
template <class Bytes>
SICKLE_INLINE Words<4> bit_pair_bytes(Bytes block, int offset, int slice) {
  return block.template words<4>(offset + 32 * (slice >> 3) + 16 * (slice & 1));
}

// Puts the bits that `mask` selects from `shift` up in each byte of `high` above the `low_bits` bits of `low`.
// One rotation moves them either way, so a shift that is only known at run time costs no more.
SICKLE_INLINE Words<4> with_high_bits(Words<4> low, int low_bits, const Words<4>& high, int shift, uint32_t mask) {
#pragma unroll
  for (int i = 0; i < 4; ++i)
    low[i] |= funnel_shift(high[i], high[i], shift - low_bits) & (mask << low_bits) * 0x01010101;
  return low;
}

// Bit 4 of byte i is bit i of `bits`. Each product lays four copies of a nibble seven bits apart.
SICKLE_INLINE Words<4> spread_bits(uint32_t bits) {
  Words<4> spread;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const uint32_t byte = bits >> (8 * (i / 2));
    spread[i] = (i % 2 ? (byte & 0xf0) * 0x00204081 : (byte & 0x0f) * 0x02040810) & 0x10101010;
  }
  return spread;
}

// The nibbles at `shift`, 0 or 4, of eight bytes, in order.
SICKLE_INLINE uint32_t packed_nibbles(uint32_t first, uint32_t second, int shift) {
  return (pick_bytes(first, second, 0x6420) >> shift & 0x0f0f0f0f) |
         (pick_bytes(first, second, 0x7531) << (4 - shift) & 0xf0f0f0f0);
}

SICKLE_INLINE Words<2> packed_nibbles(const Words<4>& bytes, int shift) {
  return {packed_nibbles(bytes[0], bytes[1], shift), packed_nibbles(bytes[2], bytes[3], shift)};
}

// Which half of a table of sixteen levels lies below zero.
enum class Negative : uint8_t { first_half, second_half };

// Each half is looked up by itself, which leaves zeros for the other's codes, so nothing has to choose between them.
template <Negative negative>
SICKLE_INLINE Slice look_up_levels(const Words<2>& nibbles, const Words<4>& levels, float scale) {
  constexpr int below = negative == Negative::first_half ? 0 : 2, above = 2 - below;
  const auto magnitudes = [&](int i) { return (0x80808080 - (levels[i] & 0x7f7f7f7f)) & 0x7f7f7f7f; };
  Slice slice{.scale = scale};
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const auto choice = [&](int half) { return (nibbles[i / 2] ^ (half == 0 ? 0 : 0x88888888)) >> (16 * (i % 2)); };
    slice.codes[i] = pick_bytes_or_zero(levels[above], levels[above + 1], choice(above));
    slice.less[i] = pick_bytes_or_zero(magnitudes(below), magnitudes(below + 1), choice(below));
  }
  return slice;
}

SICKLE_INLINE Slice look_up_iq4(const Words<4>& bytes, int shift, float scale, const Codebooks& codebooks) {
  return look_up_levels<Negative::first_half>(packed_nibbles(bytes, shift), load<Words<4>>(&codebooks.iq4_nl), scale);
}

}  // namespace sickle
