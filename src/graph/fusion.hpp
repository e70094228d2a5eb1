#pragma once

#include <optional>

#include "graph/window.hpp"
#include "kernels/heads.hpp"
#include "kernels/matmul/product.hpp"
#include "kernels/plan.hpp"

namespace sickle {

// Each fusion plans a whole window as one step, or gives false.
bool fuse_products_and_heads(Plan& plan, Window& window);
bool fuse_products(Plan& plan, Window& window);
bool fuse_gradient_sum(Plan& plan, Window& window);
bool fuse_heads(Plan& plan, Window& window);
bool fuse_norm(Plan& plan, Window& window);
bool fuse_routing(Plan& plan, Window& window);
bool fuse_expert_sum(Plan& plan, Window& window);

// A norm and the MUL by its row of weights, which both products and heads can absorb. `weighted` is its last node.
struct WeightedNorm {
  const GraphNode *norm, *weighted;
  InputNorm value;
};

// Takes the rest of the window as chains. If there are `sources`, each chain starts from one of them.
std::optional<std::vector<HeadChain>> take_head_chains(Window& window, std::span<const GraphNode* const> sources = {});

// Takes the MUL that follows `norm`.
std::optional<WeightedNorm> take_norm_weight(Window& window, const GraphNode& norm);

}  // namespace sickle
