#include "support/values.hpp"

#include <ggml-backend.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <stdexcept>

namespace sickle::test {
namespace {

// Calls `use` with a value of the C++ type of `type`. False if there is none.
template <class Use>
bool with_native_type(ggml_type type, const Use& use) {
  switch (type) {
    case GGML_TYPE_F64: use(double{}); return true;
    case GGML_TYPE_F32: use(float{}); return true;
    case GGML_TYPE_I64: use(int64_t{}); return true;
    case GGML_TYPE_I32: use(int32_t{}); return true;
    case GGML_TYPE_I16: use(int16_t{}); return true;
    case GGML_TYPE_I8: use(int8_t{}); return true;
    default: return false;
  }
}

void decode_row(ggml_type type, const std::vector<char>& bytes, std::span<double> row) {
  const bool is_native = with_native_type(
      type, [&]<class T>(T) { std::copy_n(reinterpret_cast<const T*>(bytes.data()), row.size(), row.begin()); });
  if (is_native) return;
  std::vector<float> floats(row.size());
  ggml_get_type_traits(type)->to_float(bytes.data(), floats.data(), std::ssize(floats));
  std::ranges::copy(floats, row.begin());
}

}  // namespace

std::vector<char> encode(ggml_type type, int64_t width, const Values& values) {
  std::vector<char> bytes(ggml_row_size(type, std::ssize(values)));
  if (!with_native_type(type, [&]<class T>(T) { std::ranges::copy(values, reinterpret_cast<T*>(bytes.data())); })) {
    const std::vector<float> floats(values.begin(), values.end());
    const std::vector<float> importance(width, 1);
    ggml_quantize_chunk(type, floats.data(), bytes.data(), 0, std::ssize(values) / width, width,
                        ggml_quantize_requires_imatrix(type) ? importance.data() : nullptr);
  }
  return bytes;
}

void set_values(ggml_tensor* tensor, const Values& values) {
  if (std::ssize(values) != ggml_nelements(tensor)) throw std::invalid_argument("the values do not fit the tensor");
  if (values.empty()) return;
  const std::vector<char> bytes = encode(tensor->type, tensor->ne[0], values);
  ggml_backend_tensor_set(tensor, bytes.data(), 0, bytes.size());
}

Values values_of(const ggml_tensor* tensor) {
  Values values(ggml_nelements(tensor));
  if (values.empty()) return values;
  std::vector<char> bytes(ggml_nbytes(tensor));
  ggml_backend_tensor_get(tensor, bytes.data(), 0, bytes.size());
  const Shape shape = shape_of(tensor);
  const size_t block_bytes = ggml_type_size(tensor->type);
  std::vector<char> row(ggml_row_size(tensor->type, shape[0]));
  for (int64_t r = 0; r < ggml_nrows(tensor); ++r) {
    const size_t start = r % shape[1] * tensor->nb[1] + r / shape[1] % shape[2] * tensor->nb[2] +
                         r / shape[1] / shape[2] * tensor->nb[3];
    for (size_t block = 0; block < row.size() / block_bytes; ++block)
      std::memcpy(&row[block * block_bytes], &bytes[start + block * tensor->nb[0]], block_bytes);
    decode_row(tensor->type, row, std::span(values).subspan(r * shape[0], shape[0]));
  }
  return values;
}

double nmse(std::span<const double> actual, std::span<const double> expected) {
  if (actual.size() != expected.size()) return INFINITY;
  double error = 0;
  double norm = 0;
  for (size_t i = 0; i < actual.size(); ++i) {
    if (std::isinf(expected[i]) && actual[i] == expected[i]) continue;
    if (!std::isfinite(actual[i]) || !std::isfinite(expected[i])) return INFINITY;
    error += (actual[i] - expected[i]) * (actual[i] - expected[i]);
    norm += expected[i] * expected[i];
  }
  return error == 0 ? 0 : error / norm;
}

Fill generated(std::function<double(int64_t, Random&)> value) {
  return [value = std::move(value)](const Shape& shape, Random& random) {
    Values values(shape.elements());
    for (int64_t i = 0; i < std::ssize(values); ++i) values[i] = value(i, random);
    return values;
  };
}

Fill uniform(double low, double high) {
  return generated([=](int64_t, Random& random) { return random.real(low, high); });
}

Fill integers(int64_t low, int64_t high) {
  return generated([=](int64_t, Random& random) { return static_cast<double>(random.between(low, high)); });
}

Fill distinct_indices(int64_t limit) {
  return [=](const Shape& shape, Random& random) {
    if (shape[0] > limit) throw std::invalid_argument("a row is longer than there are indices");
    Values indices(limit);
    std::ranges::iota(indices, 0);
    Values values;
    while (std::ssize(values) < shape.elements()) {
      std::ranges::shuffle(indices, random);
      values.insert(values.end(), indices.begin(), indices.begin() + shape[0]);
    }
    return values;
  };
}

Fill repeating(Values pattern) {
  return generated([pattern = std::move(pattern)](int64_t i, Random&) { return pattern[i % pattern.size()]; });
}

Fill constant(double value) { return repeating({value}); }

}  // namespace sickle::test
