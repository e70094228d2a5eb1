// For the rare forms of an op, which are planned as other ops on parts of its tensors and on scratch memory.
#pragma once

#include <algorithm>

#include "kernels/ops.hpp"
#include "kernels/runs.hpp"

namespace sickle {

// For an op without parameters.
template <class... Inputs>
bool plan_op(Plan& plan, Op op, const Tensor& output, const Inputs&... inputs) {
  return plan_node(plan, {.op = op, .output = output, .inputs = {inputs...}});
}

// Up to `count` indices of one dimension. Rows are cut between blocks.
inline Tensor part_of(Tensor tensor, int dimension, int64_t first, int64_t count) {
  tensor.data += first / (dimension == 0 ? tensor.block_size : 1) * tensor.strides[dimension];
  tensor.shape[dimension] = std::min(count, tensor.shape[dimension] - first);
  return tensor;
}

// A dense tensor with the type of `like`.
inline Tensor scratch_tensor(Plan& plan, const Tensor& like, const Extents& shape) {
  Tensor tensor = reshaped(like, shape);
  tensor.data = plan.scratch<std::byte>(tensor.span_bytes());
  return tensor;
}

// Decodes a tensor of any format to float32, in parts along one dimension that fit the scratch budget, and calls
// use(floats, first index) for each until it gives false.
template <class Use>
bool for_each_decoded_part(Plan& plan, const Tensor& tensor, int dimension, const Use& use) {
  const int64_t extent = tensor.shape[dimension], unit = dimension == 0 ? tensor.block_size : 1;
  const int64_t unit_bytes = std::max<int64_t>(tensor.elements() / extent * unit * sizeof(float), 1);
  const int64_t step = std::max<int64_t>(Plan::scratch_budget / unit_bytes, 1) * unit;
  Tensor floats = scratch_tensor(plan, {.block_bytes = sizeof(float)}, part_of(tensor, dimension, 0, step).shape);
  for (int64_t first = 0; first < extent; first += step) {
    const Tensor part = part_of(tensor, dimension, first, step);
    floats = reshaped(floats, part.shape);
    if (!plan_op(plan, Op::cont, floats, part) || !use(floats, first)) return false;
  }
  return true;
}

}  // namespace sickle
