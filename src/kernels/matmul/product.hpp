#pragma once

#include <algorithm>
#include <optional>
#include <vector>

#include "kernels/plan.hpp"

namespace sickle {

struct InputNorm {
  float epsilon;
  Tensor weight;  // one dense f32 row
};

// Each token's row of an F16 cache.
struct CacheRow {
  Tensor cache;
  Tensor index;  // i64
};

struct Projection {
  Tensor weights;
  Tensor output;
  std::optional<Tensor> up;      // with a gate: output = gate(weights x input, up x input)
  std::optional<Tensor> addend;  // a bias row, or a residual of the output's shape

  // Only for a few columns, after the addend.
  const Node* rope = nullptr;
  std::optional<CacheRow> cache_row;  // takes the place of the output
};

// One input times up to three matrices, with the work around them that the kernels can absorb.
struct Product {
  static constexpr int max_projections = 3;

  Tensor input;
  std::vector<Projection> projections;
  std::optional<InputNorm> norm;  // RMS
  const Node* gate = nullptr;     // a GLU node
  std::optional<Tensor> expert_ids;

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
