// SYCL leaves the accuracy of its native functions to the device. NVIDIA's are good to a few units in the last place,
// but the CPU device's errors show even in fp16 results, so SPIR-V gets the full functions.
#pragma once

#include <sycl/sycl.hpp>

#include "device/target.hpp"

namespace sickle {

SICKLE_INLINE float fast_exp(float x) { return SICKLE_SM ? sycl::native::exp(x) : sycl::exp(x); }
SICKLE_INLINE float fast_divide(float a, float b) { return SICKLE_SM ? sycl::native::divide(a, b) : a / b; }

}  // namespace sickle
