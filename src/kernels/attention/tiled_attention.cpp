// Attention on the matrix units, for prompts and for single tokens alike. A work-group's rows are some tokens
// times the heads that share their keys, so keys and values are read once for all of them. When that leaves
// multiprocessors idle, work-groups share out the keys, and the last to finish merges their results.
#include "device/arrival.hpp"
#include "kernels/attention/cache_tiles.hpp"

namespace sickle {
namespace {

constexpr Bounds attention_bounds{.max_group_size = 256};
constexpr int header_bytes = 16;
// Merging costs about as much as this many tiles.
constexpr int min_tiles_per_split = 4;

struct AttentionShape {
  int heads_per_block, tokens_per_block;
  int blocks;  // over heads, tokens and batches
  int splits;
  int depth;    // of the ring of tiles
  int holders;  // work-items that have rows
};

struct AttentionArguments : Attention {
  AttentionShape shape;
  LiveTiles live;
  const Codebooks* codebooks;
  float* partials;
  uint32_t* counters;
  bool admits_early;  // not while two work-groups share a multiprocessor: the next ones would land unevenly
};

// The rows of one work-group.
struct Block {
  int index, token_block, first_token, first_head, batch;
  int rows, heads;

  SICKLE_INLINE Block(const AttentionArguments& of, int index) : index(index), heads(of.shape.heads_per_block) {
    // The last tokens see the most keys, so they go first.
    const int head_blocks = of.heads() / heads, per_token_block = head_blocks * of.batches();
    token_block = of.live.blocks() - 1 - index / per_token_block;
    first_token = token_block * of.shape.tokens_per_block;
    first_head = index % head_blocks * heads;
    batch = index % per_token_block / head_blocks;
    rows = sycl::min(of.shape.tokens_per_block, of.tokens() - first_token) * heads;
  }

  // Rows past the last repeat it.
  [[nodiscard]] SICKLE_INLINE int token(int row) const { return first_token + sycl::min(row, rows - 1) / heads; }
  [[nodiscard]] SICKLE_INLINE int head(int row) const { return first_head + sycl::min(row, rows - 1) % heads; }
};

// A quad's two rows, as they go through the keys.
template <Operand operand, int width>
class QueryRows {
 public:
  static constexpr int parts = width / tile_depth, query_pitch = parts + 1;

  // The queries wait in local memory: ptxas 12.8 reuses the registers of a wgmma operand that a loop does not change.
  // Only the first `holders` work-items have rows of their own.
  SICKLE_INLINE QueryRows(const Item& item, const Attention& attention, const Block& block, bool counts_sinks,
                          std::byte* local, int holders)
      : item_(item),
        attention_(attention),
        queries_(reinterpret_cast<TileRows*>(local) + (item.id() & (holders - 1)) * query_pitch) {
    Pack<TileRows, parts> queries;
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      const int token = block.token(row(side)), head = block.head(row(side));
      const auto* query =
          reinterpret_cast<const Pack<float, 2>*>(attention.queries.row(token, head, block.batch)) + lane();
      Pack<float, 2> values[width / 8]{};
      float largest = 0;
#pragma unroll
      for (int i = 0; i < width / 8; ++i) {
        if (8 * i < static_cast<int>(attention.queries.shape[0])) values[i] = query[quad * i];
        largest = sycl::fmax(largest, sycl::fmax(sycl::fabs(values[i][0]), sycl::fabs(values[i][1])));
      }
      const HalfScale range(item.reduce_lanes<quad>(largest, Max{}));
#pragma unroll
      for (int i = 0; i < width / 8; ++i)
        queries[i / 2][i % 2 * 2 + side] = make_pair<operand>(values[i][0] * range.factor, values[i][1] * range.factor);
      dot_factors_[side] = attention.dot_factor() * range.inverse;
      mask_factors_[side] = attention.mask_factor(head);
      if (attention.has_mask) masks_[side] = attention.mask_row(token, head, block.batch);
      if (counts_sinks) softmax[side] = {attention.sinks[head] * log2_e, lane() == 0 ? 1.F : 0.F};
    }
#pragma unroll
    for (int part = 0; part < parts; ++part)
      if (item.id() < holders) queries_[part] = queries[part];
  }

