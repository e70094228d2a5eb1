// A product as its kernels see it.
#pragma once

#include <span>

#include "device/async_copy.hpp"
#include "device/bits.hpp"
#include "device/item.hpp"
#include "kernels/activations.hpp"
#include "kernels/matmul/product.hpp"

namespace sickle {

// Kernels multiply two rows at a time: neighbours, or a gate's row and its `up` row.
struct RowPairs {
  const std::byte* weights;
  int64_t partner_offset, pair_stride;
  int64_t matrix_strides[2];
  std::byte* output;
  const float *addend, *bias;
  float scale;
  int outputs;        // for each column
  int addend_stride;  // from column to column
  int first_group;    // of the work-groups that share these rows
  int groups;
  Type type;
  bool gated, is_activated, writes_halves;

  static RowPairs of(const Projection& projection) {
    const Tensor& weights = projection.weights;
    const auto outputs = static_cast<int>(weights.shape[1]);
    return {.weights = weights.data,
            .partner_offset = projection.up ? projection.up->data - weights.data : weights.strides[1],
            .pair_stride = (projection.up ? 1 : 2) * weights.strides[1],
            .matrix_strides = {weights.strides[2], weights.strides[3]},
            .output = projection.output.data,
            .addend = floats_of(projection.addend),
            .bias = floats_of(projection.bias),
            .scale = projection.scale,
            .outputs = outputs,
            .addend_stride = projection.addend && projection.addend->rows() > 1 ? outputs : 0,
            .type = weights.type,
            .gated = projection.up.has_value(),
            .is_activated = projection.is_activated,
            .writes_halves = projection.output.type == Type::f16};
  }

  [[nodiscard]] SICKLE_INLINE int count() const { return gated ? outputs : (outputs + 1) / 2; }

  SICKLE_INLINE void select_matrix(int64_t i2, int64_t i3) {
    weights += i2 * matrix_strides[0] + i3 * matrix_strides[1];
  }

  [[nodiscard]] SICKLE_INLINE float added_to(int64_t column, int row) const {
    const float first = addend ? addend[column * addend_stride + row] : 0;
    return bias ? first + bias[row] : first;
  }

  // The output for a sum to which that has been added.
  [[nodiscard]] SICKLE_INLINE float finished(float sum, const Gate& gate) const {
    return is_activated ? gate(sum * scale, 1) : sum * scale;
  }

  SICKLE_INLINE void put(int64_t column, int row, float value) const {
    const int64_t at = column * outputs + row;
    if (writes_halves)
      store(output + at * sizeof(uint16_t), float_to_half(value));
    else
      store(output + at * sizeof(float), value);
  }

  // Past the last row it is the last row again, so that no load needs a guard.
  [[nodiscard]] SICKLE_INLINE const std::byte* row(int pair, int side) const {
    pair = sycl::min(pair, count() - 1);
    return weights + pair * pair_stride + (side && (gated || 2 * pair + 1 < outputs) ? partner_offset : 0);
  }
};

// The matrices of one launch, each with a range of work-groups.
struct Matrices {
  RowPairs all[Product::max_projections];
  int groups = 0;

  // groups_for(pairs) says how many a matrix gets.
  template <class GroupsFor>
  static Matrices of(std::span<const Projection> projections, const GroupsFor& groups_for) {
    Matrices matrices{};
    for (RowPairs& unused : matrices.all) unused.first_group = INT32_MAX;
    for (size_t i = 0; i < projections.size(); ++i) {
      RowPairs& pairs = matrices.all[i] = RowPairs::of(projections[i]);
      pairs.first_group = matrices.groups;
      pairs.groups = groups_for(projections[i], pairs.count());
      matrices.groups += pairs.groups;
    }
    return matrices;
  }

  [[nodiscard]] SICKLE_INLINE int index_of_group(int group) const {
    return (group >= all[1].first_group) + (group >= all[2].first_group);
  }
};

// Unlike an RMS norm's factor, this cannot wait until after the product.
struct LayerNorm {
  using Four = Pack<float, 4>;

  struct Moments {
    float mean = 0, factor = 1;
  };

  const float *weight, *bias;  // null if there is none

  // Collective. Each sub-group reads the whole column, which takes less time than meeting the others would.
  SICKLE_INLINE static Moments moments(const Item& item, const void* values, int depth, float epsilon) {
    const auto mean_of = [&](const auto& term) SICKLE_INLINE_LAMBDA {
      float sum = 0;
#pragma unroll 5
      for (int i = item.lane(); i < depth / 4; i += sub_group_size)
        for (const float value : static_cast<const Four*>(values)[i].at) sum += term(value);
      return item.reduce_lanes(sum, Sum{}) / static_cast<float>(depth);
    };
    const float mean = mean_of([](float value) { return value; });
    return {mean, sycl::rsqrt(mean_of([=](float value) { return (value - mean) * (value - mean); }) + epsilon)};
  }

