// Quantized weights times a few columns, at about the cost of one. A work-group has some tiles of rows, and its
// sub-groups share out their depth. So each sub-group needs only its own piece of the input, which it normalizes and
// rounds for itself, and no sum has to pass between work-groups.
#include "kernels/launch.hpp"
#include "kernels/matmul/vector_rows.hpp"
#include "kernels/matmul/weight_stage.hpp"

namespace sickle {
namespace {

constexpr Bounds narrow_bounds{.max_group_size = 512};
constexpr int max_sub_groups = 16;
// On an H100 a third slot gains nothing.
constexpr int ring_slots = 2;
constexpr StageOrder order = order_of<Q8_0>;

// A stage of one column as bf16. A unit between its runs spreads a quad's loads over the banks.
constexpr int run_size = order.depth() / quad, run_pitch = 2 * run_size + copy_unit, column_pitch = quad * run_pitch;

// A tile is a pair of rows for each quad. Sub-groups stand in `stage_lanes` x `tile_lanes`, and add up their sums
// after each batch of tiles.
struct NarrowShape {
  int stages, stage_lanes, tile_lanes, batch;
};

// It lives in local memory, where it costs the inner loop no registers.
struct alignas(cache_line) Header {
  VectorRows rows;
  Pack<int, 2> tiles;
  float squares[max_sub_groups][Product::few_columns];  // of each column, for the norm
};

// A sub-group's place in its work: for each batch, for each of its stages, for each of its tiles.
struct Cursor {
  int batch, stage, tile;

  SICKLE_INLINE void advance(const NarrowShape& shape, int stage_lane, int tile_lane, int end) {
    tile += shape.tile_lanes;
    if (tile < sycl::min(batch + shape.batch, end)) return;
    stage += shape.stage_lanes;
    if (stage >= shape.stages) stage = stage_lane, batch += shape.batch;
    tile = batch + tile_lane;
  }
};

struct NarrowArguments {
  Matrices matrices;
  HeadEnding endings[Product::max_projections];
  Columns columns;
  Gate gate;
  const Codebooks* codebooks;
  NarrowShape shape;
  int row_bytes[Product::max_projections];
  int ring_bytes, input_bytes;  // for each sub-group
  int lanes_with_sums;
  bool weights_are_ready;
};

template <class Formats>
struct NarrowKernel : NarrowArguments {
  using Four = Pack<float, 4>;

