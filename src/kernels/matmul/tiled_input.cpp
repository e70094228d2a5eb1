#include "kernels/matmul/tiled_input.hpp"

#include "formats/floats.hpp"
#include "formats/format.hpp"
#include "kernels/launch.hpp"

namespace sickle {
namespace {

using Four = Pack<float, 4>;

struct SortByExpert {
  Columns columns;
  int width, tiles;
  int* tile_experts;
  int* ordered_columns;

  void operator()(const Item& item) const {
    using Counter = sycl::atomic_ref<int, sycl::memory_order::relaxed, sycl::memory_scope::work_group,
                                     sycl::access::address_space::local_space>;
    const int experts = columns.no_expert() + 1;
    const auto spread = [&](int count, const auto& body) {
      for (int i = item.id(); i < count; i += item.group_size()) body(i);
    };
    int* counts = item.local<int>();
    int* places = counts + experts;
    spread(experts, [&](int expert) { counts[expert] = 0; });
    spread(tiles, [&](int tile) { tile_experts[tile] = Tiling::unused; });
    spread(tiles * width, [&](int place) { ordered_columns[place] = TileColumn::unused; });
    item.barrier();
    spread(columns.count(), [&](int column) { ++Counter(counts[columns.expert(column)]); });
    item.barrier();
    spread(experts, [&](int expert) { counts[expert] = ceil_div(counts[expert], width); });
    item.barrier();
    spread(experts, [&](int expert) {
      int first_tile = 0;
      for (int earlier = 0; earlier < expert; ++earlier) first_tile += counts[earlier];
      for (int tile = 0; tile < counts[expert]; ++tile) tile_experts[first_tile + tile] = expert;
      places[expert] = first_tile * width;
    });
    item.barrier();
    // The order within an expert varies from run to run, and no column's result depends on it.
    spread(columns.count(), [&](int column) { ordered_columns[Counter(places[columns.expert(column)])++] = column; });
  }
};

// A work-group for each column.
template <Operand operand>
struct StageColumn {
  Columns columns;
  Tiling tiling;
  TiledInput staged;
  bool is_aligned_f32;

  [[nodiscard]] SICKLE_INLINE int column_at(int tile, int line) const {
    if (columns.routed) return tiling.ordered_columns[tile * tiling.width + line];
    const int matrix = tile / tiling.tiles_per_matrix, n = tile % tiling.tiles_per_matrix * tiling.width + line;
    const int sharing = n / columns.shape[0];
    if (sharing >= columns.broadcast(0) * columns.broadcast(1)) return TileColumn::unused;
    const int i2 = matrix % columns.matrices[0] * columns.broadcast(0) + sharing % columns.broadcast(0);
    const int i3 = matrix / columns.matrices[0] * columns.broadcast(1) + sharing / columns.broadcast(0);
    return (i3 * columns.shape[1] + i2) * columns.shape[0] + n % columns.shape[0];
  }

  // Four values normalized but for an RMS norm's factor, with zeros past the column's end.
  SICKLE_INLINE Four weighted(const std::byte* values, int at, const LayerNorm::Moments& moments,
                              float& squares) const {
    Four four{};
    if (at >= columns.depth()) return four;
    if (is_aligned_f32) {
      four = load<Four>(values + at * sizeof(float));
    } else {
#pragma unroll
      for (int i = 0; i < 4; ++i)
        if (at + i < columns.depth())
          four[i] = load_float(values + (at + i) * columns.input.strides[0], columns.input.type);
    }
    if (columns.layer_norm.weight) columns.layer_norm.apply(four, at, moments);
    if (!columns.norm_weight) return four;
    const auto weight = load<Four>(columns.norm_weight + at);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      squares += four[i] * four[i];
      four[i] *= weight[i];
    }
    return four;
  }

