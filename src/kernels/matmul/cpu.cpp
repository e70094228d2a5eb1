// Products on a CPU. A task has a panel of one matrix's rows, and some of the columns that use that matrix. It
// walks along them in chunks that fit the core's caches. All arithmetic is float32.
#include "formats/vectors.hpp"
#include "kernels/matmul/operands.hpp"
#include "kernels/tasks.hpp"

namespace sickle {
namespace {

constexpr int panel_pairs = 24, panel_rows = 2 * panel_pairs;

// Reads `count` values of a column from number `first` on, times the norm's weight. The norm's factor is linear
// and so can wait for the sums.
SICKLE_INLINE void stage_column(const Columns& columns, const std::byte* column, int first, int count, SliceVector* to,
                                float& squares, const Codebooks& codebooks) {
  const int64_t stride = columns.input.strides[0];
  decode_row<FloatFormats>(column + first * stride, columns.input.type, stride, count, to, codebooks);
  if (!columns.norm_weight) return;
  const float* weights = columns.norm_weight + first;
  SliceVector sums = 0;
#pragma nounroll
  for (; count >= slice_size; count -= slice_size, weights += slice_size, ++to) {
    sums += *to * *to;
    *to *= load_vector<float, slice_size>(weights);
  }
  squares += sum_lanes(sums.lo + sums.hi);
#pragma nounroll
  for (auto* value = reinterpret_cast<float*>(to); count > 0; --count) {
    squares += *value * *value;
    *value++ *= *weights++;
  }
}

// Where a task's sums come from.
struct Panel {
  RowPairs pairs;
  int first_pair, pair_count;
  const Columns& columns;
  const Codebooks& codebooks;

  template <class F>
  [[nodiscard]] SICKLE_INLINE const std::byte* weights(int row, int first) const {
    return pairs.row(first_pair + row / 2, row % 2) + first / F::block_size * F::block_bytes;
  }
};

// One column: weights go from memory to the sums without being stored.
template <class F>
struct OneColumn {
  static constexpr int max_columns = 1, chunk = 8192;
  using Step = RowStep<F>;

  float sums[panel_rows];
  float squares[max_columns];

  [[nodiscard]] SICKLE_INLINE float sum(int row, int /*column*/) const { return sums[row]; }

  SICKLE_INLINE void multiply(const Panel& panel, const int* columns, int /*count*/) {
    SliceVector input[chunk / slice_size];
    squares[0] = 0;
    for (float& sum : sums) sum = 0;
    for (int first = 0; first < panel.columns.depth(); first += chunk) {
      const int count = sycl::min(chunk, panel.columns.depth() - first);
      stage_column(panel.columns, panel.columns.values(columns[0]), first, count, input, squares[0], panel.codebooks);
      // Two rows at a time, far apart: the hardware prefetches a stream only if it has its page to itself.
      const int step = panel.pairs.gated ? 2 : 1, apart = panel.pairs.gated ? 1 : panel.pair_count;
#pragma nounroll
      for (int row = 0; row < step * panel.pair_count; row += step)
        add_pair({panel.weights<F>(row, first), panel.weights<F>(row + apart, first)}, input, count, panel.codebooks,
                 {sums + row, sums + row + apart});
    }
  }

  SICKLE_INLINE static void add_pair(Pack<const std::byte*, 2> rows, const SliceVector* input, int count,
                                     const Codebooks& codebooks, Pack<float*, 2> sums) {
    constexpr int together = slices_per_scale<F>;
    Floats<8> totals[2] = {};
#pragma nounroll
    for (; count >= Step::size; count -= Step::size, rows[0] += Step::bytes, rows[1] += Step::bytes) {
#pragma nounroll
      for (int part = 0; part < Step::slices / Step::unrolled; ++part, input += Step::unrolled) {
#pragma unroll
        for (int first = 0; first < Step::unrolled; first += together) {
          const SliceVector inputs = together == 2 ? input[first] + input[first | 1] : input[first];
#pragma unroll
          for (int side = 0; side < 2; ++side) {
            ScaledVector weights;
            Floats<8> products = -0.F;  // which adds nothing, so the compiler drops it
#pragma unroll
            for (int i = first; i < first + together; ++i) {
              weights = unpack_vector<F>(rows[side], part * Step::unrolled | i, codebooks);
              products += weights.levels.lo * input[i].lo;
              products += weights.levels.hi * input[i].hi;
            }
            totals[side] += weights.scale * products;
            if constexpr (has_offsets<F>) totals[side] += weights.offset * (inputs.lo + inputs.hi);
          }
        }
      }
    }
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      *sums[side] += sum_lanes(totals[side]);
      if constexpr (!Quantized<F>) {
#pragma nounroll
        for (int i = 0; i < count; ++i)
          *sums[side] +=
              load_element(rows[side] + i * F::block_bytes, F::type) * reinterpret_cast<const float*>(input)[i];
      }
    }
  }
};

// Many columns: a chunk of the panel is decoded once, into the second-level cache, and meets four columns at a time.
template <class F>
struct ManyColumns {
  static constexpr int max_columns = 256, chunk = 768;
  static constexpr int pitch = chunk / slice_size + 1;  // odd, so that rows do not share cache sets
  static constexpr int tile_rows = 3;
  static_assert(panel_rows % tile_rows == 0);

  Floats<4> sums[max_columns / 4][panel_rows];
  float squares[max_columns];

  [[nodiscard]] SICKLE_INLINE float sum(int row, int column) const {
    return reinterpret_cast<const float*>(&sums[column / 4][row])[column % 4];
  }

