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

// For each node, the last one that reads its output.
inline std::vector<int> last_readers_of(const Graph& graph) {
  std::vector<int> last_readers(graph.size(), GraphNode::outside);
  for (size_t reader = 0; reader < graph.size(); ++reader)
    for (const int producer : graph[reader].producers)
      if (producer != GraphNode::outside) last_readers[producer] = static_cast<int>(reader);
  return last_readers;
}

}  // namespace sickle
