#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

namespace sickle {

// The numbers are GGUF's, so no ggml release can move them.
// clang-format off
#define SICKLE_TYPES(X) \
  X(f32, 0) X(f16, 1) X(q4_0, 2) X(q4_1, 3) X(q5_0, 6) X(q5_1, 7) X(q8_0, 8) X(q8_1, 9) X(q2_k, 10) X(q3_k, 11) \
  X(q4_k, 12) X(q5_k, 13) X(q6_k, 14) X(q8_k, 15) X(iq2_xxs, 16) X(iq2_xs, 17) X(iq3_xxs, 18) X(iq1_s, 19) \
  X(iq4_nl, 20) X(iq3_s, 21) X(iq2_s, 22) X(iq4_xs, 23) X(i8, 24) X(i16, 25) X(i32, 26) X(i64, 27) X(f64, 28) \
  X(iq1_m, 29) X(bf16, 30) X(tq1_0, 34) X(tq2_0, 35) X(mxfp4, 39) X(nvfp4, 40) X(q1_0, 41) X(q2_0, 42) \
  X(f8_e4m3, 43)

#define SICKLE_ENUMERATOR(name, number) name = (number),
#define SICKLE_CASE(name, number) case Type::name: return #name;
enum class Type : uint8_t { SICKLE_TYPES(SICKLE_ENUMERATOR) };
constexpr const char* name_of(Type type) {
  switch (type) { SICKLE_TYPES(SICKLE_CASE) }
  return "unknown";
}
#undef SICKLE_CASE
#undef SICKLE_ENUMERATOR
#undef SICKLE_TYPES
// clang-format on

constexpr bool is_float(Type type) { return type == Type::f32 || type == Type::f16 || type == Type::bf16; }

using Extents = std::array<int64_t, 4>;

template <class T, class U>
constexpr auto ceil_div(T count, U step) {
  return (count + step - 1) / step;
}

template <class T, class U>
constexpr auto round_up(T count, U step) {
  return ceil_div(count, step) * step;
}

// A strided view of device memory, innermost dimension first. Plain data, so kernels capture it.
struct Tensor {
  std::byte* data = nullptr;  // just the view's offset while the host only asks whether an op is supported
  Extents shape{};
  Extents strides{};  // in bytes; the first is from block to block
  int32_t block_size = 1;
  int32_t block_bytes = 0;
  Type type = Type::f32;

  bool operator==(const Tensor&) const = default;

  [[nodiscard]] int64_t rows() const { return shape[1] * shape[2] * shape[3]; }
  [[nodiscard]] int64_t elements() const { return shape[0] * rows(); }
  [[nodiscard]] int64_t row_bytes() const { return shape[0] / block_size * block_bytes; }

  [[nodiscard]] std::byte* row(int64_t i1, int64_t i2 = 0, int64_t i3 = 0) const {
    return data + i1 * strides[1] + i2 * strides[2] + i3 * strides[3];
  }

  template <class T>
  [[nodiscard]] T& at(int64_t i0, int64_t i1 = 0, int64_t i2 = 0, int64_t i3 = 0) const {
    return *reinterpret_cast<T*>(row(i1, i2, i3) + i0 * strides[0]);
  }

  [[nodiscard]] bool has_dense_rows() const { return strides[0] == block_bytes || shape[0] == block_size; }

  [[nodiscard]] bool is_dense() const {
    int64_t expected = row_bytes();
    for (size_t d = 1; d < shape.size(); expected *= shape[d++])
      if (shape[d] != 1 && strides[d] != expected) return false;
    return has_dense_rows();
  }

  [[nodiscard]] bool rows_aligned_to(int64_t bytes) const {
    auto bits = reinterpret_cast<intptr_t>(data);
    for (size_t d = 1; d < shape.size(); ++d) bits |= shape[d] == 1 ? 0 : strides[d];
    return bits % bytes == 0;
  }

  // From the first byte to just past the last.
  [[nodiscard]] int64_t span_bytes() const {
    if (elements() == 0) return 0;
    int64_t last = (shape[0] / block_size - 1) * strides[0];
    for (size_t d = 1; d < shape.size(); ++d) last += (shape[d] - 1) * strides[d];
    return last + block_bytes;
  }

  [[nodiscard]] bool overlaps(const Tensor& other) const {
    return std::max(data, other.data) < std::min(data + span_bytes(), other.data + other.span_bytes());
  }
};

// A dense tensor of this shape, with the other's type and start.
inline Tensor reshaped(Tensor tensor, const Extents& shape) {
  tensor.shape = shape;
  tensor.strides[0] = tensor.block_bytes;
  tensor.strides[1] = tensor.row_bytes();
  for (size_t d = 2; d < shape.size(); ++d) tensor.strides[d] = tensor.strides[d - 1] * shape[d - 1];
  return tensor;
}

// The same values, with the dimensions in the order of their strides, and those of one value last.
inline Tensor in_memory_order(const Tensor& tensor) {
  std::array<size_t, 4> order{0, 1, 2, 3};
  std::ranges::sort(order, {}, [&](size_t d) { return tensor.shape[d] == 1 ? INT64_MAX : tensor.strides[d]; });
  Tensor sorted = tensor;
  for (size_t d = 0; d < order.size(); ++d)
    sorted.shape[d] = tensor.shape[order[d]], sorted.strides[d] = tensor.strides[order[d]];
  return sorted;
}

}  // namespace sickle
