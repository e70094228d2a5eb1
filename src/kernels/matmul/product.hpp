#pragma once

#include <algorithm>
#include <optional>
#include <vector>

#include "kernels/plan.hpp"

namespace sickle {

// An RMS norm, or with a bias a layer norm.
struct InputNorm {
  float epsilon;
  Tensor weight;  // one dense f32 row, and so is the bias
  std::optional<Tensor> bias;
};

// Each token's row of an F16 cache.
struct CacheRow {
  Tensor cache;
  Tensor index;  // i64
};

// output = activation((weights x input + addend + bias) * scale), or gate(weights x input, up x input).
struct Projection {
  Tensor weights;
  Tensor output;  // dense: f32, or f16 without a gate
  std::optional<Tensor> up;
  std::optional<Tensor> addend;  // a row, or a residual of the output's shape
  std::optional<Tensor> bias;    // a row, and only beside an addend
  float scale = 1;
  bool is_activated = false;

  // Only for a few columns, after the addend.
  const Node* rope = nullptr;
  std::optional<CacheRow> cache_row;  // takes the place of the output
};

// One input times up to three matrices, with the work around them that the kernels can absorb.
struct Product {
  static constexpr int max_projections = 3;
  static constexpr int few_columns = 8;  // the most that a narrow product takes

  Tensor input;
  std::vector<Projection> projections;
  std::optional<InputNorm> norm;
  const Node* gate = nullptr;  // a GLU node, or the activation
  std::optional<Tensor> expert_ids;
  bool keeps_float32 = false;  // F32 weights may not be rounded

  [[nodiscard]] bool has_layer_norm() const { return norm && norm->bias; }

  // What Llama-style models never need.
  [[nodiscard]] bool has_frills() const {
    return has_layer_norm() || std::ranges::any_of(projections, [](const Projection& one) {
             return one.bias || one.scale != 1 || one.is_activated || one.output.type != Type::f32;
           });
  }

  [[nodiscard]] bool ends_in_heads() const {
    return std::ranges::any_of(projections, [](const Projection& one) { return one.rope || one.cache_row; });
  }

  // A mul_mat or mul_mat_id node, unless it forbids rounding its input.
  static bool accepts(const Node& node);
  static bool asks_for_float32(const Node& node);

  // The bare product of such a node.
  static Product of(const Node& node);
};

// The order of the normalized Walsh-Hadamard matrix that a node says it multiplies by, or zero.
int hadamard_size(const Node& node);

constexpr bool rounds_float32(MatrixUnits units) { return units >= MatrixUnits::warp; }

// Whether a product of F32 weights is large enough for the matrix units, which keep 11 bits of each value, as TF32
// does.
bool pays_to_round(const Tensor& weights, const Tensor& output, const DeviceCaps& caps);

// False if only the general kernel can do it.
bool plan_product(Plan& plan, const Product& product);

}  // namespace sickle
