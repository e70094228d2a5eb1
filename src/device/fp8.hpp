// 8-bit floats with a sign, four bits of exponent and three of mantissa. They have no infinities, and the largest
// magnitude's bits are a NaN.
#pragma once

#include "device/pairs.hpp"

namespace sickle {

// Put in a half's fields, an 8-bit float is this many times too small.
constexpr float fp8_half_factor = 256;

// For single values and for vectors of 16-bit integers.
template <class Bits>
SICKLE_INLINE Bits fp8_in_half_fields(Bits byte) {
  const Bits magnitude = byte & 0x7f;
  const Bits nan_exponent = ((magnitude + 1) & 0x80) << 7;
  return (byte & 0x80) << 8 | nan_exponent | magnitude << 7;
}

// The two low bytes of a word as a pair of halves, which hold them exactly.
SICKLE_INLINE uint32_t fp8_to_half_pair(uint32_t bytes) {
#if SICKLE_SM >= 900
  uint32_t pair = 0;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(static_cast<uint16_t>(bytes)));
  return pair;
#else
  return make_pair<Operand::f16>(fp8_half_factor * half_to_float(fp8_in_half_fields(bytes)),
                                 fp8_half_factor * half_to_float(fp8_in_half_fields(bytes >> 8)));
#endif
}

SICKLE_INLINE float fp8_to_float(uint32_t byte) {
  return SICKLE_SM >= 900 ? half_to_float(fp8_to_half_pair(byte))
                          : fp8_half_factor * half_to_float(fp8_in_half_fields(byte));
}

// Rounds to nearest even, and saturates.
SICKLE_INLINE uint8_t float_to_fp8(float value) {
  if (sycl::isnan(value)) return 0x7f;
  const float magnitude = sycl::fmin(sycl::fabs(value), 448.F);
  const auto bits = sycl::bit_cast<uint32_t>(magnitude);
  const uint32_t normal = ((bits + 0x7ffff + (bits >> 20 & 1)) >> 20) - ((127 - 7) << 3);
  const auto subnormal = static_cast<uint32_t>(sycl::rint(magnitude * 0x1p9F));
  return (sycl::bit_cast<uint32_t>(value) >> 24 & 0x80) | (magnitude < 0x1p-6F ? subnormal : normal);
}

}  // namespace sickle
