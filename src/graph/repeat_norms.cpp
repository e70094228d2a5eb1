#include "graph/repeat_norms.hpp"

#include <algorithm>

namespace sickle {
namespace {

// With more, the router's product is a kernel that takes no norm.
constexpr int64_t max_tokens = 8;

bool reads(const GraphNode& node, int producer) { return std::ranges::contains(node.producers, producer); }

// Whether `experts` is the first of a second run of readers of a weighted norm, whose inputs are still intact.
bool needs_own_norm(const Graph& graph, int experts) {
  const int weighted = graph[experts].producers[1], norm = weighted - 1;
  if (graph[experts].op != Op::mul_mat_id || norm < 0 || reads(graph[experts - 1], weighted) || experts == weighted + 1)
    return false;
  if (graph[norm].op != Op::rms_norm || graph[weighted].op != Op::mul || graph[weighted].producers[0] != norm ||
      graph[weighted].producers[1] == norm || graph[weighted].escapes ||
      graph[weighted].input(0) != graph[norm].output || graph[norm].output.shape != graph[weighted].output.shape ||
      graph[norm].output.rows() > max_tokens)
    return false;
  return std::none_of(&graph[norm], &graph[experts], [&](const Node& node) {
    return node.output.overlaps(graph[norm].input(0)) || node.output.overlaps(graph[weighted].input(1));
  });
}

}  // namespace

Graph with_norms_repeated(Graph graph) {
  if (!std::ranges::contains(graph, Op::mul_mat_id, &Node::op)) return graph;
  Graph result;
  std::vector<int> places(graph.size());  // of each node's latest copy
  const auto append = [&](int index) -> GraphNode& {
    GraphNode& node = result.emplace_back(graph[index]);
    for (int& producer : node.producers)
      if (producer != GraphNode::outside) producer = places[producer];
    places[index] = static_cast<int>(result.size()) - 1;
    return node;
  };
  for (int index = 0; index < std::ssize(graph); ++index) {
    if (needs_own_norm(graph, index)) {
      // The norm's own memory may have been reused by now, but not the weighted norm's.
      const int weighted = graph[index].producers[1], first_norm = places[weighted - 1];
      GraphNode& norm = append(weighted - 1);
      norm.output = graph[weighted].output;
      norm.escapes = false;
      append(weighted).inputs[0] = graph[weighted].output;
      places[weighted - 1] = first_norm;
    }
    append(index);
  }
  return result;
}

}  // namespace sickle
