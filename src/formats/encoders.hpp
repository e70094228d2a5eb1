// Encoders for the formats that no KV cache has. They are apart from the traits, since only copies need them.
// Each gives the weights that ggml's CPU backend gives. The IQ formats of up to three bits have none there either.
#pragma once

#include "formats/formats.hpp"
#include "formats/scale_search.hpp"

namespace sickle {

using WeightOnlyEncodings = FormatList<Q2_K, Q3_K, Q4_K, Q5_K, Q6_K, IQ4_XS, MXFP4, NVFP4, TQ2_0, TQ1_0, Q2_0, Q1_0>;

// Encodes one block. Scales are written first, so that codes can be rounded to the scales as `unpack` reads them.
class BlockEncoder {
 public:
  static constexpr int max_size = 256;

  SICKLE_INLINE BlockEncoder(const float* values, std::byte* block, const Codebooks& codebooks)
      : values_(values), block_(block), codebooks_(codebooks) {}

  SICKLE_INLINE void operator()(Q1_0) {
    float sum = 0;
#pragma nounroll
    for (const float value : std::span(values_, Q1_0::block_size)) sum += sycl::fabs(value);
    put_half(0, sum / Q1_0::block_size);
    choose_codes(Q1_0::block_size, [&](int i) { return values_[i] >= 0; });
    put_fields(2, Q1_0::block_size, {.bits = 1, .line = 1});
  }

  SICKLE_INLINE void operator()(Q2_0) {
    put_half(0, choose_ternary_codes(Q2_0::block_size));
    put_fields(2, Q2_0::block_size, {.bits = 2, .line = 1});
  }

  SICKLE_INLINE void operator()(TQ2_0) {
    put_half(64, choose_ternary_codes(max_size));
    put_fields(0, max_size, {.bits = 2, .line = 32});
  }

  SICKLE_INLINE void operator()(TQ1_0) {
    put_half(52, choose_ternary_codes(max_size));
#pragma nounroll
    for (int byte = 0; byte < 52; ++byte) {
      const int start = byte < 32 ? 0 : byte < 48 ? 32 : 48, line = byte < 32 ? 32 : byte < 48 ? 16 : 4;
      int number = 0;
      for (int digit = 0, i = 4 * start + byte; digit < 5; ++digit, i += line)
        number = 3 * number + (i < max_size ? codes_[i] : 0);
      block_[byte] = static_cast<std::byte>(ceil_div(number * 256, 243));
    }
  }

  // The largest value's exponent becomes that of 4, the largest power of two among the levels.
  SICKLE_INLINE void operator()(MXFP4) {
    const int exponent = sycl::bit_cast<int>(largest_of(values_, MXFP4::block_size)) >> 23;
    block_[0] = static_cast<std::byte>(sycl::max(exponent - 2, 0));
    choose_fp4_codes<MXFP4>();
    put_fields(1, MXFP4::block_size, {.bits = 4, .line = 16});
  }

  // The largest value becomes about 6, the largest level. Scales round half up, and from 256 on they are 448.
  SICKLE_INLINE void operator()(NVFP4) {
#pragma nounroll
    for (int slice = 0; slice < NVFP4::block_size / slice_size; ++slice) {
      const float scale = largest_of(values_ + slice * slice_size, slice_size) / 6;
      const int code = scale < 0x1p-6F ? sycl::min(static_cast<int>(sycl::round(scale * 0x1p9F)), 7)
                                       : ((sycl::bit_cast<int>(scale) >> 19) + 1) / 2 - ((127 - 7) << 3);
      block_[slice] = static_cast<std::byte>(code < 0x78 ? code : 0x7e);
    }
    choose_fp4_codes<NVFP4>();
    put_fields(4, NVFP4::block_size, {.bits = 4, .line = 8});
  }

  SICKLE_INLINE void operator()(Q2_K) {
    choose_lines({.size = 16, .top = 3, .least_stretch = -0.5F, .stretches = 16, .is_coarse = true}, 15, 80);
    put_fields(0, 32, {.bits = 4, .line = 16});
    choose_even_codes<Q2_K>();
    put_fields(16, max_size, {.bits = 2, .line = 32});
  }

