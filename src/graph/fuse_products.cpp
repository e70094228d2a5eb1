// [norm] -> one to three products of the same input -> [GLU of two, endings of each, or heads]; and norms on their own.
#include "graph/fusion.hpp"

#include "kernels/matmul/outer_product.hpp"
#include "kernels/norm.hpp"

namespace sickle {
namespace {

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

// What follows one product: [ADD of a row] -> [ADD] -> [SCALE] -> [activation] -> [copy to F16].
class Ending {
 public:
  explicit Ending(const GraphNode& product) : last_(&product), projection_{product.input(0), product.output} {}

  // The window's next node, if it goes on from here.
  bool take(Window& window, Product& product) {
    const GraphNode& node = *window.peek();
    if (node.op == Op::add) return take_addend(window);
    if (!window.flows(node, 0, *last_) || (node.op != Op::cpy && node.output.type != Type::f32)) return false;
    const auto [scale, offset] = node.parameters<std::array<float, 2>>();
    if (node.op == Op::scale && offset == 0 && stage_ < Stage::scale) {
      stage_ = Stage::scale;
      projection_.scale = scale;
    } else if (is_activation(node.op) && !product.gate && stage_ < Stage::activation) {
      stage_ = Stage::activation;
      projection_.is_activated = true;
      product.gate = &node;
    } else if (node.op == Op::cpy && node.output.type == Type::f16 && stage_ < Stage::copy) {
      stage_ = Stage::copy;
    } else {
      return false;
    }
    last_ = window.take();
    return true;
  }

  std::optional<Projection> finish(Window& window) {
    if (add_) projection_.addend = window.read(*add_, addend_slot_, last_);
    const Tensor& written = window.write(*last_);
    if (!written.is_dense()) return std::nullopt;
    projection_.output = reshaped(written, projection_.output.shape);
    return projection_;
  }

 private:
  enum class Stage : uint8_t { product, first_sum, second_sum, scale, activation, copy };

  static bool is_activation(Op op) {
    return op == Op::gelu || op == Op::gelu_quick || op == Op::gelu_erf || op == Op::silu || op == Op::relu;
  }

  bool take_addend(Window& window) {
    if (stage_ >= Stage::second_sum || (add_ && add_->input(addend_slot_).rows() != 1)) return false;
    const auto [add, slot] = take_binary(window, Op::add, *last_);
    if (!add) return false;
    if (add_) projection_.bias = window.read(*add_, addend_slot_);
    stage_ = add_ ? Stage::second_sum : Stage::first_sum;
    last_ = add_ = add;
    addend_slot_ = slot;
    return true;
  }

  const GraphNode* last_;
  Projection projection_;
  Stage stage_ = Stage::product;
  const GraphNode* add_ = nullptr;
  int addend_slot_ = 0;
};

// In any interleaving.
bool take_endings(Window& window, Product& product, std::span<const GraphNode* const> members) {
  std::vector<Ending> endings;
  endings.reserve(members.size());
  for (const GraphNode* member : members) endings.emplace_back(*member);
  while (window.peek())
    if (std::ranges::none_of(endings, [&](Ending& ending) { return ending.take(window, product); })) return false;

  product.projections.clear();
  for (Ending& ending : endings) {
    const std::optional<Projection> projection = ending.finish(window);
    if (!projection) return false;
    product.projections.push_back(*projection);
  }
  return true;
}

// A few tokens' Q, K and V can leave their product rotated, and go straight to the cache.
bool take_heads(Window& window, Product& product, std::span<const GraphNode* const> members) {
  const int64_t tokens = members[0]->output.rows();
  if (!window.peek() || tokens > Product::few_columns || tokens != members[0]->output.shape[1] || product.expert_ids)
    return false;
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

// A NORM with both its weight and its bias.
std::optional<WeightedNorm> take_layer_norm(Window& window, const GraphNode& node) {
  std::optional<WeightedNorm> norm = take_norm_weight(window, node);
  if (!norm) return std::nullopt;
  const auto [biased, slot] = take_binary(window, Op::add, *norm->weighted);
  if (!biased) return std::nullopt;
  const Tensor& bias = window.read(*biased, slot);
  if (bias.type != Type::f32 || !bias.is_dense() || bias.shape != norm->value.weight.shape) return std::nullopt;
  norm->weighted = biased;
  norm->value.bias = bias;
  return norm;
}

template <class TakeRest>
bool fuse_products_with(Plan& plan, Window& window, const TakeRest& take_rest) {
  std::optional<WeightedNorm> norm;
  if (const GraphNode* node = window.take(Op::rms_norm)) {
    norm = take_norm_weight(window, *node);
    if (!norm) return false;
  } else if (const GraphNode* node = window.take(Op::norm)) {
    norm = take_layer_norm(window, *node);
    if (!norm) return false;
  }
  const GraphNode* first = window.peek();
  if (!first || !Product::accepts(*first)) return false;
  Product product = Product::of(*first);

  std::vector<const GraphNode*> members;
  while (members.size() < Product::max_projections && window.take(first->op)) members.push_back(first + members.size());
  for (const GraphNode* member : members) {
    if (!Product::accepts(*member) || member->inputs[1] != first->inputs[1] || member->inputs[2] != first->inputs[2])
      return false;
    if (norm && !window.flows(*member, 1, *norm->weighted)) return false;
    product.keeps_float32 |= Product::asks_for_float32(*member);
    window.read(*member, 0);
    if (!norm) window.read(*member, 1);
    if (member->inputs[2]) window.read(*member, 2);
  }
  if (norm) {
    const Tensor& input = window.read(*norm->norm, 0);
    if (input.shape == product.input.shape)
      product.input = input;
    else if (input.shape[0] == product.input.shape[0] && input.is_dense() && input.type == product.input.type)
      product.input.data = input.data;
    else
      return false;
    product.norm = norm->value;
  }
  return take_rest(window, product, members) && window.is_covered() && plan_product(plan, product);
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

bool fuse_products_and_heads(Plan& plan, Window& window) {
  return (window.has(Op::rope) || window.has(Op::set_rows)) && fuse_products_with(plan, window, take_heads);
}

bool fuse_products(Plan& plan, Window& window) {
  return fuse_products_with(plan, window, [](auto&... all) { return take_gate(all...) || take_endings(all...); });
}

// Training adds each outer product to the gradient so far.
bool fuse_gradient_sum(Plan& plan, Window& window) {
  const GraphNode* product = window.take(Op::out_prod);
  if (!product) return false;
  const auto [sum, slot] = take_binary(window, Op::add, *product);
  if (!sum) return false;
  const Tensor &first = window.read(*product, 0), &second = window.read(*product, 1);
  const Tensor &addend = window.read(*sum, slot, sum), &output = window.write(*sum);
  return window.is_covered() && plan_large_outer_product(plan, first, second, output, addend);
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