  [[nodiscard]] SICKLE_INLINE int row(int side) const { return item_.id() / quad * 2 + side; }

  // `meanwhile` runs while the matrix units score the keys.
  template <class Meanwhile>
  SICKLE_INLINE void attend(LiveTile tile, const std::byte* keys, const std::byte* values, const Meanwhile& meanwhile) {
    Scores scores{};
    Pack<TileRows, parts> queries;
#pragma unroll
    for (int part = 0; part < parts; ++part) queries[part] = queries_[part];
    start_tile_product<operand>(item_, scores, queries, keys);
    Words<Scores::per_row / 2> masks[2]{};
    if (attention_.has_mask && !tile.is_clear()) load_masks(tile, masks);
    meanwhile();
    finish_tile_products<0>(scores);

    each_score(scores, [&](float& score, int side, int /*i*/) { score *= dot_factors_[side]; });
    if (attention_.soft_cap != 0) each_score(scores, [&](float& score, int, int) { score = attention_.capped(score); });
    if (!tile.is_clear()) {
      const int present = attention_.key_count() - tile.first_key();
      each_score(scores, [&](float& score, int side, int i) {
        const float mask = pair_element<Operand::f16>(masks[side][i / 2], i % 2);
        score = Scores::column(item_, i) < present && mask != masked_score ? score + mask_factors_[side] * mask
                                                                           : masked_score;
      });
    }

    Pack<TileRows, keys_per_tile / tile_depth> weights;
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      float top = scores.at(side, 0);
#pragma unroll
      for (int i = 1; i < Scores::per_row; ++i) top = sycl::fmax(top, scores.at(side, i));
      const float shrink = softmax[side].raise(item_.reduce_lanes<quad>(top, Max{}));
#pragma unroll
      for (int i = 0; i < sums.per_row; ++i) sums.at(side, i) *= shrink;
#pragma unroll
      for (int i = 0; i < Scores::per_row; i += 2) {
        const float first = softmax[side].weight(scores.at(side, i)),
                    second = softmax[side].weight(scores.at(side, i + 1));
        softmax[side].total += first + second;
        weights[i / 4][i / 2 % 2 * 2 + side] = make_pair<operand>(first, second);
      }
    }
    start_tile_product<operand, Lines::are_rows>(item_, sums, weights, values);
    finish_tile_products<0>(sums);
  }

  SICKLE_INLINE void finish() {
    for (RunningSoftmax& one : softmax) one.total = item_.reduce_lanes<quad>(one.total, Sum{});
  }

  SICKLE_INLINE void write(int side, float factor, float* to) {
#pragma unroll
    for (int i = 0; i < sums.per_row; i += 2)
      if (const int at = sums.column(item_, i); at < static_cast<int>(attention_.values.shape[0]))
        store(to + at, Pack<float, 2>{sums.at(side, i) * factor, sums.at(side, i + 1) * factor});
  }

  TileSums<width> sums{};
  RunningSoftmax softmax[2];  // until finish(), each lane has the total of its own scores

 private:
  using Scores = TileSums<keys_per_tile>;

  [[nodiscard]] SICKLE_INLINE int lane() const { return item_.id() % quad; }

  template <class Change>
  SICKLE_INLINE static void each_score(Scores& scores, const Change& change) {
#pragma unroll
    for (int i = 0; i < 2 * Scores::per_row; ++i) change(scores.at(i % 2, i / 2), i % 2, i / 2);
  }