  SICKLE_INLINE void operator()(const Item& item, const Predecessor& predecessor) const {
    if (!target_has_fragments) return;
    admit_successor();
    columns.prefetch_norm<false>(item);
    Header& header = *item.local<Header>();
    const int matrix = matrices.index_of_group(item.group());
    if (item.id() == 0) {
      header.rows = VectorRows(choose(matrices.all, matrix), choose(endings, matrix));
      header.tiles = header.rows.share_of(item.group(), ceil_div(header.rows.count(), quads));
    }
    if (!weights_are_ready) predecessor.wait(item);
    item.barrier();

    const int sub_group = item.uniform_sub_group();
    const int stage_lane = sub_group % shape.stage_lanes, tile_lane = sub_group / shape.stage_lanes;
    const int first = header.tiles[0], end = header.tiles[1], bytes = choose(row_bytes, matrix);
    std::byte* ring = item.local(int{sizeof header} + sub_group * (ring_bytes + input_bytes));
    Cursor ahead{first, stage_lane, first + tile_lane};
    int slot = 0;
    const auto fetch = [&]<class F>(F) SICKLE_INLINE_LAMBDA {
      if (ahead.tile < end) {
        const int offset = ahead.stage * stage_span<F>.bytes;
        WeightStage<F>::fetch(item, ring + slot * WeightStage<F>::bytes, header.rows.evenly_from(ahead.tile * quads),
                              ahead.tile * quads, offset, bytes - offset);
        ahead.advance(shape, stage_lane, tile_lane, end);
      }
      commit_copies();
      slot = (slot + 1) % ring_slots;
    };
#pragma nounroll
    for (int i = 0; i < ring_slots; ++i) Formats::visit(header.rows.type, fetch);
    if (item.lane() < fragment_columns) header.squares[sub_group][item.lane()] = 0;
    predecessor.wait(item);

#pragma nounroll
    for (int batch = first; batch < end; batch += shape.batch) {
      const int batch_end = sycl::min(batch + shape.batch, end);
      if (batch != first) item.barrier();
#pragma nounroll
      for (int stage = stage_lane; stage < shape.stages; stage += shape.stage_lanes) {
        if (batch == first || shape.stages > shape.stage_lanes)
          stage_input(item, stage, ring + ring_bytes, batch == first ? header.squares[sub_group] : nullptr);
#pragma nounroll
        for (int tile = batch + tile_lane; tile < batch_end; tile += shape.tile_lanes) {
          FragmentSums sums;
          Formats::visit(header.rows.type, [&]<class F>(F format) SICKLE_INLINE_LAMBDA {
            wait_for_copies(ring_slots - 1);
            item.sub_group_barrier();
            sums = multiply<F>(item, header.rows, tile, stage, ring + slot * WeightStage<F>::bytes, ring + ring_bytes);
            item.sub_group_barrier();
            fetch(format);
          });
          if (item.lane() % quad < lanes_with_sums) {
            Four& total = totals(item, tile - batch, stage_lane)[item.lane() % quad * quads + item.lane() / quad];
            const Four before = stage == stage_lane ? Four{} : total;
            total = {before[0] + sums[0], before[1] + sums[2], before[2] + sums[1], before[3] + sums[3]};
          }
        }
      }
      write(item, header, batch, batch_end);
    }
  }

  // One sub-group's sums of a tile: for each two columns and each pair, the first column's and then the second's.
  [[nodiscard]] SICKLE_INLINE Four* totals(const Item& item, int tile, int stage_lane) const {
    return item.local<Four>(int{sizeof(Header)} + item.sub_groups() * (ring_bytes + input_bytes)) +
           (tile * shape.stage_lanes + stage_lane) * lanes_with_sums * quads;
  }

  SICKLE_INLINE void stage_input(const Item& item, int stage, std::byte* staged, float* squares) const {
    if (columns.shape[0] <= 2)
      stage_columns<2>(item, stage, staged, squares);
    else if (columns.shape[0] <= 4 || fragment_columns <= 4)
      stage_columns<4>(item, stage, staged, squares);
    else
      stage_columns<8>(item, stage, staged, squares);
  }

  // A branch would keep the loads from being in flight together, so those past the input's ends repeat its last.
  template <int count>
  SICKLE_INLINE void stage_columns(const Item& item, int stage, std::byte* staged, float* squares) const {
    constexpr int turns = order.depth() / 4 / sub_group_size;
    Four values[turns][count], weights[turns];
    float presence[turns], sums[count]{};
#pragma unroll
    for (int turn = 0; turn < turns; ++turn) {
      const int wanted = stage * order.depth() + 4 * (turn * sub_group_size + item.lane());
      const int at = sycl::min(wanted, columns.depth() - 4);
      presence[turn] = at == wanted ? 1 : 0;
      weights[turn] = columns.norm_weight ? load<Four>(columns.norm_weight + at) : Four{1, 1, 1, 1};
#pragma unroll
      for (int i = 0; i < count; ++i)
        values[turn][i] = load<Four>(columns.input.row(sycl::min(i, columns.shape[0] - 1)) + at * sizeof(float));
    }
#pragma unroll
    for (int turn = 0; turn < turns; ++turn) {
      const int at = 4 * (turn * sub_group_size + item.lane());
      for (float& weight : weights[turn].at) weight *= presence[turn];
#pragma unroll
      for (int i = 0; i < count; ++i) {
        const Four &x = values[turn][i], &w = weights[turn];
        store(
            staged + sycl::min(i, columns.shape[0] - 1) * column_pitch + at / run_size * run_pitch + at % run_size * 2,
            Words<2>{make_pair<Operand::bf16>(x[0] * w[0], x[1] * w[1]),
                     make_pair<Operand::bf16>(x[2] * w[2], x[3] * w[3])});
      }
    }
    if (!columns.norm_weight || !squares) return;
    float own = 0;
#pragma unroll
    for (int i = 0; i < count; ++i) {
#pragma unroll
      for (int turn = 0; turn < turns; ++turn) {
        const Four& x = values[turn][i];
        sums[i] += presence[turn] * (x[0] * x[0] + x[1] * x[1] + x[2] * x[2] + x[3] * x[3]);
      }
      const float total = item.reduce_lanes(sums[i], Sum{});
      own = item.lane() == i ? total : own;
    }
    if (item.lane() < count) squares[item.lane()] += own;
  }

