// Matrix products in float32 arithmetic: register tiles for large ones, and a sub-group for each output of the rest.
#include "kernels/matmul/general.hpp"

#include <algorithm>
#include <optional>

#include "formats/any_type.hpp"
#include "kernels/compose.hpp"
#include "kernels/indexing.hpp"
#include "kernels/launch.hpp"

#include "kernels/runs.hpp"

namespace sickle {
namespace {

constexpr int group_size = 256;
constexpr int run_length = 8;  // what a work-item reads of an operand's row at a time

// A factor of the product. The sum runs along its rows.
struct Operand {
  Tensor tensor;
  bool vectors = has_vector_runs(tensor, run_length);

  // Values from number `first` on, with zeros from `end` on. Rows of blocks never end inside a run.
  template <bool quantized, int n = run_length>
  [[nodiscard]] SICKLE_INLINE Pack<float, n> read(const std::byte* row, int64_t first, int64_t end,
                                                  const Codebooks* codebooks = nullptr) const {
    if (first >= end) return {};
    if constexpr (quantized) return decode_run<n>(row, tensor.type, first, *codebooks);
    const std::byte* from = row + first * tensor.strides[0];
    const auto count = static_cast<int>(std::min<int64_t>(end - first, n));
    if (vectors && count == n) return load_run<n, ElementFormats>(from, tensor.type);
    return load_strided_run<n, ElementFormats>(from, tensor.type, tensor.strides[0], count);
  }
};

// output(i, j) is the dot product of the weights' row i and the activations' row j. The weights' matrices each serve
// several of the activations'.
struct Product {
  Operand weights, activations;
  Tensor output;
  const Codebooks* codebooks;
  Divisor sharing2{output.shape[2] / std::max<int64_t>(weights.tensor.shape[2], 1)};
  Divisor sharing3{output.shape[3] / std::max<int64_t>(weights.tensor.shape[3], 1)};

  [[nodiscard]] int64_t depth() const { return weights.tensor.shape[0]; }

  [[nodiscard]] SICKLE_INLINE const std::byte* weight_row(int64_t i1, int64_t i2, int64_t i3) const {
    return weights.tensor.row(i1, i2 / sharing2, i3 / sharing3);
  }
};

// With `experts`, output(i, slot, token) takes its weights from the matrix that experts(slot, token) names.
template <bool quantized>
void plan_dot_products(Plan& plan, const Product& product, const std::optional<Tensor>& experts) {
  constexpr int n = quantized ? slice_size : run_length;
  const Extents& shape = product.output.shape;
  const Indexer places({shape[1], shape[0], shape[2], shape[3]});  // neighbours share a row of weights in the cache
  const Divisor activation_rows(product.activations.tensor.shape[1]);
  const int64_t count = product.output.elements();
  const bool routed = experts.has_value();
  const Tensor ids = experts.value_or(Tensor{});
  const Grid grid{ceil_div(count, group_size / plan.caps().sub_group_size), group_size};
  for_each_group<Bounds{group_size, 4}>(plan, "dot_products", grid, [=](const Item& item, int64_t group) {
    const int64_t number = group * item.sub_groups() + item.sub_group();
    if (number >= count) return;
    const auto [column, row, i2, i3] = places.element(number);
    const std::byte* weight_row = product.weight_row(row, i2, i3);
    const std::byte* activation_row = product.activations.tensor.row(column % activation_rows, i2, i3);
    int64_t end = product.depth();
    if (routed) {
      const int32_t expert = ids.at<int32_t>(column, i2);
      if (expert < 0 || expert >= product.weights.tensor.shape[2]) end = 0;
      weight_row = product.weights.tensor.row(row, expert);
    }
    float sum = 0;
    for (int64_t first = item.lane() * n; first < end; first += sub_group_size * n) {
      const auto activations = product.activations.read<false, n>(activation_row, first, end);
      const auto weights = product.weights.read<quantized, n>(weight_row, first, end, product.codebooks);
#pragma unroll
      for (int i = 0; i < n; ++i) sum = sycl::fma(weights[i], activations[i], sum);
    }
    sum = item.reduce_lanes(sum, Sum{});
    if (item.lane() == 0) product.output.at<float>(row, column, i2, i3) = sum;
  });
}

using Quad = Pack<float, 4>;

// A work-group's square of outputs. Its work-items form a square of 16 by 16, and each holds `quads` by `quads`
// patches of 4 by 4 outputs, 64 apart.
template <int quads>
struct Tile {
  static constexpr int size = 64 * quads;
  static constexpr int resident_groups = quads == 1 ? 3 : 1;  // as many as have registers without spilling
  static constexpr int runs = group_size / size;              // in a row at each step, so that each work-item reads one
  static constexpr int depth = runs * run_length;

