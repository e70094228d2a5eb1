// Matrix times matrix on the matrix units. The weights are the A operand: each sub-group streams its own rows
// through local memory and decodes them into registers while the previous step multiplies. The input is the
// B operand, which the work-group shares.
#pragma once

#include "device/shared_stream.hpp"
#include "kernels/launch.hpp"
#include "kernels/matmul/tiled_output.hpp"
#include "kernels/matmul/tiled_shape.hpp"
#include "kernels/matmul/weight_stage.hpp"

namespace sickle {

// A sub-group's rows, a stage at a time.
template <class F>
class WeightStages {
 public:
  using Stage = WeightStage<F>;

  SICKLE_INLINE WeightStages(const Item& item, const RowPairs& pairs, int first_pair, int first_byte, int bytes,
                             std::byte* rings, int depth)
      : item_(item),
        pairs_(pairs),
        first_pair_(first_pair + item.uniform_sub_group() * quads),
        fetched_(first_byte),
        end_(first_byte + bytes),
        ring_(rings + item.uniform_sub_group() * depth * Stage::bytes),
        depth_(depth) {
#pragma unroll
    for (int side = 0; side < 2; ++side)
      addresses_[side] = reinterpret_cast<uintptr_t>(pairs.row(first_pair + item.id() / quad, side)) + first_byte;
#pragma nounroll
    for (int slot = 0; slot < depth; ++slot) fetch();
  }

  // Where this quad's two rows are.
  SICKLE_INLINE Pack<const std::byte*, 2> next() {
    wait_for_copies(depth_ - 1);
    item_.sub_group_barrier();
    Pack<const std::byte*, 2> rows;
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      rows[side] = Stage::row(item_, ring_ + slot_ * Stage::bytes, side, addresses_[side]);
      addresses_[side] += Stage::span.bytes;
    }
    return rows;
  }

  SICKLE_INLINE void release() {
    item_.sub_group_barrier();
    fetch();
  }

 private:
  SICKLE_INLINE void fetch() {
    Stage::fetch(item_, ring_ + slot_ * Stage::bytes, pairs_, first_pair_, fetched_, end_ - fetched_);
    commit_copies();
    fetched_ += Stage::span.bytes;
    slot_ = slot_ + 1 == depth_ ? 0 : slot_ + 1;
  }

  Item item_;
  RowPairs pairs_;
  int first_pair_, fetched_, end_;
  std::byte* ring_;
  int depth_, slot_ = 0;
  uint32_t addresses_[2]{};  // their low bits are the rows' skews
};

struct TiledArguments {
  Matrices matrices;
  Tiling tiling;
  TiledInput input;
  TiledShape shape;
  Gate gate;
  const Codebooks* codebooks;
  float* partials;
  uint32_t* counters;
  int row_bytes;
  int matrices_in_plane;  // the weights' third extent
  bool weights_are_ready;
};

template <class F, int width>
struct TiledKernel : TiledArguments {
  static constexpr StageOrder order = order_of<F>;
  static constexpr int panel_bytes = width * Panel::line_bytes;

  using Weights = WeightStages<F>;
  using InputStream = SharedStream<panel_bytes>;
  static_assert(InputStream::state_bytes + sizeof(int) <= TiledShape::header_bytes);

