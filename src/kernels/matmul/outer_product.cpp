// OUT_PROD, whose sum runs down the columns of both inputs: a matrix product of their transposes.
#include "kernels/matmul/outer_product.hpp"

#include <utility>

#include "kernels/compose.hpp"
#include "kernels/matmul/general.hpp"
#include "kernels/matmul/product.hpp"

namespace sickle {
namespace {

Tensor transposed(Tensor tensor) {
  std::swap(tensor.shape[0], tensor.shape[1]);
  std::swap(tensor.strides[0], tensor.strides[1]);
  return tensor;
}

// Null if it cannot be copied.
std::optional<Tensor> with_dense_rows(Plan& plan, const Tensor& matrix) {
  if (matrix.has_dense_rows()) return matrix;
  const Tensor copy = scratch_tensor(plan, matrix, matrix.shape);
  return plan_op(plan, Op::cont, copy, matrix) ? std::optional(copy) : std::nullopt;
}

// How much of one dimension such a copy takes at a time: even shares of about `bytes`, in whole tiles.
int64_t share_of(const Tensor& matrix, int dimension, int64_t bytes) {
  constexpr int64_t tile = 256;
  const int64_t parts = matrix.has_dense_rows() ? 1 : ceil_div(matrix.elements() * matrix.block_bytes, bytes);
  return round_up(ceil_div(matrix.shape[dimension], parts), tile);
}

// Only a cut through the depth, or between the columns of a single matrix, leaves the output dense as a product needs
// it. Later parts of the depth add to it.
bool plan_on_matrix_units(Plan& plan, const Tensor& weights, const Tensor& input, const Tensor& output,
                          const std::optional<Tensor>& addend) {
  if (addend && addend->shape != output.shape) return false;
  if (!are_f32(weights, input, output) || !pays_to_round(weights, output, plan.caps())) return false;
  const int64_t depth_step = share_of(weights, 0, Plan::scratch_budget / 2);
  const auto multiply_part = [&](int64_t first) {
    const std::optional<Tensor> rows = with_dense_rows(plan, part_of(weights, 0, first, depth_step));
    if (!rows) return false;
    const Tensor all_columns = part_of(input, 0, first, depth_step);
    const int64_t column_step = share_of(all_columns, 1, Plan::scratch_budget / 4);
    const auto multiply_columns = [&](int64_t column) {
      const std::optional<Tensor> columns = with_dense_rows(plan, part_of(all_columns, 1, column, column_step));
      Projection projection{*rows, part_of(output, 1, column, column_step)};
      if (first > 0 || addend)
        projection.addend = part_of(first > 0 ? output : addend.value_or(output), 1, column, column_step);
      return columns && plan_product(plan, {*columns, {projection}});
    };
    for (int64_t column = 0; column < output.shape[1]; column += column_step)
      if (!plan.attempt_with_own_scratch([&] { return multiply_columns(column); })) return false;
    return true;
  };
  for (int64_t first = 0; first < weights.shape[0]; first += depth_step)
    if (!plan.attempt_with_own_scratch([&] { return multiply_part(first); })) return false;
  return true;
}

bool plan_outer_product(Plan& plan, const Node& node) {
  const Tensor &weights = node.input(0), input = transposed(node.input(1));
  if (plan.attempt([&] { return plan_large_outer_product(plan, weights, node.input(1), node.output); })) return true;
  const auto multiply = [&](const Tensor& part, int64_t first) {
    return plan_general_product(
        plan, {Op::mul_mat, part_of(node.output, 0, first, part.shape[0]), {transposed(part), input}});
  };
  // The sum would run across blocks, so they are decoded first.
  return weights.block_size == 1 ? multiply(weights, 0) : for_each_decoded_part(plan, weights, 0, multiply);
}

constexpr OpRow rows[] = {{Op::out_prod, 2, 0, plan_outer_product}};

}  // namespace

bool plan_large_outer_product(Plan& plan, const Tensor& first, const Tensor& second, const Tensor& output,
                              const std::optional<Tensor>& addend) {
  return plan_on_matrix_units(plan, transposed(first), transposed(second), output, addend);
}

OpRows outer_product_ops() { return rows; }

}  // namespace sickle
