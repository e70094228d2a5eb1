// Weights as the matrix units take them. F32, F16 and F8 go as F16. All else becomes bf16, whose range is float's:
// no scale or activation can overflow it, and it rounds less than the 8-bit activations of ggml's own products.
#pragma once

#include <numeric>

#include "device/async_copy.hpp"
#include "device/pairs.hpp"
#include "formats/format.hpp"
#include "formats/fp8.hpp"

namespace sickle {

constexpr Operand operand_for(Type type) {
  return type == Type::f32 || type == Type::f16 || type == Type::f8_e4m3 ? Operand::f16 : Operand::bf16;
}

// How a run of weights is staged in local memory. Float rows must start on a whole unit.
template <class F>
constexpr SpanLayout span_of(int weights) {
  int alignment = copy_unit;
  if constexpr (Quantized<F>) alignment = std::max(std::gcd(F::block_bytes, copy_unit), run_alignment<F>);
  return {weights / F::block_size * F::block_bytes, alignment};
}

using SlicePairs = Words<slice_size / 2>;

// Slice `slice` of an aligned row of floats, as the operand for their type.
template <class F>
SICKLE_INLINE SlicePairs load_pairs(const std::byte* row, int slice) {
  const auto words = load<Words<slice_size * F::block_bytes / 4>>(row + slice * slice_size * F::block_bytes);
  if constexpr (F::type == Type::f8_e4m3) {
    SlicePairs pairs;
#pragma unroll
    for (int i = 0; i < slice_size / 2; ++i) pairs[i] = fp8_to_half_pair(words[i / 2] >> (16 * (i % 2)));
    return pairs;
  } else {
    return words;
  }
}

// Rounding a scale errs the same way for all of its weights. Carrying what was rounded off costs a third multiply.
enum class Scales : uint8_t { rounded, exact };

#if SICKLE_SM >= 800

// No integer is converted: a code below 128 under the byte 0x43 is the bf16 number 128 + code.
template <Quantized F, Scales precision = Scales::rounded>
SICKLE_INLINE SlicePairs to_pairs(const Slice& slice) {
  constexpr uint32_t both = 0x00010001, one = 0x3f80 * both, minus_zero = 0x8000 * both;
  // Shifted codes are centred too, which keeps the rounded scale and offset from cancelling.
  const float offset = slice.offset + F::middle * slice.scale;
  const uint32_t scales = make_pair<Operand::bf16>(slice.scale, slice.scale);
  const uint32_t offsets = F::coding == Coding::shifted ? make_pair<Operand::bf16>(offset, offset) : minus_zero;
  const float rest = slice.scale - pair_element<Operand::bf16>(scales, 0);
  const uint32_t rests = make_pair<Operand::bf16>(rest, rest);
  const uint32_t tops = in_register(0xc343);
  SlicePairs pairs;
#pragma unroll
  for (int i = 0; i < slice_size / 2; ++i) {
    const uint32_t codes = slice.codes[i / 2], spread = i % 2 ? 0x4342 : 0x4140;
    constexpr bool is_signed = F::coding == Coding::signed_byte;
    const uint32_t raised = pick_bytes(is_signed ? codes & 0x7f7f7f7f : codes, tops, spread);
    // A sign bit under 0xc3 turns -128 into -256.
    const uint32_t less = is_signed ? codes & 0x80808080 : slice.less[i / 2];
    const uint32_t base = is_signed || F::coding == Coding::difference ? pick_bytes(less, tops, spread + 0x1010)
                                                                       : (0xc300 + F::middle) * both;
    const uint32_t levels = bfloat_pair_fma(raised, one, base);
    pairs[i] =
        bfloat_pair_fma(levels, scales, precision == Scales::exact ? bfloat_pair_fma(levels, rests, offsets) : offsets);
  }
  return pairs;
}

#else

// Other devices have no arithmetic on bf16.
template <Quantized F, Scales = Scales::rounded>
SICKLE_INLINE SlicePairs to_pairs(const Slice& slice) {
  const Pack<float, slice_size> weights = weights_of<F>(slice);
  SlicePairs pairs;
#pragma unroll
  for (int i = 0; i < slice_size / 2; ++i) pairs[i] = make_pair<Operand::bf16>(weights[2 * i], weights[2 * i + 1]);
  return pairs;
}

#endif

}  // namespace sickle
