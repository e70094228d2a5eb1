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

// The entries of a table of sixteen bytes for a word's low nibbles, and those for its high nibbles.
SICKLE_INLINE Words<2> look_up_nibbles(uint32_t nibbles, const Words<4>& table) {
  const uint32_t within_half = nibbles & 0x77777777;
  const uint32_t which_half = (nibbles >> 1 & 0x44444444) | 0x32103210;
  const auto four_entries = [&](int shift) {
    return pick_bytes(pick_bytes(table[0], table[1], within_half >> shift),
                      pick_bytes(table[2], table[3], within_half >> shift), which_half >> shift);
  };
  const uint32_t first = four_entries(0);
  const uint32_t second = four_entries(16);
  return {pick_bytes(first, second, 0x6420), pick_bytes(first, second, 0x7531)};
}

// The entries for the nibbles at `shift`, 0 or 4, of sixteen bytes. Two words' nibbles are looked up as one word.
SICKLE_INLINE Words<4> look_up_nibbles(const Words<4>& bytes, int shift, const Words<4>& table) {
  const auto two_words = [&](int i) {
    return look_up_nibbles((bytes[i] >> shift & 0x0f0f0f0f) | (bytes[i + 1] << (4 - shift) & 0xf0f0f0f0), table);
  };
  return joined(two_words(0), two_words(2));
}

}  // namespace sickle
