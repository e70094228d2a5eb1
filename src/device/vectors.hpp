// The CPU's vector registers, for kernels in which one work-item has a core to itself.
#pragma once

#include "device/bits.hpp"

// How a call passes a wide vector does not matter: only kernels make these calls, and all are inlined.
#pragma clang diagnostic ignored "-Wpsabi"

namespace sickle {

template <class T, int n>
using Vector [[clang::ext_vector_type(n)]] = T;

template <int n>
using Floats = Vector<float, n>;

template <class T, int n>
SICKLE_INLINE Vector<T, n> load_vector(const void* from) {
  using Unaligned [[gnu::aligned(1)]] = Vector<T, n>;
  return *static_cast<const Unaligned*>(from);
}

template <class T, int n>
SICKLE_INLINE Floats<n> to_floats(Vector<T, n> values) {
  return __builtin_convertvector(values, Floats<n>);
}

// Lane i of the result is the sum of the lanes of vectors[i].
SICKLE_INLINE Floats<4> sum_each(const Floats<8> (&vectors)[4]) {
  const auto add_neighbours = [](Floats<8> a, Floats<8> b) SICKLE_INLINE_LAMBDA {
    return __builtin_shufflevector(a, b, 0, 2, 8, 10, 4, 6, 12, 14) +
           __builtin_shufflevector(a, b, 1, 3, 9, 11, 5, 7, 13, 15);
  };
  const Floats<8> sums = add_neighbours(add_neighbours(vectors[0], vectors[1]), add_neighbours(vectors[2], vectors[3]));
  return sums.lo + sums.hi;
}

SICKLE_INLINE float sum_lanes(Floats<8> values) {
  const Floats<4> four = values.lo + values.hi;
  return (four[0] + four[2]) + (four[1] + four[3]);
}

// Adds the dot products of `rows` rows with four columns to sums[row]. Rows and columns start `pitch` vectors
// apart. With three rows the sums and the operands fill AVX2's sixteen registers.
template <int rows>
SICKLE_INLINE void add_dot_products(const Floats<16>* first_row, const Floats<16>* first_column, int pitch, int length,
                                    Floats<4>* sums) {
  const auto* row = reinterpret_cast<const Floats<8>*>(first_row);
  const auto* column = reinterpret_cast<const Floats<8>*>(first_column);
  Floats<8> totals[rows][4] = {};
#pragma nounroll
  for (const Floats<8>* end = row + 2 * length; row != end; ++row, ++column) {
#pragma unroll
    for (int c = 0; c < 4; ++c) {
#pragma unroll
      for (int r = 0; r < rows; ++r) totals[r][c] += row[2 * pitch * r] * column[2 * pitch * c];
    }
  }
#pragma unroll
  for (int r = 0; r < rows; ++r) sums[r] += sum_each(totals[r]);
}

}  // namespace sickle
