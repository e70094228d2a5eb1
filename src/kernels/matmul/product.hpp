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

  // The bare product of a mul_mat or mul_mat_id node, unless the node asks for float32 arithmetic throughout.
  static std::optional<Product> of(const Node& node);
};

// The order of the normalized Walsh-Hadamard matrix that a node says it multiplies by, or zero.
int hadamard_size(const Node& node);

// False if only the general kernel can do it.
bool plan_product(Plan& plan, const Product& product);

}  // namespace sickle
