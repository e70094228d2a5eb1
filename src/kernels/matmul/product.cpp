#include "kernels/matmul/product.hpp"

#include "formats/formats.hpp"
#include "formats/operands.hpp"
#include "kernels/matmul/general.hpp"
#include "kernels/matmul/hadamard.hpp"
#include "kernels/matmul/library.hpp"
#include "kernels/matmul/operands.hpp"
#include "kernels/ops.hpp"

namespace sickle {
namespace {

struct ProductParameters {
  int32_t precision;  // sums are float32 whatever is asked
  int32_t hint;
  int32_t weight_precision;  // the lowest allowed for each input, as ggml ranks them: a larger number allows less
  int32_t input_precision;
};
constexpr int32_t float32_precision = 10, eight_bit_precision = 30, hadamard_hint = 1;

// Past these the kernels' 32-bit counts would not do.
constexpr int64_t max_extent = 1 << 28, max_depth = 1 << 22, max_experts = 1 << 11;

bool has_streamable_rows(const Tensor& weights) {
  int alignment = 0;
  return WeightFormats::visit(weights.type, [&]<class F>(F) { alignment = span_of<F>(F::block_size).alignment; }) &&
         weights.has_dense_rows() && weights.rows_aligned_to(alignment);
}

bool suits_kernels(const Projection& projection, const Tensor& first_weights) {
  const Tensor &weights = projection.weights, &output = projection.output;
  const std::optional<Tensor>& up = projection.up;
  if (!has_streamable_rows(weights) || (output.type != Type::f32 && output.type != Type::f16) || !output.is_dense())
    return false;
  if (weights.shape[1] > max_extent || output.rows() > max_extent || output.elements() > max_extent * 64) return false;
  if (weights.shape[2] != first_weights.shape[2] || weights.shape[3] != first_weights.shape[3]) return false;
  if (up && !(up->type == weights.type && up->shape == weights.shape && up->strides == weights.strides &&
              has_streamable_rows(*up)))
    return false;
  const auto can_add = [&](const std::optional<Tensor>& term) {
    return !term || (term->type == Type::f32 && term->is_dense() && term->shape[0] == output.shape[0] &&
                     (term->rows() == 1 || term->shape == output.shape));
  };
  return can_add(projection.addend) && can_add(projection.bias);
}

bool stays_float32(const Product& product, const DeviceCaps& caps) {
  return std::ranges::any_of(product.projections, [&](const Projection& one) {
    return one.weights.type == Type::f32 && (product.keeps_float32 || !pays_to_round(one.weights, one.output, caps));
  });
}

// Each column of a mat-vec reads its matrix again, so it is for columns that seldom share one.
bool prefers_vector(const Product& product, const DeviceCaps& caps) {
  const Columns columns = Columns::of(product);
  const int matrices = columns.matrices[0] * columns.matrices[1];
  const Tensor& weights = product.projections.front().weights;
  const bool lacks_tiles = caps.matrix_units == MatrixUnits::none || stays_float32(product, caps);
  if (weights.type == Type::f32 && columns.depth() < 512) return false;
  if (lacks_tiles || (weights.type == Type::f32 && !columns.routed)) return columns.count() <= 8 * matrices;
  if (columns.routed) return columns.shape[1] == 1 || columns.count() <= matrices;
  // Reading a small matrix from the cache a few times takes less than a launch to stage the input.
  constexpr int64_t cached_bytes = 24 << 20;
  int64_t bytes = 0;
  for (const Projection& one : product.projections) bytes += one.weights.span_bytes() * (one.up ? 2 : 1);
  if (matrices == 1 && columns.count() <= Product::few_columns && bytes * columns.count() <= cached_bytes &&
      is_float(weights.type))
    return true;
  return columns.count() == matrices && (matrices == 1 || columns.depth() >= 512);
}

bool prefers_narrow(const Product& product, const DeviceCaps& caps) {
  const int columns = Columns::of(product).count();
  return caps.has_fragments() && !is_float(product.projections.front().weights.type) && columns > 1 &&
         columns <= Product::few_columns;
}

bool plan_product_node(Plan& plan, const Node& node) {
  if (hadamard_size(node) && plan.attempt([&] { return plan_hadamard(plan, node.input(1), node.output); })) return true;
  return (Product::accepts(node) && plan_product(plan, Product::of(node))) || plan_general_product(plan, node);
}

}  // namespace

bool Product::accepts(const Node& node) {
  const auto parameters = node.parameters<ProductParameters>();
  const auto may_round = [](int32_t precision) { return precision == 0 || precision >= eight_bit_precision; };
  return (node.op == Op::mul_mat || node.op == Op::mul_mat_id) && may_round(parameters.weight_precision) &&
         may_round(parameters.input_precision);
}

bool Product::asks_for_float32(const Node& node) {
  return node.parameters<ProductParameters>().precision == float32_precision;
}

Product Product::of(const Node& node) {
  return {.input = node.input(1),
          .projections = {{node.input(0), node.output}},
          .expert_ids = node.inputs[2],
          .keeps_float32 = asks_for_float32(node)};
}

int hadamard_size(const Node& node) {
  if (node.op != Op::mul_mat || node.parameters<ProductParameters>().hint != hadamard_hint) return 0;
  const int64_t size = node.input(0).shape[0];
  return node.input(0).shape == Extents{size, size, 1, 1} && std::has_single_bit(static_cast<uint64_t>(size))
             ? static_cast<int>(size)
             : 0;
}

bool pays_to_round(const Tensor& weights, const Tensor& output, const DeviceCaps& caps) {
  constexpr int64_t min_rows = 512, min_terms = 1 << 25;
  return rounds_float32(caps.matrix_units) && weights.rows() >= min_rows &&
         output.elements() * weights.shape[0] >= min_terms;
}

bool plan_product(Plan& plan, const Product& product) {
  const Tensor& input = product.input;
  const Tensor& weights = product.projections.front().weights;
  if (!is_float(input.type) || input.shape[0] == 0 || input.shape[0] > max_depth) return false;
  if (product.expert_ids && weights.shape[2] > max_experts) return false;
  if (product.gate && !Gate::of(*product.gate)) return false;
  if (product.norm && (input.shape[0] % 4 != 0 || !product.norm->weight.rows_aligned_to(16))) return false;
  if (product.has_layer_norm() && (plan.caps().is_cpu || input.type != Type::f32 || !input.has_dense_rows() ||
                                   !input.rows_aligned_to(16) || !product.norm->bias->rows_aligned_to(16)))
    return false;
  if (!std::ranges::all_of(product.projections, [&](const Projection& one) { return suits_kernels(one, weights); }))
    return false;
  if (prefers_library(product, plan.caps())) return plan_library_product(plan, product);
  if (plan.caps().is_cpu) return !product.ends_in_heads() && plan_cpu_product(plan, product);
  const bool is_vector = prefers_vector(product, plan.caps()), is_narrow = prefers_narrow(product, plan.caps());
  if (is_narrow && plan.attempt([&] { return plan_narrow_product(plan, product); })) return true;
  if (is_vector && plan.attempt([&] { return plan_vector_product(plan, product); })) return true;
  // Those two may lack only the frills, which then do better in launches of their own.
  if (product.has_frills() && (is_vector || is_narrow)) return false;
  if (stays_float32(product, plan.caps())) return false;
  return plan.attempt([&] { return plan_tiled_product(plan, product); });
}

OpRows product_ops() {
  static constexpr OpRow rows[] = {
      {Op::mul_mat, 2, sizeof(ProductParameters), plan_product_node},
      {Op::mul_mat_id, 3, sizeof(ProductParameters), plan_product_node},
  };
  return rows;
}

}  // namespace sickle