  SICKLE_INLINE void operator()(Q3_K) {
    choose_centred_scales(32, 32, 108, [](const float* slice) { return refine_centred_scale(slice, Q3_K::middle); });
    put_fields(96, 16, {.bits = 4, .line = 8});
    put_fields(104, 16, {.bits = 2, .line = 4, .shift = 4});
    choose_even_codes<Q3_K>();
    put_fields(0, max_size, {.bits = 1, .line = 32, .shift = 2});
    put_fields(32, max_size, {.bits = 2, .line = 32});
  }

  SICKLE_INLINE void operator()(Q4_K) {
    put_packed_scales({.size = 32, .top = 15, .least_stretch = -1, .stretches = 21});
    choose_even_codes<Q4_K>();
    put_fields(16, max_size, {.bits = 4, .line = 32});
  }

  SICKLE_INLINE void operator()(Q5_K) {
    put_packed_scales({.size = 32, .top = 31, .least_stretch = -0.5F, .stretches = 16});
    choose_even_codes<Q5_K>();
    put_fields(16, max_size, {.bits = 1, .line = 32, .shift = 4});
    put_fields(48, max_size, {.bits = 4, .line = 32});
  }

  SICKLE_INLINE void operator()(Q6_K) {
    choose_centred_scales(128, 0, 208, [](const float* slice) { return search_centred_scale(slice, Q6_K::middle); });
    put_fields(192, 16, {.bits = 8, .line = 1});
    choose_even_codes<Q6_K>();
    put_fields(0, max_size, {.bits = 4, .line = 64});
    put_fields(128, max_size, {.bits = 2, .line = 32, .shift = 4});
  }

  // Its codes are rounded to the scales as they were before the factor became a half.
  SICKLE_INLINE void operator()(IQ4_XS) {
    constexpr int runs = max_size / cache_block_size;
    float scales[runs];
#pragma nounroll
    for (int run = 0; run < runs; ++run)
      scales[run] = search_uneven_scale(values_ + run * cache_block_size, codebooks_);
    const float factor = extreme_of<runs>(scales) / -32;
    put_half(0, factor);
    choose_codes(runs, [&](int run) {
      const float level = nearest_level(inverse_of(factor) * scales[run], -32, 31);
      scales[run] = inverse_of(factor * level);
      return level + 32;
    });
    put_fields(2, runs, {.bits = 2, .line = 1, .shift = 4});
    put_fields(4, runs, {.bits = 4, .line = 1});
    choose_codes(max_size,
                 [&](int i) { return IQ4_NL::nearest(scales[i / cache_block_size] * values_[i], codebooks_).code; });
    put_fields(8, max_size, {.bits = 4, .line = 16});
  }

 private:
  // Each code gives `bits` bits, from bit `shift` up. A line of codes fills the lowest field of as many bytes, the
  // next line the field above, and so on until those bytes are full.
  struct Fields {
    int bits, line;
    int shift = 0;
  };

  SICKLE_INLINE static float inverse_of(float scale) { return scale != 0 ? 1 / scale : 0; }

  SICKLE_INLINE static float largest_of(const float* values, int count) {
    float largest = 0;
#pragma nounroll
    for (const float value : std::span(values, count)) largest = sycl::fmax(largest, sycl::fabs(value));
    return largest;
  }

  SICKLE_INLINE void put_half(int offset, float value) { store(block_ + offset, float_to_half(value)); }

  SICKLE_INLINE void put_fields(int offset, int count, const Fields& fields) {
    const int per_byte = 8 / fields.bits;
#pragma nounroll
    for (int byte = 0; byte < count / per_byte; ++byte) {
      const uint8_t* first = codes_ + byte / fields.line * fields.line * per_byte + byte % fields.line;
      int bits = 0;
      for (int field = 0; field < per_byte; ++field)
        bits |= (first[field * fields.line] >> fields.shift & ((1 << fields.bits) - 1)) << (field * fields.bits);
      block_[offset + byte] = static_cast<std::byte>(bits);
    }
  }

  template <class Code>
  SICKLE_INLINE void choose_codes(int count, const Code& code) {
#pragma nounroll
    for (int i = 0; i < count; ++i) codes_[i] = static_cast<int>(code(i));
  }