  template <int n>
  SICKLE_INLINE void apply(Pack<float, n>& values, int at, const Moments& moments) const {
    const auto weights = load<Pack<float, n>>(weight + at), biases = load<Pack<float, n>>(bias + at);
#pragma unroll
    for (int i = 0; i < n; ++i) values[i] = (values[i] - moments.mean) * moments.factor * weights[i] + biases[i];
  }
};

// The input's columns, numbered as the rows of the dense output are.
struct Columns {
  Tensor input;
  Tensor expert_ids;
  const float* norm_weight;  // of an RMS norm
  LayerNorm layer_norm;
  float norm_epsilon;
  int shape[3];     // the output's, past its first dimension
  int matrices[2];  // the weights', past their first two
  bool routed;

  static Columns of(const Product& product) {
    const Projection& first = product.projections.front();
    const auto narrow = [](int64_t extent) { return static_cast<int>(extent); };
    const float* weight = product.norm ? floats_of(product.norm->weight) : nullptr;
    return {.input = product.input,
            .expert_ids = product.expert_ids.value_or(Tensor{}),
            .norm_weight = product.has_layer_norm() ? nullptr : weight,
            .layer_norm = product.has_layer_norm() ? LayerNorm{weight, floats_of(product.norm->bias)} : LayerNorm{},
            .norm_epsilon = product.norm ? product.norm->epsilon : 0,
            .shape = {narrow(first.output.shape[1]), narrow(first.output.shape[2]), narrow(first.output.shape[3])},
            .matrices = {narrow(first.weights.shape[2]), narrow(first.weights.shape[3])},
            .routed = product.expert_ids.has_value()};
  }

  [[nodiscard]] SICKLE_INLINE int count() const { return shape[0] * shape[1] * shape[2]; }
  [[nodiscard]] SICKLE_INLINE int depth() const { return static_cast<int>(input.shape[0]); }

  // How many consecutive indices of the output's dimension 2 + d share a matrix.
  [[nodiscard]] SICKLE_INLINE int broadcast(int d) const { return shape[1 + d] / matrices[d]; }

  [[nodiscard]] SICKLE_INLINE Pack<int, 3> position(int column) const {
    return {column % shape[0], column / shape[0] % shape[1], column / shape[0] / shape[1]};
  }

  [[nodiscard]] SICKLE_INLINE const std::byte* values(int column) const { return values(position(column)); }
  [[nodiscard]] SICKLE_INLINE const std::byte* values(const Pack<int, 3>& at) const {
    return input.row(at[0] % static_cast<int>(input.shape[1]), at[1], at[2]);
  }

  // A column whose id names no expert gets no_expert(), and comes out as zeros.
  [[nodiscard]] SICKLE_INLINE int no_expert() const { return matrices[0]; }
  [[nodiscard]] SICKLE_INLINE int expert(int column) const { return expert({column % shape[0], column / shape[0], 0}); }
  [[nodiscard]] SICKLE_INLINE int expert(const Pack<int, 3>& at) const {
    // An early kernel may find an older id in its multiprocessor's cache, which a volatile load passes by.
    const int id = expert_ids.at<volatile int32_t>(at[0], at[1]);
    return id >= 0 && id < no_expert() ? id : no_expert();
  }

  // A norm's weights come from memory, and can do so while the kernel before is running.
  template <bool may_be_layer_norm>
  SICKLE_INLINE void prefetch_norm(const Item& item) const {
    const int line = item.id() * (cache_line / 4);
    if (line >= depth()) return;
    if (norm_weight) prefetch_line(norm_weight + line);
    if (may_be_layer_norm && layer_norm.weight)
      prefetch_line(layer_norm.weight + line), prefetch_line(layer_norm.bias + line);
  }

  [[nodiscard]] SICKLE_INLINE float norm_factor(float sum_of_squares) const {
    return norm_weight ? sycl::rsqrt(fast_divide(sum_of_squares, static_cast<float>(depth())) + norm_epsilon) : 1.F;
  }
};

inline Gate gate_of(const Product& product) { return product.gate ? Gate::of(*product.gate).value_or(Gate{}) : Gate{}; }

// Calls `plan` with each set of projections whose types can share a launch, until it gives false.
template <class ShareKernel, class PlanLaunch>
bool for_each_run(std::span<const Projection> all, const ShareKernel& share_kernel, const PlanLaunch& plan) {
  std::vector<Projection> projections(all.begin(), all.end());
  for (auto first = projections.begin(); first != projections.end();) {
    const Type type = first->weights.type;
    const auto end = std::partition(first, projections.end(),
                                    [&](const Projection& other) { return share_kernel(type, other.weights.type); });
    if (!plan(std::span<const Projection>(first, end))) return false;
    first = end;
  }
  return true;
}

inline bool weights_are_constant(const Plan& plan, std::span<const Projection> projections) {
  return std::ranges::all_of(projections, [&](const Projection& projection) {
    return plan.is_constant(projection.weights) && (!projection.up || plan.is_constant(*projection.up));
  });
}

// The kinds of kernel. Each is false if the device or the layout does not suit it.
bool plan_cpu_product(Plan& plan, const Product& product);
bool plan_vector_product(Plan& plan, const Product& product);
bool plan_narrow_product(Plan& plan, const Product& product);
bool plan_tiled_product(Plan& plan, const Product& product);

}  // namespace sickle