  SICKLE_INLINE void load_masks(LiveTile tile, Words<Scores::per_row / 2> (&masks)[2]) const {
#pragma unroll
    for (int i = 0; i < Scores::per_row; ++i) {
      const int key = tile.first_key() + Scores::column(item_, i / 2 * 2);
      if (key < attention_.key_count()) masks[i % 2][i / 2] = load<uint32_t>(masks_[i % 2] + 2 * int64_t{key});
    }
  }

  Item item_;
  const Attention& attention_;
  TileRows* queries_;
  float dot_factors_[2], mask_factors_[2];
  const std::byte* masks_[2]{};
};

template <class Tiles, int width>
struct TiledAttention : AttentionArguments {
  using Rows = QueryRows<Tiles::operand, width>;

  // A row's sums, then its softmax.
  static constexpr int partial_floats = width + 4;

  SICKLE_INLINE void operator()(const Item& item, const Predecessor& predecessor) const {
    if (admits_early) admit_successor();
    const Block block(*this, sycl::min(item.group() / shape.splits, shape.blocks - 1));
    const int split = item.group() - block.index * shape.splits;
    const CacheRows key_rows(keys, shared_rows(keys, block.first_head, block.batch));
    const CacheRows value_rows(values, shared_rows(values, block.first_head, block.batch));
    predecessor.wait(item);
    if (split >= shape.splits) return;

    const int* list = has_mask ? live.list(block.token_block, block.first_head, block.batch) : nullptr;
    const int tiles = list ? list[0] : live.tiles();

    const int splits = sycl::clamp(ceil_div(tiles, min_tiles_per_split), 1, shape.splits);
    if (split >= splits) return;
    const int first = split * (tiles / splits) + sycl::min(split, tiles % splits);
    const int end = first + tiles / splits + (split < tiles % splits);
    const auto tile_at = [&](int index) {
      if (index >= end) return LiveTile{};
      return list ? LiveTile{list[1 + index]} : LiveTile::of(index, (index + 1) * keys_per_tile <= key_count());
    };

    std::byte* decoded = Panel::align(item.local(header_bytes));
    std::byte* ring = decoded + 2 * Tiles::decoded_bytes;
    const int key_bytes = Tiles::slot_bytes(key_rows.row_bytes),
              slot_bytes = key_bytes + Tiles::slot_bytes(value_rows.row_bytes);
    int fetched = first, fetch_slot = 0, slot = 0;
    LiveTile upcoming = tile_at(first), tile = upcoming;
    const auto fetch = [&]() __attribute__((always_inline)) {
      if (fetched < end) {
        Tiles::fetch(item, key_rows, upcoming.first_key(), ring + fetch_slot * slot_bytes);
        Tiles::fetch(item, value_rows, upcoming.first_key(), ring + fetch_slot * slot_bytes + key_bytes);
      }
      commit_copies();
      upcoming = tile_at(++fetched);
      fetch_slot = fetch_slot + 1 == shape.depth ? 0 : fetch_slot + 1;
    };
#pragma nounroll
    for (int ahead = 1; ahead < shape.depth; ++ahead) fetch();
    Rows rows(item, *this, block, sinks && split == 0, ring + shape.depth * slot_bytes, shape.holders);
#pragma nounroll
    for (int index = first; index < end; ++index) {
      const LiveTile next = tile_at(index + 1);
      if (shape.depth == 1) {
        item.barrier();
        fetch();
      }
      wait_for_copies(shape.depth - 2);
      if constexpr (Tiles::decoded_bytes != 0) item.barrier();
      const std::byte* arrived = ring + slot * slot_bytes;
      const std::byte* key_panels = Tiles::panels(item, key_rows, tile.first_key(), arrived, decoded, *codebooks);
      const std::byte* value_panels = Tiles::panels(item, value_rows, tile.first_key(), arrived + key_bytes,
                                                    decoded + Tiles::decoded_bytes, *codebooks);
      publish_panels(item);
      rows.attend(tile, key_panels, value_panels, [&]() __attribute__((always_inline)) {
        if (shape.depth > 1) fetch();
      });
      tile = next;
      slot = slot + 1 == shape.depth ? 0 : slot + 1;
    }
    rows.finish();

#pragma unroll
    for (int side = 0; side < 2; ++side) {
      const int row = rows.row(side);
      if (row >= block.rows) continue;
      float* to = splits == 1 ? output_row(block, row) : partial(block, row) + split * partial_floats;
      rows.write(side, splits == 1 ? rows.softmax[side].normalizer() : 1, to);
      if (splits > 1 && item.id() % quad == 0) store(to + width, rows.softmax[side]);
    }
    if (splits > 1 && is_last_to_arrive(item, counters[block.index], splits, item.local<int>()))
      merge(item, block, splits);
  }

