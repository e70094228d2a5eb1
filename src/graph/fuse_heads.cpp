// For each of Q, K and V, in any interleaving: [bias] -> [norm] -> [RoPE] -> [Hadamard] -> [write to the cache].
#include <algorithm>
#include <numeric>
#include <utility>

#include "graph/fusion.hpp"
#include "kernels/heads.hpp"

namespace sickle {
namespace {

enum class Stage : uint8_t { bias, norm, rope, hadamard, cache };

struct Members {
  const GraphNode *first, *last;
  Stage stage;
  std::optional<Extents> heads;  // once a stage has shown them
  HeadChain chain;
};

std::optional<Stage> stage_of(const Node& node) {
  switch (node.op) {
    case Op::add: return Stage::bias;
    case Op::rms_norm: return Stage::norm;
    case Op::rope: return Stage::rope;
    case Op::set_rows: return Stage::cache;
    default: return hadamard_size(node) ? std::optional(Stage::hadamard) : std::nullopt;
  }
}

int data_slot(const Node& node) { return node.op == Op::mul_mat ? 1 : 0; }

// The same elements in the shape of heads, if strides can say so.
std::optional<Tensor> as_heads(Tensor tensor, const Extents& heads) {
  if (tensor.shape == heads) return tensor;
  const bool splits_rows =
      tensor.has_dense_rows() && tensor.shape == Extents{heads[0] * heads[1], heads[2], heads[3], 1};
  if (!splits_rows && !tensor.is_dense()) return std::nullopt;
  const int64_t element = tensor.block_bytes, token = splits_rows ? tensor.strides[1] : element * heads[0] * heads[1];
  tensor.strides = {element, element * heads[0], token, splits_rows ? tensor.strides[2] : token * heads[2]};
  tensor.shape = heads;
  return tensor;
}

bool add_stage(Window& window, Members& members, const GraphNode& node, Stage stage) {
  HeadChain& chain = members.chain;
  const Tensor& data = node.input(data_slot(node));
  members.last = &node;
  members.stage = stage;
  if (data.type != Type::f32) return false;
  if ((stage == Stage::norm || stage == Stage::rope) &&
      std::exchange(members.heads, data.shape).value_or(data.shape) != data.shape)
    return false;
  switch (stage) {
    case Stage::bias: chain.bias = window.read(node, 1); return chain.bias->type == Type::f32 && chain.bias->is_dense();
    case Stage::norm: {
      const std::optional<WeightedNorm> norm = take_norm_weight(window, node);
      if (norm) chain.norm = norm->value, members.last = norm->weighted;
      return norm.has_value();
    }
    case Stage::rope:
      chain.rope = &node;
      window.read(node, 1);
      if (node.inputs[2]) window.read(node, 2);
      return true;
    case Stage::hadamard: chain.hadamard_size = hadamard_size(node); return true;
    case Stage::cache:
      chain.cache_rows = window.read(node, 1);
      return data.rows() == data.shape[1] && data.shape[0] >= 32;
  }
  return false;
}

bool finish(Window& window, Members& members, std::span<const GraphNode* const> sources) {
  HeadChain& chain = members.chain;
  const GraphNode& last = *members.last;
  if (members.stage < Stage::rope) return false;
  const Tensor& data = last.input(data_slot(last));
  // Where no stage knows of heads, rows are cut into pieces that suit a sub-group.
  const bool is_flat = !chain.cache_rows && !chain.bias && members.first->input(data_slot(*members.first)).is_dense();
  const int64_t row = is_flat ? data.elements() : data.shape[0];
  const int64_t piece = std::max<int64_t>(std::gcd(row, data.rows() > 256 ? 256 : 128), chain.hadamard_size);
  const Extents heads = members.heads.value_or(Extents{piece, row / piece, data.elements() / row, 1});
  const int64_t width = heads[0] * heads[1];
  const GraphNode& first = *members.first;
  const auto feeds_chain = [&](const GraphNode* source) { return window.flows(first, data_slot(first), *source); };
  if (sources.empty())
    window.read(first, data_slot(first), &last);
  else if (std::ranges::none_of(sources, feeds_chain))
    return false;
  const std::optional<Tensor> input = as_heads(first.input(data_slot(first)), heads);
  const std::optional<Tensor> output = chain.cache_rows ? window.write(last) : as_heads(window.write(last), heads);
  if (!input || !output || input->elements() != data.elements()) return false;
  chain.input = *input;
  chain.output = *output;
  return (!chain.bias || chain.bias->shape == Extents{width, 1, 1, 1}) &&
         (!chain.bias || members.first->output.shape[0] == width) &&
         (chain.hadamard_size == 0 || heads[0] % chain.hadamard_size == 0) &&
         (!chain.cache_rows || (data.shape[0] == width && heads[3] == 1));
}

}  // namespace

std::optional<std::vector<HeadChain>> take_head_chains(Window& window, std::span<const GraphNode* const> sources) {
  std::vector<Members> all;
  while (const GraphNode* node = window.peek()) {
    const std::optional<Stage> stage = stage_of(*node);
    if (!stage) return std::nullopt;
    auto members =
        std::ranges::find_if(all, [&](const Members& one) { return window.flows(*node, data_slot(*node), *one.last); });
    if (members != all.end() ? members->stage >= *stage : all.size() == HeadChain::max_chains) return std::nullopt;
    if (members == all.end()) members = all.insert(members, {.first = node});
    if (!add_stage(window, *members, *window.take(), *stage)) return std::nullopt;
  }
  std::vector<HeadChain> chains;
  for (Members& members : all) {
    if (!finish(window, members, sources)) return std::nullopt;
    chains.push_back(members.chain);
  }
  return chains;
}

bool fuse_heads(Plan& plan, Window& window) {
  const auto chains = take_head_chains(window);
  if (!chains || (window.taken() == 1 && chains->front().hadamard_size)) return false;  // that has a kernel of its own
  return window.is_covered() && plan_head_chains(plan, *chains);
}

}  // namespace sickle