  template <class F>
  SICKLE_INLINE FragmentSums multiply(const Item& item, const VectorRows& matrix, int tile, int stage,
                                      const std::byte* slot, const std::byte* input) const {
    Pack<const std::byte*, 2> rows;
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      const std::byte* source = matrix.row(sycl::min(tile * quads + item.lane() / quad, matrix.count() - 1), side);
      rows[side] =
          WeightStage<F>::row(item, slot, side, reinterpret_cast<uintptr_t>(source) + stage * stage_span<F>.bytes);
    }
    input += sycl::min(item.lane() / quad, columns.shape[0] - 1) * column_pitch + item.lane() % quad * run_pitch;
    StepDecoder<F> decoder(item, *codebooks);
    float sums[2][4]{};  // two chains, so that each product need not wait for the last
#pragma unroll
    for (int step = 0; step < order.steps; ++step) {
      const Pack<TileRows, 4> parts = decoder.decode(rows, step);
      const auto slice = load<Pack<Words<2>, 4>>(input + step * sizeof(SlicePairs));
#pragma unroll unrolled_for_fragments
      for (int part = 0; part < 4; ++part)
        multiply_fragments<Operand::bf16>(item, sums[part % 2], parts[part], slice[part]);
    }
    return {sums[0][0] + sums[1][0], sums[0][1] + sums[1][1], sums[0][2] + sums[1][2], sums[0][3] + sums[1][3]};
  }

