// Two 16-bit floats in a word, the first in the low half: what matrix units multiply.
#pragma once

#include <cstdint>

#include "device/bits.hpp"

namespace sickle {

enum class Operand : uint8_t { f16, bf16 };

template <Operand operand>
SICKLE_INLINE uint32_t make_pair(float first, float second) {
#if SICKLE_SM >= 800
  uint32_t pair = 0;
  if constexpr (operand == Operand::f16)
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  else
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  return pair;
#else
  if constexpr (operand == Operand::f16) return float_to_half(first) | uint32_t{float_to_half(second)} << 16;
  return float_to_bfloat(first) | uint32_t{float_to_bfloat(second)} << 16;
#endif
}

template <Operand operand>
SICKLE_INLINE float pair_element(uint32_t pair, int index) {
  return operand == Operand::f16 ? half_to_float(pair >> 16 * index) : bfloat_to_float(pair >> 16 * index);
}

#if SICKLE_SM >= 800
// An instruction holds one constant, and ptxas would make a second one anew for each use. It cannot know that launches
// have a single dimension, so it keeps this in a register.
SICKLE_INLINE uint32_t in_register(uint32_t constant) { return constant + __nvvm_read_ptx_sreg_tid_y(); }

// a * b + c on pairs of bf16.
SICKLE_INLINE uint32_t bfloat_pair_fma(uint32_t a, uint32_t b, uint32_t c) {
  asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  return a;
}
#endif

// The power of two that brings magnitudes up to `largest` to the top of f16's range, and its inverse.
struct HalfScale {
  float factor, inverse;

  SICKLE_INLINE explicit HalfScale(float largest) {
    constexpr int bias = 127, top = 14;
    const int exponent = sycl::max(sycl::bit_cast<int>(largest) >> 23, 2 * top) - top;
    inverse = sycl::bit_cast<float>(exponent << 23);
    factor = sycl::bit_cast<float>((2 * bias - exponent) << 23);
  }
};

}  // namespace sickle
