// Seeded random numbers, and tensors' contents as plain numbers.
#pragma once

#include <ggml.h>

#include <array>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <random>
#include <span>
#include <vector>

namespace sickle::test {

// Innermost dimension first; those left out are 1.
struct Shape : std::array<int64_t, 4> {
  Shape(int64_t n0 = 1, int64_t n1 = 1, int64_t n2 = 1, int64_t n3 = 1) : array{n0, n1, n2, n3} {}
  [[nodiscard]] int64_t elements() const { return at(0) * at(1) * at(2) * at(3); }
};

inline Shape shape_of(const ggml_tensor* tensor) {
  return {tensor->ne[0], tensor->ne[1], tensor->ne[2], tensor->ne[3]};
}

class Random : public std::mt19937_64 {
 public:
  using std::mt19937_64::mt19937_64;

  // Both ends are included.
  int64_t between(int64_t low, int64_t high) { return std::uniform_int_distribution(low, high)(*this); }
  double real(double low, double high) { return std::uniform_real_distribution(low, high)(*this); }
  bool chance(double probability = 0.5) { return real(0, 1) < probability; }

  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[between(0, std::ssize(choices) - 1)];
  }

  Shape shape(const Shape& largest) {
    return {between(1, largest[0]), between(1, largest[1]), between(1, largest[2]), between(1, largest[3])};
  }
};

// A tensor's elements, innermost dimension first.
using Values = std::vector<double>;

// Rows of `width` values, in any type that ggml can convert to, quantized ones too.
std::vector<char> encode(ggml_type type, int64_t width, const Values& values);

// The tensor must be contiguous.
void set_values(ggml_tensor* tensor, const Values& values);

// Any type and any strides.
Values values_of(const ggml_tensor* tensor);

// The squared error over the squared reference. Infinite if either has a NaN, or their infinities differ.
double nmse(std::span<const double> actual, std::span<const double> expected);

// Makes the contents of a leaf.
using Fill = std::function<Values(const Shape&, Random&)>;

Fill generated(std::function<double(int64_t index, Random&)> value);
Fill uniform(double low = -1, double high = 1);
Fill integers(int64_t low, int64_t high);  // both ends are included
Fill distinct_indices(int64_t limit);      // from 0 to limit - 1, none twice in a row of the tensor
Fill repeating(Values pattern);
Fill constant(double value);

}  // namespace sickle::test