  SICKLE_INLINE void operator()(const Item& item, const Predecessor& predecessor) const {
    // These are never planned, and slow to compile.
    if (width > widest_tile(target_matrix_units) || (F::type == Type::f32 && !rounds_float32(target_matrix_units)))
      return;
    // Work-groups that need the same weights run at the same time. Each expert has weights of its own.
    const int place = item.group() / shape.splits, split = item.group() % shape.splits;
    const int tile = tiling.tile_experts ? place / matrices.groups : place % input.tiles;
    const int group = tiling.tile_experts ? place % matrices.groups : place / input.tiles;
    RowPairs pairs = choose(matrices.all, matrices.index_of_group(group));
    const int first_pair = (group - pairs.first_group) * (item.group_size() / quad);
    const int first_stage = input.stages * split / shape.splits;
    const int stages = input.stages * (split + 1) / shape.splits - first_stage;

    admit_successor();
    if (!weights_are_ready) predecessor.wait(item);
    if (tiling.tile_experts) {
      const int expert = tiling.tile_experts[input.first_tile + tile];
      if (expert == Tiling::unused) return;
      pairs.select_matrix(expert % matrices_in_plane, 0);
    } else {
      const int matrix = (input.first_tile + tile) / tiling.tiles_per_matrix;
      pairs.select_matrix(matrix % matrices_in_plane, matrix / matrices_in_plane);
    }

    auto* columns = item.local<TileColumn>(TiledShape::header_bytes);
    std::byte* panels = Panel::align(item.local(TiledShape::header_bytes + width * sizeof(TileColumn)));
    InputStream stream(item, panels, item.local(), shape.input_slots);
    const int first_byte = first_stage * stage_span<F>.bytes;
    Weights weights(item, pairs, first_pair, first_byte,
                    sycl::min(stages * stage_span<F>.bytes, row_bytes - first_byte),
                    panels + shape.input_slots * panel_bytes, shape.weight_depth);

    if (weights_are_ready) predecessor.wait(item);
    stream.start(input.panels + (int64_t{tile} * input.stages + first_stage) * order.steps * panel_bytes,
                 stages * order.steps);
    for (int line = item.id(); line < width; line += item.group_size())
      columns[line] = input.columns[tile * width + line];

    TileSums<width> sums{};
    if constexpr (F::type == Type::f32)
      multiply_scaled(item, weights, stream, stages, sums);
    else
      multiply(item, weights, stream, stages, sums);

    TileOutput output(item, sums, panels);
    if (shape.splits > 1 &&
        !output.gather(partials + int64_t{place} * shape.splits * (item.group_size() / 2 * width), split, shape.splits,
                       counters[place], item.local<int>(InputStream::state_bytes)))
      return;
    output.write<4>(pairs, first_pair, columns, gate);
  }

  // Each step is decoded while the one before multiplies. No product may be in flight when the loop turns:
  // ptxas 12.8 would take its operand's registers for free. The last turn decodes stale bytes, which nothing uses.
  SICKLE_INLINE void multiply(const Item& item, Weights& weights, InputStream& stream, int stages,
                              TileSums<width>& sums) const {
    StepDecoder<F> decoder(item, *codebooks);
    Pack<const std::byte*, 2> rows = weights.next();
    Pack<TileRows, 4> parts = decoder.decode(rows, 0);

#pragma nounroll
    for (int stage = 0; stage < stages; ++stage) {
#pragma unroll
      for (int step = 0; step < order.steps; ++step) {
        start_tile_product<operand_for(F::type)>(item, sums, parts, stream.next());
        if (step == order.steps - 1) weights.release();
        if (step > 0) {
          finish_tile_products<1>(sums);
          stream.release();
        }
        if (step == order.steps - 1) rows = weights.next();
        parts = decoder.decode(rows, (step + 1) % order.steps);
      }
      pin_tile_rows(parts);
      finish_tile_products<0>(sums);
      stream.release();
    }
  }

  // A step may change its rows' scales, so it is decoded only when the sums are free. Other sub-groups multiply
  // meanwhile.
  SICKLE_INLINE void multiply_scaled(const Item& item, Weights& weights, InputStream& stream, int steps,
                                     TileSums<width>& sums) const {
    ScalingDecoder decoder(item);
    Pack<float, 2> units{};  // of each row's sums
#pragma nounroll
    for (int step = 0; step < steps; ++step) {
      Pack<TileRows, 4> parts = decoder.decode(weights.next());
      const Pack<float, 2> changes{units[0] * decoder.range(0).factor, units[1] * decoder.range(1).factor};
      if (item.any_lane(changes[0] != 1 || changes[1] != 1)) scale_rows(sums, changes);
      units = {decoder.range(0).inverse, decoder.range(1).inverse};
      start_tile_product<Operand::f16>(item, sums, parts, stream.next());
      weights.release();
      finish_tile_products<0>(sums);
      stream.release();
    }
    scale_rows(sums, units);
  }

  SICKLE_INLINE static void scale_rows(TileSums<width>& sums, const Pack<float, 2>& factors) {
#pragma unroll
    for (int i = 0; i < 2 * sums.per_row; ++i) sums.at(i % 2, i / 2) *= factors[i % 2];
  }
};

}  // namespace sickle
