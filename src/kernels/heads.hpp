// What happens to each head between the Q, K and V products and attention, in one launch.
#pragma once

#include <optional>
#include <span>

#include "kernels/matmul/product.hpp"
#include "kernels/plan.hpp"

namespace sickle {

// The stages are optional, and come in this order.
struct HeadChain {
  static constexpr int max_chains = 3;

  Tensor input;                // [head size, heads, tokens, batches]
  std::optional<Tensor> bias;  // dense f32, for every head
  std::optional<InputNorm> norm;
  const Node* rope = nullptr;
  int hadamard_size = 0;
  Tensor output;                     // shaped as the input, or a cache with a row for all heads of a token
  std::optional<Tensor> cache_rows;  // for each token
};

bool plan_head_chains(Plan& plan, std::span<const HeadChain> chains);

}  // namespace sickle