  SICKLE_INLINE void operator()(const Item& item, const Predecessor& predecessor) const {
    if (item.group() == 0) columns.prefetch_norm<true>(item);
    predecessor.wait(item);
    admit_successor();
    const int tile = item.group() / tiling.width, line = item.group() % tiling.width;
    const int column = column_at(staged.first_tile + tile, line);
    // What an unused column's line holds reaches no other column's sums.
    if (column == TileColumn::unused || (columns.routed && columns.expert(column) == columns.no_expert())) {
      if (item.id() == 0) staged.columns[item.group()] = {column, 0};
      return;
    }
    const std::byte* values = columns.values(column);
    LayerNorm::Moments moments;
    if (columns.layer_norm.weight) moments = LayerNorm::moments(item, values, columns.depth(), columns.norm_epsilon);
    float factor = 1, scale = 1;
    if constexpr (operand == Operand::f16) {
      float largest = 0, ignored = 0;
#pragma unroll 4
      for (int at = 4 * item.id(); at < columns.depth(); at += 4 * item.group_size())
        for (const float value : weighted(values, at, moments, ignored).at)
          largest = sycl::fmax(largest, sycl::fabs(value));
      const HalfScale range(item.reduce_group(largest, Max{}, item.local<float>()));
      factor = range.factor, scale = range.inverse;
    }

    // A work-item makes one part of a step: four values from each lane's slice.
    const int steps = staged.stages * staged.order.steps;
    float squares = 0;
    for (int part = item.id(); part < 4 * steps; part += item.group_size()) {
      const int step = part / 4, in_stage = step & (staged.order.steps - 1);
      const int first = (step - in_stage) * Panel::width;
      Words<4> halves[2];
#pragma unroll
      for (int lane = 0; lane < quad; ++lane) {
        const Four four = weighted(values, first + staged.order.place(lane, in_stage, part % 4), moments, squares);
        halves[0][lane] = make_pair<operand>(four[0] * factor, four[1] * factor);
        halves[1][lane] = make_pair<operand>(four[2] * factor, four[3] * factor);
      }
      std::byte* panel = staged.panels + (int64_t{tile} * steps + step) * tiling.width * Panel::line_bytes;
      store(panel + Panel::offset(line, part % 4 * 2), halves[0]);
      store(panel + Panel::offset(line, part % 4 * 2 + 1), halves[1]);
    }
    if (columns.norm_weight) scale *= columns.norm_factor(item.reduce_group(squares, Sum{}, item.local<float>()));
    if (item.id() == 0) staged.columns[item.group()] = {column, scale};
  }
};

}  // namespace

Tiling Tiling::of(const Columns& columns, int width) {
  const int matrices = columns.matrices[0] * columns.matrices[1];
  if (columns.routed) return {width, std::min(columns.count(), columns.count() / width + matrices + 1)};
  const int tiles_per_matrix = ceil_div(columns.count() / matrices, width);
  return {width, tiles_per_matrix * matrices, tiles_per_matrix};
}

void Tiling::sort_by_expert(Plan& plan, const Columns& columns) {
  constexpr Bounds bounds{.max_group_size = 1024};
  const TableKey key{"experts", {columns.expert_ids}, {width, columns.no_expert()}};
  tile_experts = plan.table<int>(key, int64_t{tiles} * (1 + width), [&](int* table) {
    const Grid grid{1, std::min(bounds.max_group_size, plan.caps().max_group_size),
                    2 * sizeof(int) * (columns.no_expert() + 1)};
    launch<bounds>(plan, "sort by expert", grid, SortByExpert{columns, width, tiles, table, table + tiles});
  });
  ordered_columns = tile_experts + tiles;
}

void plan_tiled_input(Plan& plan, const Columns& columns, const Tiling& tiling, const TiledInput& input) {
  constexpr Bounds bounds{.max_group_size = 1024};
  const DeviceCaps& caps = plan.caps();
  const Tensor& values = columns.input;
  const bool is_aligned_f32 =
      values.type == Type::f32 && values.has_dense_rows() && values.rows_aligned_to(16) && values.shape[0] % 4 == 0;
  // A few columns are a matter of latency, and each gets as many work-items as it can use.
  const int most = std::min(columns.count() < caps.compute_units ? bounds.max_group_size : 256, caps.max_group_size);
  const int group_size = std::min(most, round_up(4 * input.stages * input.order.steps, caps.sub_group_size));
  const Grid grid{int64_t{input.tiles} * tiling.width, group_size, group_size / caps.sub_group_size * sizeof(float)};
  if (input.operand == Operand::f16)
    launch<bounds>(plan, "stage input", grid, StageColumn<Operand::f16>{columns, tiling, input, is_aligned_f32});
  else
    launch<bounds>(plan, "stage input", grid, StageColumn<Operand::bf16>{columns, tiling, input, is_aligned_f32});
}

}  // namespace sickle
