#include "graph/steps.hpp"

#include <algorithm>
#include <format>
#include <stdexcept>

#include "graph/fusion.hpp"
#include "kernels/ops.hpp"

namespace sickle {
namespace {

struct Fusion {
  int min_nodes, max_nodes;
  bool (*plan)(Plan&, Window&);
};

// In order of preference.
constexpr Fusion fusions[] = {
    {1, 16, fuse_heads},  {2, 12, fuse_products_and_heads}, {2, 13, fuse_products},    {2, 3, fuse_norm},
    {3, 7, fuse_routing}, {2, 17, fuse_expert_sum},         {2, 2, fuse_gradient_sum},
};

// How many nodes from `first` on were planned as one step.
int plan_step(Plan& plan, const Graph& graph, std::span<const int> last_readers, int first, int fusable) {
  for (const Fusion& fusion : fusions) {
    for (int size = std::min(fusion.max_nodes, fusable); size >= fusion.min_nodes; --size) {
      Window window(graph, last_readers, first, size);
      if (plan.attempt([&] { return fusion.plan(plan, window); })) return size;
      // A shorter window can fare differently only if it ends within what the fusion looked at.
      size = std::min(size, window.taken() + 1);
    }
  }
  if (!plan_node(plan, graph[first]))
    throw std::runtime_error(std::format("cannot compute {}", describe({&graph[first], 1})));
  return 1;
}

std::string describe_shape(const Tensor& tensor) {
  std::string text = std::to_string(tensor.shape[0]);
  for (size_t d = 1; d < tensor.shape.size(); ++d)
    if (std::any_of(&tensor.shape[d], tensor.shape.end(), [](int64_t extent) { return extent != 1; }))
      text += std::format("x{}", tensor.shape[d]);
  return text;
}

std::string describe_fully(const Tensor& tensor) {
  const auto& [first, second, third, fourth] = tensor.strides;
  return std::format(
      "{} {}{}", name_of(tensor.type), describe_shape(tensor),
      tensor.is_dense() ? "" : std::format(" with strides {}, {}, {}, {}", first, second, third, fourth));
}

}  // namespace

std::vector<Step> plan_steps(Plan& plan, const Graph& graph, const std::function<void()>& after_each) {
  const auto count = static_cast<int>(graph.size());
  const std::vector<int> last_readers = last_readers_of(graph);
  std::vector<Step> steps;
  for (int first = 0, fusable_end = 0; first < count;) {
    // A fusion may take for granted that its nodes have no input or parameter that their rows do not know.
    fusable_end = std::max(fusable_end, first);
    while (fusable_end < count && is_known(graph[fusable_end])) ++fusable_end;
    const size_t first_launch = plan.launches().size();
    const auto nodes =
        std::span(graph).subspan(first, plan_step(plan, graph, last_readers, first, fusable_end - first));
    for (const Node& node : nodes) plan.wrote(node.output);
    steps.push_back({nodes, first_launch, plan.launches().size() - first_launch});
    first += static_cast<int>(nodes.size());
    after_each();
  }
  return steps;
}

std::string explain_refusal(const Node& node) {
  std::string operands;
  for (const std::optional<Tensor>& input : node.inputs)
    if (input) operands += std::format("[{}] ", describe_fully(*input));
  return std::format("refused {} {}-> [{}]: {}", name_of(node.op), operands, describe_fully(node.output),
                     is_known(node) ? "these types, sizes or strides are outside the op's limits"
                                    : "it has an input or a parameter that Sickle does not know");
}

std::string describe(std::span<const GraphNode> nodes) {
  std::string text;
  for (const Node& node : nodes) {
    text += name_of(node.op);
    if (node.op == Op::mul_mat || node.op == Op::mul_mat_id || node.op == Op::flash_attn_ext) {
      const Tensor& operand = node.input(node.op == Op::flash_attn_ext ? 1 : 0);
      text += std::format("[{} {}]", name_of(operand.type), describe_shape(operand));
    }
    text += ' ';
  }
  return std::format("{}-> {}", text, describe_shape(nodes.back().output));
}

}  // namespace sickle
