// Slices of any format as CPU vectors.
#pragma once

#include "device/vectors.hpp"
#include "formats/any_type.hpp"

namespace sickle {

using SliceVector = Floats<slice_size>;

// The weights are scale * levels + offset.
struct ScaledVector {
  SliceVector levels;
  float scale = 1, offset = 0;
};

// Slice `slice` of the values that start at `block`: one block, if they are quantized.
template <class F>
SICKLE_INLINE ScaledVector unpack_vector(const std::byte* block, int slice, const Codebooks& codebooks) {
  if constexpr (Quantized<F>) {
    const Slice own = folded<F>(F::unpack(typename F::Bytes(block, Loads::unaligned), slice, codebooks));
    const Words<4>& words = own.codes;
    auto codes =
        __builtin_bit_cast(Vector<int8_t, slice_size>, (Vector<uint32_t, 4>{words[0], words[1], words[2], words[3]}));
    if constexpr (F::coding == Coding::centred) codes -= static_cast<int8_t>(F::middle);
    return {to_floats(codes), own.scale, own.offset};
  } else {
    const std::byte* from = block + slice * slice_size * F::block_bytes;
    if constexpr (F::type == Type::bf16) {
      const auto bits = __builtin_convertvector(load_vector<uint16_t, slice_size>(from), Vector<uint32_t, slice_size>);
      return {__builtin_bit_cast(SliceVector, bits << 16)};
    } else if constexpr (F::type == Type::f8_e4m3) {
      const auto bytes = __builtin_convertvector(load_vector<uint8_t, slice_size>(from), Vector<uint16_t, slice_size>);
      return {to_floats(__builtin_bit_cast(Vector<_Float16, slice_size>, fp8_in_half_fields(bytes))), fp8_half_factor};
    } else {
      return {to_floats(load_vector<std::conditional_t<F::type == Type::f16, _Float16, float>, slice_size>(from))};
    }
  }
}

template <class F>
constexpr bool has_offsets = requires { requires F::coding == Coding::shifted; };

template <class F>
constexpr int slices_per_scale = requires { requires !F::pairs_share_scale; } ? 1 : 2;

// Rows are read a step at a time: a block, or two slices of floats.
template <class F>
struct RowStep {
  static constexpr int size = Quantized<F> ? F::block_size : 2 * slice_size;
  static constexpr int slices = size / slice_size;
  static constexpr int bytes = size / F::block_size * F::block_bytes;
  static constexpr int unrolled = std::min(slices, 4);  // enough for slices to share their loads and scales
};

// Decodes the whole steps among `count` consecutive values, and says how many values that was.
template <class F>
SICKLE_INLINE int decode_steps(const std::byte* from, int count, SliceVector* to, const Codebooks& codebooks) {
  using Step = RowStep<F>;
  const int steps = count / Step::size;
#pragma nounroll
  for (int step = 0; step < steps; ++step, from += Step::bytes) {
#pragma nounroll
    for (int part = 0; part < Step::slices / Step::unrolled; ++part) {
      ScaledVector slices[Step::unrolled];
#pragma unroll
      for (int i = 0; i < Step::unrolled; ++i) slices[i] = unpack_vector<F>(from, part * Step::unrolled | i, codebooks);
#pragma unroll
      for (const auto& [levels, scale, offset] : slices)
        *to++ = has_offsets<F> ? scale * levels + offset : scale * levels;
    }
  }
  return steps * Step::size;
}

// Decodes `count` values, or blocks of them, that lie `stride` bytes apart, and fills the last slice with zeros.
// Only floats may have gaps between them.
template <class Formats>
SICKLE_INLINE void decode_row(const std::byte* from, Type type, int64_t stride, int count, SliceVector* to,
                              const Codebooks& codebooks) {
  int done = 0;
  Formats::visit(type, [&]<class F>(F) SICKLE_INLINE_LAMBDA {
    if (Quantized<F> || stride == F::block_bytes) done = decode_steps<F>(from, count, to, codebooks);
  });
  if (count % slice_size != 0) to[count / slice_size] = 0;
#pragma nounroll
  for (; done < count; ++done) reinterpret_cast<float*>(to)[done] = load_element(from + done * stride, type);
}

}  // namespace sickle
