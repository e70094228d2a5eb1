#include "ggml/lower.hpp"

#include <algorithm>
#include <format>
#include <stdexcept>

#include "device/text.hpp"
#include "ggml/tensors.hpp"

namespace sickle::plugin {
namespace {

static_assert(Node::max_inputs == GGML_MAX_SRC && sizeof(Node::raw_parameters) == GGML_MAX_OP_PARAMS);

// The core's op for a member of one of ggml's enumerations.
template <class Kind, int count, const char* (*name)(Kind)>
std::optional<Op> op_named_like(int32_t kind) {
  static const auto ops = [] {
    std::array<std::optional<Op>, count> ops;
    for (int i = 0; i < count; ++i) {
      const auto* match = std::ranges::find(op_names, lower_case(name(static_cast<Kind>(i))));
      if (match != op_names.end()) ops[i] = static_cast<Op>(match - op_names.begin());
    }
    return ops;
  }();
  return kind >= 0 && kind < count ? ops[kind] : std::nullopt;
}

std::optional<Op> op_of(const ggml_tensor& node) {
  switch (node.op) {
    case GGML_OP_UNARY: return op_named_like<ggml_unary_op, GGML_UNARY_OP_COUNT, ggml_unary_op_name>(node.op_params[0]);
    case GGML_OP_GLU: return op_named_like<ggml_glu_op, GGML_GLU_OP_COUNT, ggml_glu_op_name>(node.op_params[0]);
    default: return op_named_like<ggml_op, GGML_OP_COUNT, ggml_op_name>(node.op);
  }
}

Tensor lower_tensor(const ggml_tensor& tensor) {
  const ggml_type_traits& traits = *ggml_get_type_traits(tensor.type);
  Tensor lowered{
      .data = tensor.data ? bytes_of(&tensor) : reinterpret_cast<std::byte*>(tensor.view_offs),
      .block_size = static_cast<int32_t>(traits.blck_size),
      .block_bytes = static_cast<int32_t>(traits.type_size),
      .type = static_cast<Type>(tensor.type),
  };
  std::ranges::copy(tensor.ne, lowered.shape.begin());
  std::ranges::copy(tensor.nb, lowered.strides.begin());
  return lowered;
}

// The recurrent ops gained a count of snapshots, which is never zero, as their first parameter.
bool modernize(Node& node) {
  if ((node.op != Op::ssm_scan && node.op != Op::gated_delta_net) || node.raw_parameters[0] != 0) return true;
  node.raw_parameters[0] = 1;
  if (node.op == Op::ssm_scan) return true;

  // The state was [size * size * heads, snapshots, sequences], and several snapshots came in the opposite order.
  Tensor& state = node.inputs[5].value();
  if (state.shape[1] != 1) return false;
  const int64_t size = node.input(2).shape[0];
  const int64_t element = state.strides[0];
  state.shape = {size, size, node.input(2).shape[1], state.shape[2]};
  state.strides = {element, element * size, element * size * size, state.strides[2]};
  return true;
}

bool has_work(const ggml_tensor& node) { return computes(node) && is_selected(node) && !ggml_is_empty(&node); }

}  // namespace

bool lower_node(const ggml_tensor& tensor, Node& node) {
  const std::optional<Op> op = op_of(tensor);
  if (!op) return false;
  node.op = *op;
  node.output = lower_tensor(tensor);
  for (int slot = 0; slot < Node::max_inputs; ++slot)
    if (tensor.src[slot]) node.inputs[slot] = lower_tensor(*tensor.src[slot]);
  std::ranges::copy(tensor.op_params, node.raw_parameters.begin());
  if (tensor.op == GGML_OP_UNARY || tensor.op == GGML_OP_GLU) node.raw_parameters[0] = 0;
  return modernize(node);
}

Graph lower_graph(ggml_cgraph& graph, const Flow& flow) {
  const auto nodes = nodes_of(graph);
  Graph lowered;
  lowered.reserve(std::ranges::count_if(nodes, [](const ggml_tensor* node) { return has_work(*node); }));
  std::vector<int> lowered_at(nodes.size(), GraphNode::outside);
  for (int position = 0; position < std::ssize(nodes); ++position) {
    const ggml_tensor& tensor = *nodes[position];
    if (!has_work(tensor)) continue;
    lowered_at[position] = static_cast<int>(lowered.size());
    GraphNode& node = lowered.emplace_back();
    if (!lower_node(tensor, node))
      throw std::runtime_error(std::format("this {} is not supported", lower_case(ggml_op_desc(&tensor))));
    node.escapes = flow.escapes()[position];
    for (int slot = 0; slot < Node::max_inputs; ++slot)
      if (const int producer = flow.producer(position, slot); producer != Flow::outside)
        node.producers[slot] = lowered_at[producer];
  }
  return lowered;
}

}  // namespace sickle::plugin
