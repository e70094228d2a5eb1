#pragma once

#include <array>
#include <vector>

#include "kernels/node.hpp"

namespace sickle {

// A node with its place in the flow of values. Views are no nodes: they show in the inputs' strides.
struct GraphNode : Node {
  static constexpr int outside = -1;

  // For each input, the node whose output it is or views.
  std::array<int, max_inputs> producers{outside, outside, outside, outside, outside,
                                        outside, outside, outside, outside, outside};
  // False only if nothing but this graph's nodes, through `producers`, ever reads the output.
  bool escapes = true;
};

// In the order of execution.
using Graph = std::vector<GraphNode>;

}  // namespace sickle
