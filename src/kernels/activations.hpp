// The activation functions that more than one kernel applies.
#pragma once

#include <limits>
#include <numbers>
#include <optional>
#include <sycl/sycl.hpp>

#include "device/fast_math.hpp"
#include "kernels/node.hpp"

namespace sickle {

// x * sigmoid(z)
SICKLE_INLINE float times_sigmoid(float x, float z) { return fast_divide(x, 1 + fast_exp(-z)); }

// GELU's tanh form is x * sigmoid(linear x + cubic x^3), since 1 + tanh(z) = 2 sigmoid(2 z).
constexpr float gelu_linear = 2 * std::numbers::sqrt2_v<float> * std::numbers::inv_sqrtpi_v<float>;
constexpr float gelu_cubic = 0.044715f * gelu_linear;
constexpr float gelu_quick_linear = 1.702f;

SICKLE_INLINE float relu(float x) { return x > 0 ? x : 0; }
SICKLE_INLINE float sigmoid(float x) { return times_sigmoid(1, x); }
SICKLE_INLINE float silu(float x) { return times_sigmoid(x, x); }
SICKLE_INLINE float gelu(float x) { return times_sigmoid(x, x * (gelu_linear + gelu_cubic * x * x)); }
SICKLE_INLINE float gelu_quick(float x) { return times_sigmoid(x, gelu_quick_linear * x); }
SICKLE_INLINE float gelu_erf(float x) { return x / 2 * (1 + sycl::erf(x * (std::numbers::sqrt2_v<float> / 2))); }
SICKLE_INLINE float softplus(float x) { return x > 20 ? x : sycl::log1p(sycl::exp(x)); }

// Keeps a NaN, which fmin and fmax would hide.
SICKLE_INLINE float clamped(float x, float low, float high) {
  x = x > high ? high : x;
  return x < low ? low : x;
}

// Any gated linear unit, or with `up` at one its activation. All but two are one formula with different constants,
// which keeps the code small.
struct Gate {
  enum class Curve : uint8_t { sigmoid, relu, erf };

  struct Parameters {
    int32_t kind, swapped;
    float alpha, limit;
  };

  Curve curve = Curve::sigmoid;
  float linear = 1, cubic = 0;  // the sigmoid's argument, as a polynomial in the gate
  float limit = std::numeric_limits<float>::infinity();
  float up_offset = 0;

  static std::optional<Gate> of(const Node& node) {
    const auto given = node.parameters<Parameters>();
    switch (node.op) {
      case Op::relu:
      case Op::reglu: return Gate{.curve = Curve::relu};
      case Op::gelu:
      case Op::geglu: return Gate{.linear = gelu_linear, .cubic = gelu_cubic};
      case Op::gelu_erf:
      case Op::geglu_erf: return Gate{.curve = Curve::erf};
      case Op::gelu_quick:
      case Op::geglu_quick: return Gate{.linear = gelu_quick_linear};
      case Op::silu:
      case Op::swiglu: return Gate{};
      case Op::swiglu_clamp: return Gate{.limit = given.limit};
      case Op::swiglu_oai: return Gate{.linear = given.alpha, .limit = given.limit, .up_offset = 1};
      default: return std::nullopt;
    }
  }

  SICKLE_INLINE float operator()(float gate, float up) const {
    if (curve != Curve::sigmoid) [[unlikely]]
      return (curve == Curve::relu ? relu(gate) : gelu_erf(gate)) * up;
    return on_sigmoid(gate, up);
  }

  [[nodiscard]] SICKLE_INLINE float on_sigmoid(float gate, float up) const {
    return activated(gate > limit ? limit : gate) * (clamped(up, -limit, limit) + up_offset);
  }

  [[nodiscard]] SICKLE_INLINE float activated(float x) const { return times_sigmoid(x, x * (linear + cubic * x * x)); }
};

}  // namespace sickle
