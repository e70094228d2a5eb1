// Arithmetic on the four bytes of a word.
#pragma once

#include <cstddef>
#include <cstdint>
#include <sycl/sycl.hpp>

#include "device/target.hpp"

namespace sickle {

// An array that stays in registers, aligned so that a copy of it is one load or store.
template <class T, int n>
struct alignas(sizeof(T) * n % 16 == 0  ? 16
               : sizeof(T) * n % 8 == 0 ? 8
                                        : alignof(T)) Pack {
  T at[n];
  SICKLE_INLINE T& operator[](int i) { return at[i]; }
  SICKLE_INLINE const T& operator[](int i) const { return at[i]; }
};

template <int n>
using Words = Pack<uint32_t, n>;

// Memory is typed by the tensor that it holds, so loads and stores must not assume strict aliasing.
template <class T>
SICKLE_INLINE T load(const void* from) {
  return *static_cast<const T*>(from);
}

template <class T>
SICKLE_INLINE void store(void* to, const T& value) {
  *static_cast<T*>(to) = value;
}

// Indexing a kernel's arguments at run time would make every work-item copy them all to private memory.
template <class T, int n>
SICKLE_INLINE T choose(const T (&options)[n], int index) {
  T chosen = options[0];
#pragma unroll
  for (int i = 1; i < n; ++i)
    if (index == i) chosen = options[i];
  return chosen;
}

// sum + the dot product of two words of signed bytes.
SICKLE_INLINE int dot_bytes(uint32_t a, uint32_t b, int sum) {
#if SICKLE_SM
  asm("dp4a.s32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b));
#else
#pragma unroll
  for (int bit = 0; bit < 32; bit += 8) sum += static_cast<int8_t>(a >> bit) * static_cast<int8_t>(b >> bit);
#endif
  return sum;
}

// Byte i of the result is the byte of high:low that nibble i of `choice` numbers, from 0 to 7.
SICKLE_INLINE uint32_t pick_bytes(uint32_t low, uint32_t high, uint32_t choice) {
  uint32_t picked = 0;
#if SICKLE_SM
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(picked) : "r"(low), "r"(high), "r"(choice));
#else
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const uint32_t source = choice >> (4 * i);
    picked |= ((source & 4 ? high : low) >> (8 * (source & 3)) & 0xff) << (8 * i);
  }
#endif
  return picked;
}

// The same for bytes below 128, where a nibble from 8 up gives zero.
SICKLE_INLINE uint32_t pick_bytes_or_zero(uint32_t low, uint32_t high, uint32_t choice) {
  uint32_t picked = pick_bytes(low, high, choice);  // NVIDIA's then spreads the byte's top bit
#if !SICKLE_SM
#pragma unroll
  for (int i = 0; i < 4; ++i) picked &= ~((choice >> (4 * i + 3) & 1) * 0xffU << (8 * i));
#endif
  return picked;
}

// The low word of high:low >> bits % 32.
SICKLE_INLINE uint32_t funnel_shift(uint32_t low, uint32_t high, uint32_t bits) {
#if SICKLE_SM
  return static_cast<uint32_t>((uint64_t{high} << 32 | low) >> (bits & 31));
#else
  return low >> (bits & 31) | high << 1 << (~bits & 31);
#endif
}

SICKLE_INLINE float half_to_float(uint32_t bits) { return sycl::bit_cast<sycl::half>(static_cast<uint16_t>(bits)); }
SICKLE_INLINE float bfloat_to_float(uint32_t bits) { return sycl::bit_cast<float>(bits << 16); }
SICKLE_INLINE uint16_t float_to_half(float value) { return sycl::bit_cast<uint16_t>(sycl::half(value)); }

// Rounds to nearest even, and keeps a NaN one.
SICKLE_INLINE uint16_t float_to_bfloat(float value) {
  const auto bits = sycl::bit_cast<uint32_t>(value);
  return static_cast<uint16_t>(sycl::isnan(value) ? bits >> 16 | 0x40 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

}  // namespace sickle
