// The two ends of a mixture-of-experts layer.
#include <cmath>

#include "graph/fusion.hpp"
#include "kernels/routing.hpp"

namespace sickle {
namespace {

using TwoFloats = std::array<float, 2>;

// One expert's plane of a [width, used, tokens] tensor.
Tensor plane_of(Tensor tensor, int64_t expert) {
  tensor.data += expert * tensor.strides[1];
  tensor.shape = {tensor.shape[0], tensor.shape[2], 1, 1};
  tensor.strides[1] = tensor.strides[2];
  return tensor;
}

bool is_same_matrix(const Tensor& a, const Tensor& b) {
  return a.data == b.data && a.type == b.type && a.shape == b.shape && a.strides[0] == b.strides[0] &&
         (a.shape[1] == 1 || a.strides[1] == b.strides[1]);
}

}  // namespace

// SOFT_MAX, ARGSORT, GET_ROWS of the first few, [SUM_ROWS, [CLAMP], DIV], [SCALE].
bool fuse_routing(Plan& plan, Window& window) {
  const GraphNode* softmax = window.take(Op::soft_max);
  if (!softmax || softmax->inputs[1] || softmax->inputs[2] || softmax->parameters<TwoFloats>() != TwoFloats{1, 0})
    return false;
  const auto [experts, tokens, planes, batches] = softmax->output.shape;
  constexpr int32_t descending = 1;
  const GraphNode* sort = window.take(Op::argsort, *softmax);
  if (!sort || sort->parameters<int32_t>() != descending || sort->output.shape != Extents{experts, tokens, 1, 1})
    return false;
  const GraphNode* last = window.take(Op::get_rows, *softmax);
  if (!last || last->input(0).shape != Extents{1, experts, tokens, 1} || !window.views(*last, 1, *sort)) return false;

  Routing routing{.logits = window.read_safely(*softmax, 0), .ids = last->input(1), .weights = window.write(*sort)};
  Tensor first_few = sort->output;
  first_few.shape[0] = routing.ids.shape[0];
  if (!is_same_matrix(routing.ids, first_few) || !window.is_read_only_as(*sort, routing.ids)) return false;
  if (const GraphNode* sum = window.take(Op::sum_rows, *last)) {
    const GraphNode* clamp = window.take(Op::clamp, *sum);
    const GraphNode* divide = window.take(Op::div, *last);
    if (!divide || !window.flows(*divide, 1, clamp ? *clamp : *sum)) return false;
    if (sum->input(0).shape != first_few.shape || divide->output.shape != first_few.shape ||
        divide->input(1).shape != sum->output.shape)
      return false;
    if (clamp && clamp->parameters<TwoFloats>()[1] != INFINITY) return false;
    routing.normalize = true;
    routing.min_sum = clamp ? clamp->parameters<float>() : 0;
    last = divide;
  }
  if (const GraphNode* scale = window.take(Op::scale, *last)) {
    if (scale->parameters<TwoFloats>()[1] != 0) return false;
    routing.scale = scale->parameters<float>();
    last = scale;
  }
  routing.weights = window.write(*last);
  if (!routing.weights.is_dense()) return false;
  routing.weights.shape = first_few.shape;
  routing.weights.strides[1] = routing.weights.row_bytes();
  return window.is_covered() && plan_routing(plan, routing);
}

// MUL by the weights, an ADD for each expert after the first, [ADD of the residual].
bool fuse_expert_sum(Plan& plan, Window& window) {
  const GraphNode* weighted = window.take(Op::mul);
  if (!weighted) return false;
  const auto [width, used, tokens, batches] = weighted->output.shape;
  if (used < 2 || batches != 1 || weighted->input(1).shape != Extents{1, used, tokens, 1}) return false;
  const auto adds_expert = [&](const GraphNode* add, int slot, int64_t expert) {
    return add && window.views(*add, slot, *weighted) &&
           is_same_matrix(add->input(slot), plane_of(weighted->output, expert));
  };
  const GraphNode* last = window.take(Op::add);
  if (!adds_expert(last, 0, 0) || !adds_expert(last, 1, 1)) return false;
  for (int64_t expert = 2; expert < used; ++expert) {
    last = window.take(Op::add, *last);
    if (!adds_expert(last, 1, expert)) return false;
  }

  ExpertSum sum{.outputs = window.read_safely(*weighted, 0), .weights = window.read_safely(*weighted, 1)};
  if (const GraphNode* add = window.take(Op::add, *last)) {
    sum.residual = window.read_safely(*add, 1);
    if (sum.residual->shape != last->output.shape) return false;
    last = add;
  }
  sum.result = window.write(*last);
  return window.is_covered() && plan_expert_sum(plan, sum);
}

}  // namespace sickle