  // Calls code(value, slice) with the scale and offset that the block holds for each value.
  template <class F, class Code>
  SICKLE_INLINE void choose_scaled_codes(const Code& code) {
    choose_codes(F::block_size, [&](int i) { return code(values_[i], unpack<F>(block_, i / slice_size, codebooks_)); });
  }

  template <class F>
  SICKLE_INLINE void choose_even_codes() {
    constexpr int zero = F::coding == Coding::centred ? F::middle : 0;
    choose_scaled_codes<F>([](float value, const Slice& slice) {
      return zero + nearest_level((value - slice.offset) / slice.scale, -zero, 2 * F::middle - 1 - zero);
    });
  }

  // Of two levels that are equally near, the smaller.
  template <class F>
  SICKLE_INLINE void choose_fp4_codes() {
    choose_scaled_codes<F>([](float value, const Slice& slice) {
      constexpr Words<4> levels = doubled_fp4();
      int nearest = 0;
      float least_miss = sycl::fabs(value);
#pragma unroll
      for (int code = 1; code < 8; ++code) {
        const auto level = static_cast<float>(levels[code / 4] >> (8 * (code % 4)) & 0xff);
        const float miss = sycl::fabs(level * slice.scale - sycl::fabs(value));
        nearest = miss < least_miss ? code : nearest;
        least_miss = sycl::fmin(miss, least_miss);
      }
      return value < 0 ? nearest + 8 : nearest;
    });
  }

  // Returns the scale.
  SICKLE_INLINE float choose_ternary_codes(int count) {
    const float scale = largest_of(values_, count), inverse = inverse_of(scale);
    choose_codes(count, [&](int i) { return 1 + nearest_level(sycl::round(values_[i] * inverse), -1, 1); });
    return scale;
  }

  // The codes are the slices' scales, as multiples of a factor from -middle up, plus `bias`.
  template <class Search>
  SICKLE_INLINE void choose_centred_scales(int middle, int bias, int factor_offset, const Search& search) {
    constexpr int slices = max_size / slice_size;
    float scales[slices];
#pragma nounroll
    for (int slice = 0; slice < slices; ++slice) scales[slice] = search(values_ + slice * slice_size);
    const float extreme = extreme_of<slices>(scales);
    const float inverse = extreme != 0 ? static_cast<float>(-middle) / extreme : 0;
    put_half(factor_offset, inverse_of(inverse));
    choose_codes(slices, [&](int slice) {
      return static_cast<int>(nearest_level(inverse * scales[slice], -middle, middle - 1)) + bias;
    });
  }

  // The codes are the runs' scales and then their minimums, each as up to `top` times a factor.
  SICKLE_INLINE void choose_lines(const LineSearch& search, int top, int factors_offset) {
    const int runs = max_size / search.size;
    float numbers[2 * max_size / slice_size];
    Pack<float, 2> largest{};
#pragma nounroll
    for (int run = 0; run < runs; ++run) {
      const Line line = search(values_ + run * search.size);
      numbers[run] = line.scale;
      numbers[runs + run] = -line.offset;
      largest = {sycl::fmax(largest[0], line.scale), sycl::fmax(largest[1], -line.offset)};
    }
    for (int side = 0; side < 2; ++side) put_half(factors_offset + 2 * side, largest[side] / static_cast<float>(top));
    choose_codes(2 * runs, [&](int i) {
      return nearest_level(static_cast<float>(top) / (i < runs ? largest[0] : largest[1]) * numbers[i], 0, top);
    });
  }

  // The header that with_packed_scales reads.
  SICKLE_INLINE void put_packed_scales(const LineSearch& search) {
    choose_lines(search, 63, 0);
    const uint8_t *scales = codes_, *minimums = codes_ + 8;
    for (int i = 0; i < 4; ++i) {
      block_[4 + i] = static_cast<std::byte>(scales[i] | scales[4 + i] >> 4 << 6);
      block_[8 + i] = static_cast<std::byte>(minimums[i] | minimums[4 + i] >> 4 << 6);
      block_[12 + i] = static_cast<std::byte>((scales[4 + i] & 15) | minimums[4 + i] << 4);
    }
  }

  const float* values_;
  std::byte* block_;
  const Codebooks& codebooks_;
  uint8_t codes_[max_size];  // of the scales, and later of the weights
};

}  // namespace sickle
