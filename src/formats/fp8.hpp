#pragma once

#include "device/fp8.hpp"
#include "formats/floats.hpp"

namespace sickle {

// A format for weights and caches only: ggml does no other arithmetic on it.
struct F8_E4M3 : FloatFormat<Type::f8_e4m3, uint8_t> {
  SICKLE_INLINE static float widen(Element value) { return fp8_to_float(value); }
  SICKLE_INLINE static Element narrow(float value) { return float_to_fp8(value); }
};

}  // namespace sickle
