#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "graph/graph.hpp"
#include "kernels/plan.hpp"

namespace sickle {

// Consecutive nodes that were planned together, and their launches.
struct Step {
  std::span<const GraphNode> nodes;
  size_t first_launch, launches;
};

// Plans a whole graph, fusing what it can. Throws if a node is refused.
std::vector<Step> plan_steps(Plan& plan, const Graph& graph, const std::function<void()>& after_each);

// Such as "rms_norm mul mul_mat[q4_k 4096x1024] -> 1024x512".
std::string describe(std::span<const GraphNode> nodes);

// For a node that plan_node refuses.
std::string explain_refusal(const Node& node);

}  // namespace sickle
