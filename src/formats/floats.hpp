#pragma once

#include "device/bits.hpp"
#include "formats/tensor.hpp"

namespace sickle {

template <Type id, class Stored>
struct FloatFormat {
  using Element = Stored;
  static constexpr Type type = id;
  static constexpr int block_size = 1;
  static constexpr int block_bytes = sizeof(Stored);
};

struct F32 : FloatFormat<Type::f32, float> {
  SICKLE_INLINE static float widen(Element value) { return value; }
  SICKLE_INLINE static Element narrow(float value) { return value; }
};

struct F16 : FloatFormat<Type::f16, uint16_t> {
  SICKLE_INLINE static float widen(Element value) { return half_to_float(value); }
  SICKLE_INLINE static Element narrow(float value) { return float_to_half(value); }
};

struct BF16 : FloatFormat<Type::bf16, uint16_t> {
  SICKLE_INLINE static float widen(Element value) { return bfloat_to_float(value); }
  SICKLE_INLINE static Element narrow(float value) { return float_to_bfloat(value); }
};

// For kernels that memory bounds, where a branch on the type costs less than a copy of the kernel for each.
SICKLE_INLINE float load_float(const std::byte* from, Type type) {
  if (type == Type::f32) return load<float>(from);
  return type == Type::f16 ? F16::widen(load<uint16_t>(from)) : BF16::widen(load<uint16_t>(from));
}

SICKLE_INLINE void store_float(std::byte* to, Type type, float value) {
  if (type == Type::f32)
    store(to, value);
  else
    store(to, type == Type::f16 ? F16::narrow(value) : BF16::narrow(value));
}

}  // namespace sickle
