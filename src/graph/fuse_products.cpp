// [norm] -> one to three products of the same input -> [GLU of two, ADD to one, or heads]; and norms on their own.
#include "graph/fusion.hpp"
#include "kernels/norm.hpp"

namespace sickle {
namespace {

// No product kernel ends in heads for more.
constexpr int64_t max_head_tokens = 8;

// The ADD or MUL that has the source's result as one operand, and the slot of the other.
std::pair<const GraphNode*, int> take_binary(Window& window, Op op, const GraphNode& source) {
  const GraphNode* node = window.peek();
  if (!node || node->op != op || node->output.shape != source.output.shape) return {};
  for (int slot = 0; slot < 2; ++slot)
    if (window.flows(*node, slot, source) && node->input(slot).shape == source.output.shape)
      return {window.take(), 1 - slot};
  return {};
}

bool take_gate(Window& window, Product& product, std::span<const GraphNode* const> members) {
  const GraphNode* glu = window.peek();
  if (!glu || members.size() != 2 || !glu->inputs[1] || glu->output.shape != members[0]->output.shape) return false;
  const int gate = window.flows(*glu, 0, *members[0]) ? 0 : 1;
  if (!window.flows(*glu, 0, *members[gate]) || !window.flows(*glu, 1, *members[1 - gate])) return false;
  product.gate = window.take();
  product.projections = {
      {.weights = members[gate]->input(0), .output = window.write(*glu), .up = members[1 - gate]->input(0)}};
  return true;
}

bool take_addend(Window& window, Product& product, std::span<const GraphNode* const> members) {
  if (members.size() != 1) return false;
  const auto [add, slot] = take_binary(window, Op::add, *members[0]);
  if (!add) return false;
  product.projections = {
      {.weights = members[0]->input(0), .output = window.write(*add), .addend = window.read(*add, slot, add)}};
  return true;
}

// A few tokens' Q, K and V can leave their product rotated, and go straight to the cache.
bool take_heads(Window& window, Product& product, std::span<const GraphNode* const> members) {
  const int64_t tokens = members[0]->output.rows();
  if (tokens > max_head_tokens || tokens != members[0]->output.shape[1] || product.expert_ids) return false;
  const auto chains = take_head_chains(window, members);
  if (!chains || chains->size() != members.size()) return false;
  product.projections.clear();
  for (const GraphNode* member : members) {
    const auto chain =
        std::ranges::find(*chains, member->output.data, [](const HeadChain& one) { return one.input.data; });
    if (chain == chains->end() || chain->norm || chain->hadamard_size || chain->input.shape[2] != tokens ||
        !chain->input.is_dense())
      return false;
    Projection projection{
        .weights = member->input(0), .output = member->output, .addend = chain->bias, .rope = chain->rope};
    if (chain->cache_rows)
      projection.cache_row = {chain->output, *chain->cache_rows};
    else if (chain->output.type == Type::f32 && chain->output.is_dense())
      projection.output.data = chain->output.data;
    else
      return false;
    product.projections.push_back(projection);
  }
  return true;
}

}  // namespace

std::optional<WeightedNorm> take_norm_weight(Window& window, const GraphNode& norm) {
  const auto [weighted, slot] = take_binary(window, Op::mul, norm);
  if (!weighted || norm.output.type != Type::f32) return std::nullopt;
  const Tensor& weight = window.read(*weighted, slot);
  if (weight.type != Type::f32 || !weight.is_dense() || weight.shape != Extents{norm.output.shape[0], 1, 1, 1})
    return std::nullopt;
  return WeightedNorm{&norm, weighted, {norm.parameters<float>(), weight}};
}

bool fuse_products(Plan& plan, Window& window) {
  std::optional<WeightedNorm> norm;
  if (const GraphNode* node = window.take(Op::rms_norm)) {
    norm = take_norm_weight(window, *node);
    if (!norm) return false;
  }
  const GraphNode* first = window.peek();
  std::optional<Product> product = first ? Product::of(*first) : std::nullopt;
  if (!product) return false;

  std::vector<const GraphNode*> members;
  while (members.size() < Product::max_projections && window.take(first->op)) members.push_back(first + members.size());
  for (const GraphNode* member : members) {
    if (!Product::of(*member) || member->inputs[1] != first->inputs[1] || member->inputs[2] != first->inputs[2])
      return false;
    if (norm && !window.flows(*member, 1, *norm->weighted)) return false;
    window.read(*member, 0);
    if (!norm) window.read(*member, 1);
    if (member->inputs[2]) window.read(*member, 2);
  }
  if (norm) {
    const Tensor& input = window.read(*norm->norm, 0);
    if (input.shape == product->input.shape)
      product->input = input;
    else if (input.shape[0] == product->input.shape[0] && input.is_dense() && input.type == product->input.type)
      product->input.data = input.data;
    else
      return false;
    product->norm = norm->value;
  }
  if (window.peek()) {
    if (!take_gate(window, *product, members) && !take_addend(window, *product, members) &&
        !take_heads(window, *product, members))
      return false;
  } else {
    product->projections.clear();
    for (const GraphNode* member : members) product->projections.push_back({member->input(0), window.write(*member)});
  }
  return window.is_covered() && plan_product(plan, *product);
}

bool fuse_norm(Plan& plan, Window& window) {
  const GraphNode* norm = window.take(Op::rms_norm);
  if (!norm) norm = window.take(Op::norm);
  if (!norm) return false;
  const auto [weighted, weight_slot] = take_binary(window, Op::mul, *norm);
  if (!weighted) return false;
  const auto [biased, bias_slot] = take_binary(window, Op::add, *weighted);
  const Tensor& output = window.write(biased ? *biased : *weighted);
  const Tensor* weight = &window.read_safely(*weighted, weight_slot);
  const Tensor* bias = biased ? &window.read_safely(*biased, bias_slot) : nullptr;
  return window.is_covered() && plan_norm(plan, *norm, weight, bias, output);
}

}  // namespace sickle