  // Local memory holds a step of each operand transposed. Runs are skewed so that their stores hit all 32 banks.
  static constexpr int run_pitch = run_length * size + 32 / runs;
  static constexpr int operand_floats = runs * run_pitch;

  Quad sums[4 * quads][quads]{};  // by column, then row

  SICKLE_INLINE static void stage(float* staged, int id, const Pack<float, run_length>& run) {
#pragma unroll
    for (int i = 0; i < run_length; ++i) staged[id % runs * run_pitch + i * size + id / runs] = run[i];
  }

  SICKLE_INLINE static int first_row(int id, int quad) { return 4 * (id % 16) + 64 * quad; }
  SICKLE_INLINE static int first_column(int id, int quad) { return 4 * (id / 16) + 64 * quad; }

  SICKLE_INLINE void accumulate(const float* weights, const float* activations, int id) {
    for (int run = 0; run < runs; ++run, weights += run_pitch, activations += run_pitch) {
#pragma unroll
      for (int k = 0; k < run_length; ++k) {
        Quad rows[quads];
        Quad columns[quads];
#pragma unroll
        for (int quad = 0; quad < quads; ++quad) {
          rows[quad] = load<Quad>(weights + k * size + first_row(id, quad));
          columns[quad] = load<Quad>(activations + k * size + first_column(id, quad));
        }
#pragma unroll
        for (int j = 0; j < 4 * quads; ++j)
#pragma unroll
          for (int i = 0; i < 4 * quads; ++i)
            sums[j][i / 4][i % 4] = sycl::fma(rows[i / 4][i % 4], columns[j / 4][j % 4], sums[j][i / 4][i % 4]);
      }
    }
  }

