// Float tensors of any type and layout, read and written in runs: four neighbours in one access where the
// layout allows it, and single values elsewhere.
#pragma once

#include <string_view>
#include <type_traits>

#include "formats/floats.hpp"
#include "kernels/indexing.hpp"
#include "kernels/launch.hpp"

namespace sickle {

constexpr int long_run = 4;

template <int n>
using Run = Pack<float, n>;

template <int n>
using RunLength = std::integral_constant<int, n>;

// Calls use(RunLength), on the host or in a kernel.
template <class Use>
SICKLE_INLINE void with_run_length(bool long_runs, const Use& use) {
  if (long_runs)
    use(RunLength<long_run>{});
  else
    use(RunLength<1>{});
}

// Applies a function to the values that have the same place in each run.
template <int n, class Function, class... Runs>
SICKLE_INLINE Run<n> zip(const Function& function, const Runs&... runs) {
  Run<n> result;
#pragma unroll
  for (int i = 0; i < n; ++i) result[i] = function(runs[i]...);
  return result;
}

// The values from some place to the end of its row.
struct FloatRow {
  std::byte* data;
  int64_t stride;  // zero repeats one value
  Type type;

  template <int n>
  [[nodiscard]] SICKLE_INLINE Run<n> read(int64_t i = 0) const {
    const std::byte* from = data + i * stride;
    if (n == 1 || stride == 0) return zip<n>([value = load_float(from, type)] { return value; });
    if (type == Type::f32) return load<Run<n>>(from);
    const auto stored = load<Pack<uint16_t, n>>(from);
    return type == Type::f16 ? zip<n>([](uint16_t bits) { return F16::widen(bits); }, stored)
                             : zip<n>([](uint16_t bits) { return BF16::widen(bits); }, stored);
  }

  // For a tensor that may be absent.
  template <int n>
  [[nodiscard]] SICKLE_INLINE Run<n> read_or(int64_t i, float otherwise) const {
    return data ? read<n>(i) : zip<n>([=] { return otherwise; });
  }

  template <int n>
  SICKLE_INLINE void write(int64_t i, const Run<n>& values) const {
    std::byte* to = data + i * stride;
    if (type == Type::f32) return store(to, values);
    Pack<uint16_t, n> stored;
#pragma unroll
    for (int j = 0; j < n; ++j) stored[j] = type == Type::f16 ? F16::narrow(values[j]) : BF16::narrow(values[j]);
    store(to, stored);
  }

  [[nodiscard]] SICKLE_INLINE float operator[](int64_t i) const { return read<1>(i)[0]; }
};

// A float tensor, repeated to fill a shape as ggml's broadcasting does.
class FloatView {
 public:
  FloatView() = default;  // absent

  explicit FloatView(const Tensor& tensor) : FloatView(tensor, tensor.shape) {}

  FloatView(const Tensor* tensor, const Extents& shape) : FloatView(tensor ? FloatView(*tensor, shape) : FloatView()) {}

  FloatView(const Tensor& tensor, const Extents& shape) : data_(tensor.data), type_(tensor.type) {
    for (size_t d = 0; d < shape.size(); ++d) {
      strides_[d] = tensor.shape[d] == 1 ? 0 : tensor.strides[d];
      periods_[d] = Divisor(tensor.shape[d]);
      wraps_ |= tensor.shape[d] != 1 && tensor.shape[d] < shape[d];
    }
    const bool packed = tensor.has_dense_rows() && tensor.shape[0] % long_run == 0 &&
                        tensor.rows_aligned_to(long_run * tensor.block_bytes);
    has_long_runs_ = shape[0] % long_run == 0 && (packed || tensor.shape[0] == 1);
  }

  [[nodiscard]] bool has_long_runs() const { return has_long_runs_; }

  // The row does not wrap around.
  [[nodiscard]] SICKLE_INLINE FloatRow from(Coordinates at) const {
    if (wraps_) at = {at.i0 % periods_[0], at.i1 % periods_[1], at.i2 % periods_[2], at.i3 % periods_[3]};
    return {data_ + at.i0 * strides_[0] + at.i1 * strides_[1] + at.i2 * strides_[2] + at.i3 * strides_[3], strides_[0],
            type_};
  }

 private:
  std::byte* data_ = nullptr;
  Extents strides_{};
  std::array<Divisor, 4> periods_{Divisor(), Divisor(), Divisor(), Divisor()};
  Type type_ = Type::f32;
  bool wraps_ = false;
  bool has_long_runs_ = true;
};

template <class... Views>
bool have_long_runs(const Views&... views) {
  return (views.has_long_runs() && ...);
}

template <class... Tensors>
bool are_float(const Tensors&... tensors) {
  return (is_float(tensors.type) && ...);
}

template <class... Tensors>
bool are_f32(const Tensors&... tensors) {
  return ((tensors.type == Type::f32) && ...);
}

// Whether a work-item that reads `input` and then writes `output` at the same place disturbs no other.
inline bool can_overwrite(const Tensor& output, const Tensor& input) {
  return !output.overlaps(input) || output == input;
}

// Fills `output` with the runs that compute(RunLength, Coordinates) gives. `long_runs` is whether the inputs have them.
template <class Compute>
void generate_runs(Plan& plan, std::string_view name, const Tensor& output, bool long_runs, const Compute& compute) {
  const FloatView to(output);
  long_runs = long_runs && to.has_long_runs();
  const int length = long_runs ? long_run : 1;
  const Indexer indexer({output.shape[0] / length, output.shape[1], output.shape[2], output.shape[3]});
  for_each(plan, name, output.elements() / length, [=](int64_t index) SICKLE_INLINE_LAMBDA {
    Coordinates at = indexer.element(index);
    with_run_length(long_runs, [&](auto n) SICKLE_INLINE_LAMBDA {
      at.i0 *= n;
      to.from(at).template write<n>(0, compute(n, at));
    });
  });
}

// Fills `output` with compute(Coordinates), a value at a time.
template <class Compute>
void generate(Plan& plan, std::string_view name, const Tensor& output, const Compute& compute) {
  const Indexer indexer(output.shape);
  for_each(plan, name, output.elements(), [=](int64_t index) SICKLE_INLINE_LAMBDA {
    const Coordinates at = indexer.element(index);
    store_float(address(output, at), output.type, compute(at));
  });
}

// output = function(inputs...), value by value, with the inputs broadcast. False unless all are float tensors.
template <class Function, class... Inputs>
bool map_values(Plan& plan, std::string_view name, const Function& function, Tensor output, Inputs... inputs) {
  if (!are_float(output, inputs...)) return false;
  if (output.is_dense() && ((inputs.is_dense() && inputs.shape == output.shape) && ...)) {
    // As one row, tensors with rows of odd width have long runs too.
    output = reshaped(output, {output.elements(), 1, 1, 1});
    ((inputs = reshaped(inputs, output.shape)), ...);
  }
  [&](const auto... views) {
    generate_runs(plan, name, output, have_long_runs(views...),
                  [=](auto n, [[maybe_unused]] const Coordinates& at)
                      SICKLE_INLINE_LAMBDA { return zip<n>(function, views.from(at).template read<n>()...); });
  }(FloatView(inputs, output.shape)...);
  return true;
}

}  // namespace sickle
