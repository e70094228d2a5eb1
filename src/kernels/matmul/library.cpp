#include "kernels/matmul/library.hpp"

#include "device/gemm.hpp"
#include "formats/any_type.hpp"
#include "kernels/indexing.hpp"
#include "kernels/launch.hpp"

namespace sickle {
namespace {

// Below these, writing the weights out costs more than a library is likely to gain.
constexpr int64_t min_columns = 64, min_side = 256;
constexpr int run_length = 8;

// As on the matrix units, quantized weights become bf16. F16 would lose bits there, and activations overflow it.
Type operand_type(Type weights) { return weights == Type::f32 || weights == Type::f16 ? Type::f32 : Type::bf16; }

// A matrix, given to the library some rows at a time.
class Pieces {
 public:
  Pieces(Plan& plan, const Tensor& matrix, Type type)
      : matrix_(matrix), type_(type), value_bytes_(type == Type::f32 ? 4 : 2), rows_(matrix.shape[1]) {
    if (matrix.type == type && has_vector_runs(matrix, run_length) && matrix.strides[1] >= matrix.row_bytes()) return;
    const int64_t row_bytes = matrix.shape[0] * value_bytes_;
    rows_ = std::min(rows_, Plan::scratch_budget / 2 / row_bytes);
    converted_ = plan.scratch<std::byte>(rows_ * row_bytes);
  }

  [[nodiscard]] int64_t rows_at_once() const { return rows_; }

  // Valid until the next call.
  GemmProblem::Rows from(Plan& plan, int64_t first) {
    const int64_t count = std::min(rows_, matrix_.shape[1] - first);
    if (!converted_) return {matrix_.row(first), count, matrix_.strides[1] / value_bytes_};
    if (std::exchange(held_, first) != first) plan_conversion(plan, first, count);
    return {converted_, count, matrix_.shape[0]};
  }

 private:
  void plan_conversion(Plan& plan, int64_t first, int64_t count) const {
    const int64_t runs = matrix_.shape[0] / run_length;
    for_each(plan, "convert for library", count * runs,
             [first, per_row = Divisor(runs), matrix = matrix_, type = type_, to = converted_,
              run_bytes = run_length * value_bytes_, codebooks = plan.codebooks()](int64_t i) SICKLE_INLINE_LAMBDA {
               const auto [row, run] = per_row.divide(i);
               const std::byte* from = matrix.row(first + row);
               const int64_t at = run * run_length;
               store_run(to + i * run_bytes, type,
                         is_float(matrix.type) ? load_strided_run<run_length>(from + at * matrix.strides[0],
                                                                              matrix.type, matrix.strides[0])
                                               : decode_run<run_length>(from, matrix.type, at, *codebooks));
             });
  }

  Tensor matrix_;
  Type type_;
  int value_bytes_;
  int64_t rows_, held_ = -1;
  std::byte* converted_ = nullptr;  // null if the library can read the matrix as it is
};

}  // namespace

bool prefers_library(const Product& product, const DeviceCaps& caps) {
  const Tensor& input = product.input;
  const Tensor& weights = product.projections.front().weights;
  if (!is_float(weights.type) && !QuantizedFormats::contains(weights.type)) return false;
  // A float32 GEMM leaves matrix units idle.
  if (weights.type == Type::f16 && caps.matrix_units != MatrixUnits::none) return false;
  return caps.gemm && !product.expert_ids && input.rows() == input.shape[1] && input.shape[1] >= min_columns &&
         std::min(weights.shape[0], weights.shape[1]) >= min_side && weights.shape[0] % run_length == 0;
}

bool plan_library_product(Plan& plan, const Product& product) {
  const Projection& projection = product.projections.front();
  if (product.projections.size() > 1 || product.norm || projection.up || projection.addend || product.ends_in_heads() ||
      product.has_frills())
    return false;
  const Tensor& output = projection.output;
  const Type type = operand_type(projection.weights.type);
  Pieces weights(plan, projection.weights, type), input(plan, product.input, type);
  for (int64_t row = 0; row < output.shape[0]; row += weights.rows_at_once()) {
    for (int64_t column = 0; column < output.shape[1]; column += input.rows_at_once()) {
      const GemmProblem problem{.is_bfloat = type == Type::bf16,
                                .depth = product.input.shape[0],
                                .weights = weights.from(plan, row),
                                .input = input.from(plan, column),
                                .output = &output.at<float>(row, column),
                                .output_pitch = output.shape[0]};
      // A library may allocate or wait, which a recording cannot hold.
      plan.add(
          {.kernel = "library product",
           .enqueue = [problem, gemm = plan.caps().gemm](Queue& queue, uint64_t*) { gemm->enqueue(queue, problem); },
           .can_be_recorded = false});
    }
  }
  return true;
}

}  // namespace sickle