  SICKLE_INLINE void multiply(const Panel& panel, const int* columns, int column_count) {
    SliceVector weights[panel_rows][pitch], input[4][pitch];
    const int rows = round_up(2 * panel.pair_count, tile_rows), quads = ceil_div(column_count, 4);
    __builtin_memset(sums, 0, quads * sizeof sums[0]);
    __builtin_memset(squares, 0, sizeof squares);
    for (int first = 0; first < panel.columns.depth(); first += chunk) {
      const int count = sycl::min(chunk, panel.columns.depth() - first);
#pragma nounroll
      for (int row = 0; row < rows; ++row)
        decode_row<FormatList<F>>(panel.weights<F>(row, first), F::type, F::block_bytes, count, weights[row],
                                  panel.codebooks);
      for (int quad = 0; quad < quads; ++quad) {
#pragma nounroll
        for (int i = 4 * quad; i < 4 * quad + 4; ++i)
          stage_column(panel.columns, panel.columns.values(columns[sycl::min(i, column_count - 1)]), first, count,
                       input[i % 4], squares[i], panel.codebooks);
#pragma nounroll
        for (int row = 0; row < rows; row += tile_rows)
          add_dot_products<tile_rows>(weights[row], input[0], pitch, ceil_div(count, slice_size), &sums[quad][row]);
      }
    }
  }
};

template <class Sums>
struct CpuProduct {
  Matrices matrices;  // a group is a panel
  Columns columns;
  Gate gate;
  const Codebooks* codebooks;
  int candidates;  // the columns that may use a matrix
  int span;        // how many of them a task looks at

  SICKLE_INLINE void operator()(int64_t task) const {
    const auto group = static_cast<int>(task % matrices.groups), spans = ceil_div(candidates, span);
    int next = static_cast<int>(task / matrices.groups % spans) * span;
    const int end = sycl::min(next + span, candidates);
    const int matrix =
        columns.routed && span == 1 ? columns.expert(next) : static_cast<int>(task / matrices.groups / spans);
    const bool is_void = columns.routed && matrix == columns.no_expert();

    RowPairs pairs = matrices.all[matrices.index_of_group(group)];
    if (!is_void) pairs.select_matrix(matrix % columns.matrices[0], matrix / columns.matrices[0]);
    const int first_pair = (group - pairs.first_group) * panel_pairs;
    const Panel panel{pairs, first_pair, sycl::min(panel_pairs, pairs.count() - first_pair), columns, *codebooks};
    while (next < end) {
      int chosen[Sums::max_columns], count = 0;
      for (; next < end && count < Sums::max_columns; ++next) {
        if (!columns.routed)
          chosen[count++] = column_of(matrix, next);
        else if (columns.expert(next) == matrix)
          chosen[count++] = next;
      }
      if (count == 0) return;
      Sums sums;
      sums.multiply(panel, chosen, count);
      for (int i = 0; i < count; ++i) write(panel, sums, i, chosen[i], is_void);
    }
  }

  // Number `index` of the columns that a matrix is broadcast to.
  [[nodiscard]] SICKLE_INLINE int column_of(int matrix, int index) const {
    const int consecutive = columns.shape[0] * columns.broadcast(0);
    const int i3 = matrix / columns.matrices[0] * columns.broadcast(1) + index / consecutive;
    return (i3 * columns.matrices[0] + matrix % columns.matrices[0]) * consecutive + index % consecutive;
  }

  SICKLE_INLINE void write(const Panel& panel, const Sums& sums, int slot, int64_t column, bool is_void) const {
    const RowPairs& pairs = panel.pairs;
    const float factor = columns.norm_factor(sums.squares[slot]);
    const auto total = [&](int row) { return is_void ? 0 : factor * sums.sum(row, slot); };
    const int per_pair = pairs.gated ? 1 : 2, first = per_pair * panel.first_pair;
    const int count = sycl::min(per_pair * panel.pair_count, pairs.outputs - first);
#pragma nounroll
    for (int i = 0; i < count; ++i) {
      pairs.put(column, first + i,
                pairs.gated ? gate(total(2 * i), total(2 * i + 1))
                            : pairs.finished(total(i) + pairs.added_to(column, first + i), gate));
    }
  }
};

template <class Sums>
void plan_tasks(Plan& plan, const Product& product, std::span<const Projection> projections) {
  const Columns columns = Columns::of(product);
  const Matrices panels = Matrices::of(
      projections, [](const Projection& /*projection*/, int pairs) { return ceil_div(pairs, panel_pairs); });
  int64_t matrices = int64_t{columns.matrices[0]} * columns.matrices[1];
  const int candidates = columns.routed ? columns.count() : static_cast<int>(columns.count() / matrices);
  // A routed task has one column and its expert, or else one expert and whichever columns name it.
  const int span = columns.routed && Sums::max_columns > 1 ? candidates : Sums::max_columns;
  if (columns.routed) matrices = span == 1 ? 1 : matrices + 1;
  for_each_task(plan, Sums::max_columns == 1 ? "CPU vector product" : "CPU product",
                panels.groups * matrices * ceil_div(candidates, span),
                CpuProduct<Sums>{panels, columns, gate_of(product), plan.codebooks(), candidates, span});
}

}  // namespace

bool plan_cpu_product(Plan& plan, const Product& product) {
  const Columns columns = Columns::of(product);
  const bool is_narrow = columns.count() <= int64_t{2} * columns.matrices[0] * columns.matrices[1];
  return for_each_run(product.projections, std::equal_to{}, [&](std::span<const Projection> projections) {
    return WeightFormats::visit(projections.front().weights.type, [&]<class F>(F) {
      if (is_narrow)
        plan_tasks<OneColumn<F>>(plan, product, projections);
      else
        plan_tasks<ManyColumns<F>>(plan, product, projections);
    });
  });
}

}  // namespace sickle
