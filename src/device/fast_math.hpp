// SYCL leaves the accuracy of its native functions to the device. NVIDIA's are good to a few units in the last place,
// but the CPU device's errors show even in fp16 results, so SPIR-V gets the full functions.
#pragma once

#include <sycl/sycl.hpp>

#include "device/target.hpp"

namespace sickle {

SICKLE_INLINE float fast_exp(float x) { return SICKLE_SM ? sycl::native::exp(x) : sycl::exp(x); }
SICKLE_INLINE float fast_divide(float a, float b) { return SICKLE_SM ? sycl::native::divide(a, b) : a / b; }

// Results too small for a normal float are zero.
SICKLE_INLINE float fast_exp2(float power) {
#if SICKLE_SM
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(power));
  return power;
#else
  return sycl::exp2(power);
#endif
}

}  // namespace sickle
