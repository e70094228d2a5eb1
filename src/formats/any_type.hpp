// Runs of consecutive values whose type is known only at run time. One uniform branch for a whole run costs a
// kernel less than a copy of it for each type costs the build.
#pragma once

#include <algorithm>

#include "formats/formats.hpp"

namespace sickle {

// Only for copies. Narrowing rounds towards zero, and saturates.
struct I32 : FloatFormat<Type::i32, int32_t> {
  SICKLE_INLINE static float widen(Element value) { return static_cast<float>(value); }
  SICKLE_INLINE static Element narrow(float value) {
    return value >= 0x1p31f ? INT32_MAX : static_cast<Element>(sycl::fmax(value, -0x1p31f));
  }
};

// Whether a tensor's runs of `n` values, counted from the start of each row, can be moved as vectors.
inline bool has_vector_runs(const Tensor& tensor, int n) {
  return tensor.has_dense_rows() && tensor.rows_aligned_to(std::min(n * tensor.block_bytes, 16));
}

// For tensors that have vector runs.
template <int n, class Formats = FloatFormats>
SICKLE_INLINE Pack<float, n> load_run(const std::byte* from, Type type) {
  Pack<float, n> values{};
  Formats::visit(type, [&]<class F>(F) SICKLE_INLINE_LAMBDA {
    const auto stored = load<Pack<typename F::Element, n>>(from);
#pragma unroll
    for (int i = 0; i < n; ++i) values[i] = F::widen(stored[i]);
  });
  return values;
}

template <int n, class Formats = FloatFormats>
SICKLE_INLINE void store_run(std::byte* to, Type type, const Pack<float, n>& values) {
  Formats::visit(type, [&]<class F>(F) SICKLE_INLINE_LAMBDA {
    Pack<typename F::Element, n> stored;
#pragma unroll
    for (int i = 0; i < n; ++i) stored[i] = F::narrow(values[i]);
    store(to, stored);
  });
}

// For any float tensor. Values past the first `count` read as zero and are not written.
template <int n, class Formats = FloatFormats>
SICKLE_INLINE Pack<float, n> load_strided_run(const std::byte* from, Type type, int64_t stride, int count = n) {
  Pack<float, n> values{};
  // With a plain step, a loop around this call would keep a pointer in registers for each of the values.
  Formats::visit(type, [&]<class F>(F) SICKLE_INLINE_LAMBDA {
#pragma unroll
    for (int i = 0; i < n; ++i, from += i < count ? stride : 0)
      if (i < count) values[i] = F::widen(load<typename F::Element>(from));
  });
  return values;
}

template <int n>
SICKLE_INLINE void store_strided_run(std::byte* to, Type type, int64_t stride, const Pack<float, n>& values,
                                     int count = n) {
  FloatFormats::visit(type, [&]<class F>(F) SICKLE_INLINE_LAMBDA {
#pragma unroll
    for (int i = 0; i < n; ++i, to += stride)
      if (i < count) store(to, F::narrow(values[i]));
  });
}

// A slice or half a slice of the quantized blocks that start at `row`, from weight number `first` on.
template <int n>
SICKLE_INLINE Pack<float, n> decode_run(const std::byte* row, Type type, int64_t first, const Codebooks& codebooks) {
  static_assert(n == slice_size || 2 * n == slice_size);
  Slice slice{};
  int middle = 0;
  QuantizedFormats::visit(type, [&]<class F>(F) SICKLE_INLINE_LAMBDA {
    slice = folded<F>(unpack<F>(row, static_cast<uint32_t>(first >> 4), codebooks));
    middle = F::coding == Coding::centred ? F::middle : 0;
  });
  if (first & n % slice_size) slice.codes = {slice.codes[2], slice.codes[3]};
  Pack<float, n> weights;
#pragma unroll
  for (int i = 0; i < n; ++i) {
    weights[i] = slice.scale * static_cast<float>(static_cast<int8_t>(slice.codes[i / 4] >> (8 * (i % 4))) - middle) +
                 slice.offset;
  }
  return weights;
}

}  // namespace sickle