  SICKLE_INLINE void write(const Tensor& output, bool vectors, const Coordinates& corner, int id) const {
#pragma unroll
    for (int j = 0; j < 4 * quads; ++j) {
#pragma unroll
      for (int quad = 0; quad < quads; ++quad) {
        const Coordinates place{corner.i0 + first_row(id, quad), corner.i1 + first_column(id, j / 4) + j % 4, corner.i2,
                                corner.i3};
        if (place.i0 >= output.shape[0] || place.i1 >= output.shape[1]) continue;
        const auto count = static_cast<int>(std::min<int64_t>(output.shape[0] - place.i0, 4));
        if (vectors && count == 4)
          store(address(output, place), sums[j][quad]);
        else
          store_strided_run(address(output, place), Type::f32, output.strides[0], sums[j][quad], count);
      }
    }
  }
};

int64_t tile_count(const Tensor& output, int size) {
  return ceil_div(output.shape[0], size) * ceil_div(output.shape[1], size) * output.shape[2] * output.shape[3];
}

// Cuts each sum into parts of `part_depth`. Matrix (i2, i3) of a part goes to matrix (i2, i3 * parts + part) of
// `target`.
template <bool quantized, class T>
void plan_product_tiles(Plan& plan, const Product& product, const Tensor& target, int64_t part_depth) {
  const Extents& shape = target.shape;
  const Indexer places({ceil_div(shape[0], T::size), ceil_div(shape[1], T::size), shape[2], shape[3]});
  const Divisor parts(shape[3] / product.output.shape[3]);
  const bool vectors = has_vector_runs(target, 4);
  const Grid grid{tile_count(target, T::size), group_size, 2 * T::operand_floats * sizeof(float)};
  for_each_group<Bounds{group_size, T::resident_groups}>(
      plan, "product_tiles", grid, [=](const Item& item, int64_t number) {
        auto* staged_weights = item.local<float>();
        float* staged_activations = staged_weights + T::operand_floats;
        const int id = item.id() % unsigned{group_size};
        Coordinates corner = places.element(number);
        corner.i0 *= T::size;
        corner.i1 *= T::size;
        const auto [i3, part] = parts.divide(corner.i3);
        const int64_t end = std::min((part + 1) * part_depth, product.depth());

        // Past an edge the last row is read again, and its results are dropped.
        const std::byte* weight_row =
            product.weight_row(std::min(corner.i0 + id / T::runs, target.shape[0] - 1), corner.i2, i3);
        const std::byte* activation_row =
            product.activations.tensor.row(std::min(corner.i1 + id / T::runs, target.shape[1] - 1), corner.i2, i3);

        // Each turn reads one step while it multiplies the one before.
        T tile;
        for (int64_t step = part * part_depth;; step += T::depth) {
          const int64_t first = step + id % T::runs * run_length;
          const auto activations = product.activations.read<false>(activation_row, first, end);
          const auto weights = product.weights.read<quantized>(weight_row, first, end, product.codebooks);
          if (step > part * part_depth) tile.accumulate(staged_weights, staged_activations, id);
          item.barrier();
          if (step >= end) break;
          T::stage(staged_weights, id, weights);
          T::stage(staged_activations, id, activations);
          item.barrier();
        }
        tile.write(target, vectors, corner, id);
      });
}

void plan_sum_of_parts(Plan& plan, const Tensor& partial, const Tensor& output) {
  const int64_t parts = partial.shape[3] / output.shape[3];
  for_each(plan, "sum_of_parts", output.elements(),
           [=, places = Indexer(output.shape)](int64_t i) SICKLE_INLINE_LAMBDA {
             const Coordinates place = places.element(i);
             const std::byte* first = address(partial, {place.i0, place.i1, place.i2, place.i3 * parts});
             float sum = 0;
#pragma unroll 8
             for (int part = 0; part < parts; ++part) sum += load<float>(first + part * partial.strides[3]);
             store(address(output, place), sum);
           });
}

// Too few tiles to fill the device share out their sums, and a second launch adds the parts in a fixed order.
template <bool quantized>
void plan_small_product_tiles(Plan& plan, const Product& product) {
  using Small = Tile<1>;
  constexpr int64_t least_part_depth = 4 * Small::depth;
  const Tensor& output = product.output;
  const int64_t most_parts = std::max<int64_t>(2 * plan.caps().compute_units / tile_count(output, Small::size), 1);
  const int64_t part_depth = std::max(round_up(ceil_div(product.depth(), most_parts), Small::depth), least_part_depth);
  const int64_t parts = ceil_div(product.depth(), part_depth);
  if (parts <= 1) {
    plan_product_tiles<quantized, Small>(plan, product, output, part_depth);
    return;
  }

  const Tensor partial =
      scratch_tensor(plan, output, {output.shape[0], output.shape[1], output.shape[2], output.shape[3] * parts});
  plan_product_tiles<quantized, Small>(plan, product, partial, part_depth);
  plan_sum_of_parts(plan, partial, output);
}

template <bool quantized>
void plan_product_kernels(Plan& plan, const Product& product, const std::optional<Tensor>& experts) {
  using Large = Tile<2>;
  const Tensor& output = product.output;
  const DeviceCaps& caps = plan.caps();
  const int64_t narrow_side = std::min(output.shape[0], output.shape[1]);
  // Up to about two waves of reads, latency decides, and dot products have the least of it.
  const int64_t reads = output.elements() * ceil_div(product.depth(), caps.sub_group_size * run_length);
  if (experts || narrow_side <= 4 || reads <= 128 * caps.compute_units)
    plan_dot_products<quantized>(plan, product, experts);
  else if (narrow_side > Large::size / 2 && tile_count(output, Large::size) >= 3 * caps.compute_units)
    plan_product_tiles<quantized, Large>(plan, product, output, product.depth());
  else
    plan_small_product_tiles<quantized>(plan, product);
}

}  // namespace

bool plan_general_product(Plan& plan, const Node& node) {
  const Tensor &weights = node.input(0), &activations = node.input(1);
  const std::optional<Tensor>& experts = node.inputs[2];
  if (!is_float(activations.type) || node.output.type != Type::f32 || (experts && experts->type != Type::i32))
    return false;
  const Product product{{weights}, {activations}, node.output, plan.codebooks()};
  if (ElementFormats::contains(weights.type))
    plan_product_kernels<false>(plan, product, experts);
  else if (QuantizedFormats::contains(weights.type) && weights.has_dense_rows())
    plan_product_kernels<true>(plan, product, experts);
  else
    return false;
  return true;
}

}  // namespace sickle