  [[nodiscard]] SICKLE_INLINE float* output_row(const Block& block, int row) const {
    return reinterpret_cast<float*>(output.row(block.head(row), block.token(row), block.batch));
  }

  [[nodiscard]] SICKLE_INLINE float* partial(const Block& block, int row) const {
    return partials +
           (block.index * shape.tokens_per_block * shape.heads_per_block + row) * shape.splits * partial_floats;
  }

  SICKLE_INLINE void merge(const Item& item, const Block& block, int splits) const {
    using Four = Pack<float, 4>;
    constexpr int in_flight = 8;
    for (int i = item.id(); i < block.rows * (width / 4); i += item.group_size()) {
      const int row = i / (width / 4), at = i % (width / 4) * 4;
      if (at >= values.shape[0]) continue;
      RunningSoftmax softmax;
      Four sums{};
      for (int first = 0; first < splits; first += in_flight) {
        RunningSoftmax others[in_flight];
        Four more[in_flight]{};
#pragma unroll
        for (int j = 0; j < in_flight; ++j) {
          const float* from = partial(block, row) + (first + j) * partial_floats;
          if (first + j < splits) others[j] = load<RunningSoftmax>(from + width), more[j] = load<Four>(from + at);
        }
#pragma unroll
        for (int j = 0; j < in_flight; ++j) {
          const float shrink = softmax.raise(others[j].top), weight = softmax.weight(others[j].top);
          softmax.total += weight * others[j].total;
#pragma unroll
          for (int k = 0; k < 4; ++k) sums[k] = sums[k] * shrink + more[j][k] * weight;
        }
      }
      for (float& sum : sums.at) sum *= softmax.normalizer();
      store(output_row(block, row) + at, sums);
    }
  }
};