  // Collective. A work-item ends one pair of one column.
  SICKLE_INLINE void write(const Item& item, const Header& header, int batch, int batch_end) const {
    const int own = item.id() % quads, column = item.id() / quads % columns.shape[0];
    const int tile = item.id() / quads / columns.shape[0], pair = (batch + tile) * quads + own;
    const bool has_pair = batch + tile < batch_end && pair < header.rows.count();
    VectorRows rows = header.rows;
    rows.select_column(column);
    const VectorRows::Extras extras = has_pair ? rows.extras<Frills::none>(pair) : VectorRows::Extras{};
    item.barrier();
    if (!has_pair) return;
    Pack<float, 2> sums{};
    float squares = 0;
#pragma unroll 4
    for (int lane = 0; lane < shape.stage_lanes; ++lane) {
      const auto part = load<Pack<float, 2>>(&totals(item, tile, lane)[column / 2 * quads + own][column % 2 * 2]);
      sums = {sums[0] + part[0], sums[1] + part[1]};
      squares += header.squares[lane][column];
    }
    const float factor = columns.norm_factor(squares);
    rows.write<Frills::none>(pair, {sums[0] * factor, sums[1] * factor}, extras, gate);
  }
};

template <class Formats>
bool plan_narrow_launch(Plan& plan, const Product& product, std::span<const Projection> projections) {
  const DeviceCaps& caps = plan.caps();
  const int pairs_per_tile = caps.sub_group_size / quad;
  NarrowArguments kernel{
      .matrices = share_by_bytes(projections, caps.compute_units,
                                 [&](int pairs) { return std::pair(1, ceil_div(pairs, pairs_per_tile)); }),
      .columns = Columns::of(product),
      .gate = gate_of(product),
      .codebooks = plan.codebooks(),
      .weights_are_ready = weights_are_constant(plan, projections)};
  const int columns = kernel.columns.count();
  int slot_bytes = 0, tiles = 0;
  for (size_t i = 0; i < projections.size(); ++i) {
    const std::optional<HeadEnding> ending = HeadEnding::plan(plan, projections[i]);
    if (!ending || (ending->gap > 1 && ending->gap < pairs_per_tile)) return false;
    kernel.endings[i] = *ending;
    kernel.row_bytes[i] = static_cast<int>(projections[i].weights.row_bytes());
    Formats::visit(projections[i].weights.type,
                   [&]<class F>(F) { slot_bytes = std::max(slot_bytes, 2 * pairs_per_tile * row_pitch<F>); });
    tiles = std::max(tiles, ceil_div(kernel.matrices.all[i].count(), pairs_per_tile * kernel.matrices.all[i].groups));
  }
  kernel.ring_bytes = ring_slots * slot_bytes;
  kernel.input_bytes = columns * column_pitch;
  kernel.lanes_with_sums = ceil_div(columns, 2);

  const int sum_bytes = kernel.lanes_with_sums * pairs_per_tile * copy_unit;
  const int spare = static_cast<int>(caps.local_memory) - int{sizeof(Header)} - 2 * copy_unit;
  const int most = std::min({max_sub_groups, caps.max_group_size / caps.sub_group_size,
                             spare / (ring_slots * slot_bytes + kernel.input_bytes + 2 * sum_bytes)});
  if (most < 1) return false;
  NarrowShape& shape = kernel.shape;
  shape.stages = ceil_div(kernel.columns.depth(), order.depth());
  const int rounds = ceil_div(shape.stages, most);
  shape.stage_lanes = ceil_div(shape.stages, rounds);
  shape.tile_lanes = std::min(most / shape.stage_lanes, tiles);
  const int sub_groups = shape.stage_lanes * shape.tile_lanes;
  // What a sub-group has for its ring and its sums.
  const int room = spare / sub_groups - kernel.input_bytes, own_tiles = ceil_div(tiles, shape.tile_lanes);
  // Each pair and column of a batch has a work-item to end it.
  const int writable = shape.stage_lanes * quad / columns;
  if (writable < 1) return false;
  const int batches = ceil_div(own_tiles, std::min((room - kernel.ring_bytes) / sum_bytes, writable));
  const int own_batch = ceil_div(own_tiles, batches);
  shape.batch = own_batch * shape.tile_lanes;
  const Grid grid{kernel.matrices.groups, sub_groups * caps.sub_group_size,
                  sizeof(Header) + sub_groups * (kernel.ring_bytes + kernel.input_bytes + own_batch * sum_bytes)};
  launch<narrow_bounds>(plan, "narrow product", grid, NarrowKernel<Formats>{kernel});
  return true;
}

}  // namespace

bool plan_narrow_product(Plan& plan, const Product& product) {
  const Tensor& input = product.input;
  const Columns columns = Columns::of(product);
  if (columns.routed || product.has_frills() || columns.count() != columns.shape[0] ||
      columns.count() > fragment_columns_for(plan.caps().sub_group_size))
    return false;
  if (input.type != Type::f32 || !input.has_dense_rows() || !input.rows_aligned_to(16)) return false;
  return for_each_kernel<QuantizedFormats>(product,
                                           [&]<class Formats>(Formats, std::span<const Projection> projections) {
                                             return plan_narrow_launch<Formats>(plan, product, projections);
                                           });
}

}  // namespace sickle
