// Formats with one scale for a block of 32 weights. The KV cache can have any of them, so each has an encoder,
//   static void encode(const float* values, std::byte* block, const Codebooks&);
// which takes the same steps as ggml's CPU backend. Its loops unroll, so `values` may be registers.
#pragma once

#include "formats/codes.hpp"

namespace sickle {

constexpr int cache_block_size = 32;

// The first of a block's values that lies farthest from zero.
template <int count = cache_block_size>
SICKLE_INLINE float extreme_of(const float* values) {
  float extreme = 0;
#pragma unroll
  for (int i = 0; i < count; ++i) extreme = sycl::fabs(values[i]) > sycl::fabs(extreme) ? values[i] : extreme;
  return extreme;
}

// A byte for each of a block's values.
template <class Code>
SICKLE_INLINE Words<8> codes_of(const float* values, Code code) {
  Words<8> codes{};
#pragma unroll
  for (int i = 0; i < cache_block_size; ++i)
    codes[i / 4] |= uint32_t{static_cast<uint8_t>(code(values[i]))} << (8 * (i % 4));
  return codes;
}

// Blocks are aligned to two bytes only.
SICKLE_INLINE void store_word(std::byte* to, uint32_t word) {
  store(to, static_cast<uint16_t>(word));
  store(to + 2, static_cast<uint16_t>(word >> 16));
}

SICKLE_INLINE void store_nibbles(std::byte* to, const Words<8>& codes) {
#pragma unroll
  for (int i = 0; i < 4; ++i) store_word(to + 4 * i, (codes[i] & 0x0f0f0f0f) | (codes[i + 4] << 4 & 0xf0f0f0f0));
}

// Half scale; half offset if shifted; a word of fifth bits if there are five; 16 bytes whose low nibbles are the
// first slice and whose high nibbles are the second.
template <Type id, int bits, Coding how, int header = how == Coding::shifted ? 4 : 2>
struct EvenSteps : BlockFormat<id, cache_block_size, header + 4 * bits, how, 1 << (bits - 1), cache_block_size> {
  static constexpr int nibbles_at = header + 4 * (bits - 4);

  SICKLE_INLINE static Slice unpack(EvenSteps::Bytes block, int slice, const Codebooks& /*codebooks*/) {
    Words<4> codes = bit_fields(block.template words<4>(nibbles_at), 4 * slice, 15);
    if constexpr (bits == 5) {
      const Words<4> fifth = spread_bits(block.two_bytes(header + 2 * slice));
#pragma unroll
      for (int i = 0; i < 4; ++i) codes[i] |= fifth[i];
    }
    if constexpr (how == Coding::centred) return {codes, block.half(0)};
    const uint32_t halves = block.template words<1>(0)[0];
    return {codes, half_to_float(halves), half_to_float(halves >> 16)};
  }

  SICKLE_INLINE static void encode(const float* values, std::byte* block, const Codebooks& /*codebooks*/) {
    constexpr float top = (1 << bits) - 1;
    constexpr float zero_code = how == Coding::centred ? EvenSteps::middle : 0;
    float scale = 0;
    float offset = 0;
    if constexpr (how == Coding::centred) {
      scale = extreme_of(values) / -zero_code;
    } else {
      float highest = offset = values[0];
#pragma unroll
      for (int i = 1; i < cache_block_size; ++i) {
        offset = sycl::fmin(offset, values[i]);
        highest = sycl::fmax(highest, values[i]);
      }
      scale = (highest - offset) / top;
      store(block + 2, float_to_half(offset));
    }
    store(block, float_to_half(scale));

    const float inverse = scale != 0 ? 1 / scale : 0;
    const Words<8> codes = codes_of(values, [=](float value) {
#pragma clang fp contract(off)
      return static_cast<int>(sycl::clamp((value - offset) * inverse + (zero_code + 0.5f), 0.f, top));
    });
    store_nibbles(block + nibbles_at, codes);
    if constexpr (bits == 5) {
      uint32_t fifth = 0;  // each product gathers four bits in its top nibble
#pragma unroll
      for (int i = 0; i < 8; ++i) fifth |= (codes[i] & 0x10101010) * 0x01020408 >> 28 << (4 * i);
      store_word(block + header, fifth);
    }
  }
};

struct Q4_0 : EvenSteps<Type::q4_0, 4, Coding::centred> {};
struct Q4_1 : EvenSteps<Type::q4_1, 4, Coding::shifted> {};
struct Q5_0 : EvenSteps<Type::q5_0, 5, Coding::centred> {};
struct Q5_1 : EvenSteps<Type::q5_1, 5, Coding::shifted> {};

// Half scale; 32 signed bytes.
struct Q8_0 : BlockFormat<Type::q8_0, 32, 34, Coding::signed_byte, 0, 32> {
  SICKLE_INLINE static Slice unpack(Bytes block, int slice, const Codebooks& /*codebooks*/) {
    return {block.words<4>(2 + slice_size * slice), block.half(0)};
  }

  SICKLE_INLINE static void encode(const float* values, std::byte* block, const Codebooks& /*codebooks*/) {
    const float largest = sycl::fabs(extreme_of(values));
    const float inverse = largest != 0 ? 127 / largest : 0;
    const Words<8> codes = codes_of(values, [=](float value) { return static_cast<int>(sycl::rint(value * inverse)); });
    store(block, float_to_half(largest / 127));
#pragma unroll
    for (int i = 0; i < 8; ++i) store_word(block + 2 + 4 * i, codes[i]);
  }
};

// As Q4_0, but the nibbles index a rising table of uneven levels.
struct IQ4_NL : BlockFormat<Type::iq4_nl, 32, 18, Coding::difference, 0, 32> {
  SICKLE_INLINE static Slice unpack(Bytes block, int slice, const Codebooks& codebooks) {
    return look_up_iq4(block.words<4>(2), 4 * slice, block.half(0), codebooks);
  }

  SICKLE_INLINE static Codebooks::Nearest nearest(float value, const Codebooks& codebooks) {
    const auto halves = static_cast<int>(sycl::floor(sycl::fmin(sycl::fmax(2 * value, -256.f), 255.f)));
    return codebooks.iq4_nl_nearest[halves + 256];
  }

  // The extreme value gets the first level. Then the scale is fitted, with each error weighted by its value's square.
  SICKLE_INLINE static void encode(const float* values, std::byte* block, const Codebooks& codebooks) {
    const float extreme = extreme_of(values);
    const float inverse = extreme != 0 ? 1 / (extreme / codebooks.iq4_nl[0]) : 0;
    float along = 0;
    float norm = 0;
    const Words<8> codes = codes_of(values, [&](float value) {
      const auto [code, level] = nearest(value * inverse, codebooks);
      const float weighted = value * value * level;
      along += weighted * value;
      norm += weighted * level;
      return code;
    });
    store_nibbles(block + 2, codes);
    store(block, float_to_half(norm > 0 ? along / norm : 0));
  }
};

}  // namespace sickle