template <class Tiles, int width>
bool plan_attention_launch(Plan& plan, const Attention& attention) {
  const DeviceCaps& caps = plan.caps();
  // Heads share a work-group if they share keys, values and mask.
  const auto sharing = static_cast<int>(
      attention.has_mask && attention.mask.shape[2] > 1
          ? 1
          : std::gcd(attention.heads() / attention.keys.shape[2], attention.heads() / attention.values.shape[2]));
  const int64_t shared_rows = int64_t{sharing} * attention.tokens();
  if (caps.matrix_units == MatrixUnits::none && shared_rows < 16) return false;
  const bool is_large =
      shared_rows > 64 && attention.queries.rows() > 64 * caps.compute_units && caps.local_memory > 64 << 10;
  const int group_size = caps.matrix_units == MatrixUnits::none ? 64 : is_large ? 256 : 128;

  AttentionShape shape{.heads_per_block = std::min(sharing, group_size / 2)};
  while (sharing % shape.heads_per_block != 0) --shape.heads_per_block;
  shape.tokens_per_block = std::min(group_size / 2 / shape.heads_per_block, attention.tokens());
  LiveTiles live{attention.mask, attention.tokens(), attention.key_count(), shape.tokens_per_block};
  shape.blocks = live.blocks() * (attention.heads() / shape.heads_per_block) * attention.batches();
  // Decoding tiles is more work than one small work-group can keep up with.
  const int slots = caps.compute_units * (Tiles::decoded_bytes != 0 && group_size < 256 ? 2 : 1);
  shape.splits = std::max(std::min(slots / shape.blocks, live.tiles() / min_tiles_per_split), 1);

  const auto slot_bytes = Tiles::slot_bytes(static_cast<int>(attention.keys.row_bytes())) +
                          Tiles::slot_bytes(static_cast<int>(attention.values.row_bytes()));
  using Kernel = TiledAttention<Tiles, width>;
  shape.holders =
      static_cast<int>(std::bit_ceil<unsigned>(ceil_div(shape.tokens_per_block * shape.heads_per_block, 2) * quad));
  const int query_bytes = shape.holders * Kernel::Rows::query_pitch * static_cast<int>(sizeof(TileRows));
  const int fixed_bytes = header_bytes + Panel::alignment + 2 * Tiles::decoded_bytes + query_bytes;
  const int spare = static_cast<int>(caps.local_memory) - fixed_bytes - 2 * copy_unit;
  shape.depth = std::min(spare / slot_bytes, caps.matrix_units == MatrixUnits::none ? 2 : 3);
  if (shape.depth < 1) return false;

  if (attention.has_mask) live.plan(plan);
  const int64_t partial_rows = int64_t{shape.blocks} * shape.splits * shape.tokens_per_block * shape.heads_per_block;
  auto* partials = plan.scratch<float>(shape.splits > 1 ? partial_rows * Kernel::partial_floats : 0);
  // Idle work-groups hold a place on every multiprocessor, so that the next kernel's spread evenly as they start early.
  const int groups = std::max(shape.blocks * shape.splits, caps.compute_units);
  launch<attention_bounds>(plan, "tiled attention",
                           {groups, group_size, static_cast<size_t>(fixed_bytes + shape.depth * slot_bytes)},
                           Kernel{{attention, shape, live, plan.codebooks(), partials, plan.counters(),
                                   groups <= caps.compute_units || group_size > 128}});
  return true;
}

template <template <int> class Tiles>
bool plan_by_width(Plan& plan, const Attention& attention) {
  const int64_t width = std::max(attention.keys.shape[0], attention.values.shape[0]);
  if (width <= 64) return plan_attention_launch<Tiles<64>, 64>(plan, attention);
  if (width <= 128) return plan_attention_launch<Tiles<128>, 128>(plan, attention);
  return width <= 256 && plan_attention_launch<Tiles<256>, 256>(plan, attention);
}

}  // namespace

bool plan_tiled_attention(Plan& plan, const Attention& attention) {
  if (plan.attempt([&] { return plan_short_attention(plan, attention); })) return true;
  if (!is_aligned(attention.queries, Type::f32, 8) || !is_aligned(attention.output, Type::f32, 16)) return false;
  if (!plan.caps().has_tiles || attention.key_count() == 0) return false;
  if (attention.has_mask && (!is_aligned(attention.mask, Type::f16, 4) || attention.key_count() % 2 != 0)) return false;

  const auto both = [&](const auto& test) { return test(attention.keys) && test(attention.values); };
  if (!both([](const Tensor& cache) { return cache.strides[1] <= UINT32_MAX; })) return false;
  if (both([&](const Tensor& cache) { return is_aligned(cache, Type::f16, copy_unit) && cache.shape[0] % 8 == 0; }))
    return plan_by_width<DirectTiles>(plan, attention);
  return both([&](const Tensor& cache) {
           return cache.type != Type::f32 && cache.shape[0] % 32 == 0 &&
                  is_aligned(cache, cache.type, cache.block_size == 1 ? copy_unit : std::gcd(cache.block_bytes, 4));
         }) &&
         plan_by_width<DecodedTiles>(plan, attention);
}

}  // namespace sickle
