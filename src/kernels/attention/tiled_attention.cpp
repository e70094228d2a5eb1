// Attention for many rows, which the matrix units bound. A work-group shares each tile of keys and values.
#include "device/matrix_tile.hpp"
#include "kernels/attention/blocks.hpp"
#include "kernels/attention/cache_slices.hpp"
#include "kernels/attention/staged_cache.hpp"

namespace sickle {
namespace {

static_assert(keys_per_tile == Panel::width);

// A launch to merge costs about as much as this many tiles.
constexpr int min_tiles_per_split = 3;

// A work-item has the registers to sum this many values of its rows. Wider heads go to two halves of a work-group,
// which have the same rows.
constexpr int max_held_width(MatrixUnits units) { return units >= MatrixUnits::warp ? 256 : 128; }
constexpr int wide_rows = 64;
// Only Hopper has the local memory for the heads of latent attention.
constexpr int max_head = 256, latent_keys = 576, latent_values = 512;

// One head's keys or values. Rows past the last repeat it, and are masked.
struct CacheRows {
  const std::byte* first;
  uint32_t stride;
  int count;

  SICKLE_INLINE CacheRows(const Tensor& tensor, const std::byte* first)
      : first(first), stride(static_cast<uint32_t>(tensor.strides[1])), count(static_cast<int>(tensor.shape[1])) {}

  [[nodiscard]] SICKLE_INLINE const std::byte* row(int key) const {
    return first + uint64_t{static_cast<uint32_t>(sycl::min(key, count - 1))} * stride;
  }
};

// A tile of keys or values in panels, with its heads padded with zeros to `width`.
template <int width>
constexpr int tile_bytes = width / Panel::width * square_panel_bytes;

template <int width>
SICKLE_INLINE void fetch_tile(const Item& item, const CacheRows& rows, int head_size, int first_key, std::byte* slot) {
  // Eight work-items take a line, and move on by whole turns of the swizzle.
  const int unit = item.id() % 8, keys_at_once = item.group_size() / 8;
  const auto each_unit = [&](const auto& copy) SICKLE_INLINE_LAMBDA {
    std::byte* to = slot + Panel::offset(item.id() / 8, unit);
#pragma nounroll
    for (int key = item.id() / 8; key < keys_per_tile; key += keys_at_once, to += keys_at_once * Panel::line_bytes) {
      const std::byte* row = rows.row(first_key + key);
#pragma unroll
      for (int panel = 0; panel < width / Panel::width; ++panel)
        copy(to + panel * square_panel_bytes, row, panel * Panel::line_bytes + unit * copy_unit);
    }
  };
  if (head_size == width)
    each_unit([](std::byte* to, const std::byte* row, int at) { start_copy(to, row + at); });
  else
    each_unit([&](std::byte* to, const std::byte* row, int at) {
      start_padded_copy(to, row + at, at < 2 * head_size ? copy_unit : 0);
    });
}

// A quad's two rows, as they go through the keys.
template <Operand operand, int key_width>
class QueryRows {
 public:
  static constexpr int parts = key_width / tile_depth, query_pitch = parts + 1;
  static constexpr int width = std::min(key_width, max_held_width(target_matrix_units)),
                       halves = key_width > width ? 2 : 1;

  // The queries wait in local memory: ptxas 12.8 reuses the registers of a wgmma operand that a loop does not change.
  // Only the first `holders` work-items have rows of their own.
  SICKLE_INLINE QueryRows(const Item& item, const Attention& attention, const Block& block, bool counts_sinks,
                          std::byte* local, int holders)
      : item_(item),
        attention_(attention),
        queries_(reinterpret_cast<TileRows*>(local) + (item.id() & (holders - 1)) * query_pitch) {
    constexpr int together = key_width <= 128 && !SICKLE_JOINT_MATRIX ? 2 : 1;  // as registers allow
#pragma unroll
    for (int first = 0; first < 2; first += together) {
      Query queries[together];
#pragma unroll
      for (int i = 0; i < together; ++i) queries[i] = load_query(block, first + i);
#pragma unroll
      for (int i = 0; i < together; ++i) stage_query(queries[i], first + i, item.id() < holders);
    }
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      const int head = block.head(row(side));
      mask_factors_[side] *= attention.mask_factor(head);
      if (attention.has_mask) mask_rows_[side] = attention.mask_row(block.token(row(side)), head, block.batch);
      if (counts_sinks) softmax[side] = {attention.sinks[head] * log2_e, lane() == 0 ? 1.F : 0.F};
    }
  }

  [[nodiscard]] SICKLE_INLINE int row(int side) const { return (item_.id() / quad * 2 + side) - half_ * wide_rows; }

  // A tile's masks are loaded while the one before is under way, where there are the registers to hold them.
  SICKLE_INLINE void expect(LiveTile tile) {
    if (!SICKLE_JOINT_MATRIX) load_masks(tile);
  }

  // `meanwhile` runs while the matrix units score the keys, and `midway` when they have.
  template <class Meanwhile, class Midway>
  SICKLE_INLINE void attend(LiveTile tile, LiveTile next, const std::byte* keys, const std::byte* values,
                            const Meanwhile& meanwhile, const Midway& midway) {
    Scores scores{};
    constexpr int at_once = SICKLE_JOINT_MATRIX ? 4 : key_width > max_head ? parts / 3 : parts;  // as registers allow
    constexpr int unrolled = SICKLE_JOINT_MATRIX ? 1 : parts / at_once;
#pragma unroll unrolled
    for (int first = 0; first < parts; first += at_once) {
      if (first > 0) finish_tile_products<0>(scores);
      Pack<TileRows, at_once> queries;
#pragma unroll
      for (int part = 0; part < at_once; ++part) queries[part] = queries_[first + part];
      start_tile_product<operand>(item_, scores, queries, keys + first / 4 * square_panel_bytes);
    }

    meanwhile();
    finish_tile_products<0>(scores);

    midway();

    // Without a cap, this factor can wait for the exponential's own multiply.
    Pack<float, 2> factors{dot_factors_[0], dot_factors_[1]};
    if (attention_.soft_cap != 0) {
      each_score(scores, [&](float& score, int side, int /*i*/) { score = attention_.capped(score * factors[side]); });
      factors = {1, 1};
    }
    if (!tile.is_clear()) {
      if (SICKLE_JOINT_MATRIX) masks_[0] = masks_[1] = {}, load_masks(tile);
      each_score(scores, [&](float& score, int side, int i) {
        const float mask = pair_element<Operand::f16>(masks_[side][i / 2], i % 2);
        score = mask != masked_score ? score + mask_factors_[side] * mask : masked_score;
      });
      if (const int present = attention_.key_count() - tile.first_key(); present < keys_per_tile)
        each_score(scores, [&](float& score, int /*side*/, int i) {
          score = Scores::column(item_, i) < present ? score : masked_score;
        });
    }

    Pack<TileRows, keys_per_tile / tile_depth> weights;
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      float tops[] = {scores.at(side, 0), scores.at(side, 1)};
#pragma unroll
      for (int i = 2; i < Scores::per_row; ++i) tops[i % 2] = sycl::fmax(tops[i % 2], scores.at(side, i));
      const float top = item_.reduce_lanes<quad>(sycl::fmax(tops[0], tops[1]), Max{}) * factors[side];
      if (item_.any_lane(top > softmax[side].top)) {
        const float shrink = softmax[side].raise(top);
#pragma unroll
        for (int i = 0; i < sums.per_row; ++i) sums.at(side, i) *= shrink;
      }
    }
#pragma unroll
    for (int i = 0; i < Scores::per_row; i += 2) {
#pragma unroll
      for (int side = 0; side < 2; ++side) {
        const float first = softmax[side].weight(scores.at(side, i), factors[side]),
                    second = softmax[side].weight(scores.at(side, i + 1), factors[side]);
        softmax[side].total += first + second;
        weights[i / 4][i / 2 % 2 * 2 + side] = make_pair<operand>(first, second);
      }
    }
    start_tile_product<operand, Lines::are_rows>(item_, sums, weights, values + half_ * tile_bytes<width>);
    expect(next);
    finish_tile_products<0>(sums);
  }

  SICKLE_INLINE void finish() {
    for (RunningSoftmax& one : softmax) one.total = item_.reduce_lanes<quad>(one.total, Sum{});
  }

  SICKLE_INLINE void write(int side, float factor, float* to) {
#pragma unroll
    for (int i = 0; i < sums.per_row; i += 2)
      if (const int at = half_ * width + sums.column(item_, i); at < static_cast<int>(attention_.values.shape[0]))
        store(to + at, Pack<float, 2>{sums.at(side, i) * factor, sums.at(side, i + 1) * factor});
  }

  TileSums<width> sums{};
  RunningSoftmax softmax[2];  // until finish(), each lane has the total of its own scores

 private:
  using Scores = TileSums<keys_per_tile>;
  using Query = Pack<Pack<float, 2>, key_width / 8>;  // this lane's share

  [[nodiscard]] SICKLE_INLINE int lane() const { return item_.id() % quad; }

  [[nodiscard]] SICKLE_INLINE Query load_query(const Block& block, int side) const {
    const std::byte* from = attention_.queries.row(block.token(row(side)), block.head(row(side)), block.batch);
    Query query{};
#pragma unroll
    for (int i = 0; i < key_width / 8; ++i)
      if (8 * i < static_cast<int>(attention_.queries.shape[0]))
        query[i] = reinterpret_cast<const Pack<float, 2>*>(from)[quad * i + lane()];
    return query;
  }

  SICKLE_INLINE void load_masks(LiveTile tile) {
    if (!attention_.has_mask || tile.is_clear()) return;
    const int first = tile.first_key() + Scores::column(item_, 0), present = attention_.key_count() - first;
#pragma unroll
    for (int i = 0; i < Scores::per_row; ++i)
      if (i / 2 * 8 < present)
        masks_[i % 2][i / 2] = load<uint32_t>(mask_rows_[i % 2] + 2 * int64_t{first} + i / 2 * 16);
  }

  // A query takes the scale. That leaves a power of two, by which a dot product multiplies exactly.
  SICKLE_INLINE void stage_query(const Query& query, int side, bool is_holder) {
    constexpr float negligible = 0x1p-40F;  // and a mask divided by it stays finite
    float largest = 0;
#pragma unroll
    for (const Pack<float, 2>& two : query.at)
      largest = sycl::fmax(largest, sycl::fmax(sycl::fabs(two[0]), sycl::fabs(two[1])));
    const HalfScale range(
        sycl::fmax(item_.reduce_lanes<quad>(largest, Max{}) * sycl::fabs(attention_.dot_factor()), negligible));
    const float factor = attention_.dot_factor() * range.factor;
#pragma unroll
    for (int i = 0; i < key_width / 8; ++i)
      if (is_holder) queries_[i / 2][i % 2 * 2 + side] = make_pair<operand>(query[i][0] * factor, query[i][1] * factor);
    dot_factors_[side] = range.inverse;
    mask_factors_[side] = attention_.soft_cap != 0 ? 1 : range.factor;
  }

  template <class Change>
  SICKLE_INLINE static void each_score(Scores& scores, const Change& change) {
#pragma unroll
    for (int i = 0; i < 2 * Scores::per_row; ++i) change(scores.at(i % 2, i / 2), i % 2, i / 2);
  }

  Item item_;
  const Attention& attention_;
  TileRows* queries_;
  float dot_factors_[2], mask_factors_[2];
  const std::byte* mask_rows_[2]{};
  Words<Scores::per_row / 2> masks_[2]{};
  int half_ = halves == 1 ? 0 : item_.uniform_sub_group() / (wide_rows / 2 / quads);
};

// The tiles that a block sees, and how many work-groups share them out.
struct BlockTiles {
  const int* list;
  int count, splits;

  SICKLE_INLINE BlockTiles(const BlockedAttention& of, const Block& block)
      : list(of.has_mask ? of.live.list(block.token_block, block.first_head, block.batch) : nullptr),
        count(list ? *static_cast<const volatile int*>(list) : of.live.tiles()),
        splits(sycl::clamp(ceil_div(count, min_tiles_per_split), 1, of.splits)) {}
};

template <Operand operand, int width, int resident>
struct TiledAttention : BlockedAttention {
  using Rows = QueryRows<operand, width>;
  static constexpr int value_width = std::min(width, latent_values);

  int values_start, slot_bytes;  // the first is zero if the values are in the keys
  int depth;                     // of the ring of tiles
  int holders;                   // work-items that have rows
  // The second half of the work-group meets each barrier half a tile later in its work than the first, so that
  // one's softmax runs beside the other's products. Each barrier then publishes the tile after the present one.
  bool is_staggered;

  SICKLE_INLINE void operator()(const Item& item, const Predecessor& predecessor) const {
    if ((width > max_head || resident > 1) && !SICKLE_WGMMA) return;  // never planned, and slow to compile
    admit_successor();
    const Block block = this->block(sycl::min(item.group() / splits, blocks() - 1));
    const int split = item.group() - block.index * splits;
    const CacheRows key_rows(keys, shared_rows(keys, block.first_head, block.batch));
    const CacheRows value_rows(values, shared_rows(values, block.first_head, block.batch));
    const auto [list, tiles, used] = BlockTiles(*this, block);
    if (split >= used) {
      predecessor.wait(item);
      return;
    }
    const int first = split * (tiles / used) + sycl::min(split, tiles % used);
    const int end = first + tiles / used + (split < tiles % used);
    const auto tile_at = [&](int index) {
      if (index >= end) return LiveTile{};
      return list ? LiveTile{list[1 + index]} : LiveTile::of(index, (index + 1) * keys_per_tile <= key_count());
    };

    std::byte* ring = Panel::align(item.local());
    int fetched = first, fetch_slot = 0, slot = 0;
    predecessor.wait(item);
    LiveTile upcoming = tile_at(first), tile = upcoming;
    const auto fetch = [&]() SICKLE_INLINE_LAMBDA {
      if (fetched < end) {
        std::byte* to = ring + fetch_slot * slot_bytes;
        fetch_tile<width>(item, key_rows, static_cast<int>(keys.shape[0]), upcoming.first_key(), to);
        if (values_start != 0)
          fetch_tile<value_width>(item, value_rows, value_size(), upcoming.first_key(), to + values_start);
      }
      commit_copies();
      upcoming = tile_at(++fetched);
      fetch_slot = fetch_slot + 1 == depth ? 0 : fetch_slot + 1;
    };
    const auto publish = [&](int pending) SICKLE_INLINE_LAMBDA {
      wait_for_copies(pending);
      publish_panels(item);
    };
    const bool is_ahead = SICKLE_WGMMA && is_staggered && 2 * item.uniform_sub_group() >= item.sub_groups();
#pragma nounroll
    for (int ahead = 1 + is_ahead; ahead < depth; ++ahead) fetch();
    Rows rows(item, *this, block, sinks && split == 0, ring + depth * slot_bytes, holders);
    rows.expect(tile);
    if (is_staggered) publish(depth - 2 - is_ahead);
#pragma nounroll
    for (int index = first; index < end; ++index) {
      const LiveTile next = tile_at(index + 1);
      if (depth == 1) {
        item.barrier();
        fetch();
      }
      if (!is_ahead) publish(depth - 2 - is_staggered);
      const std::byte* arrived = ring + slot * slot_bytes;
      rows.attend(
          tile, next, arrived, arrived + values_start,
          [&]() SICKLE_INLINE_LAMBDA {
            if (depth > 1) fetch();
          },
          [&]() SICKLE_INLINE_LAMBDA {
            if (is_ahead) publish(depth - 3);
          });
      tile = next;
      slot = slot + 1 == depth ? 0 : slot + 1;
    }
    rows.finish();

#pragma unroll
    for (int side = 0; side < 2; ++side) {
      const int row = rows.row(side);
      if (row >= block.rows) continue;
      float* to = used == 1 ? output_row(block, row) : partials_of(block).at(row, split);
      rows.write(side, used == 1 ? rows.softmax[side].normalizer() : 1, to);
      if (used > 1 && item.id() % quad == 0) store(to + value_size(), rows.softmax[side]);
    }
  }
};

// The last work-group to finish would take too long over so many rows, so merging is a launch of its own.
void plan_merge(Plan& plan, const BlockedAttention& attention) {
  constexpr int group_size = 128;
  const int rows = std::max(4 * group_size / attention.value_size(), 1);
  const int groups = ceil_div(attention.tokens_per_block * attention.heads_per_block, rows);
  launch(plan, "merge attention", {int64_t{attention.blocks()} * groups, group_size}, [=](const Item& item) {
    const Block block = attention.block(item.group() / groups);
    const int used = BlockTiles(attention, block).splits, first = item.group() % groups * rows;
    if (used > 1)
      attention.write_output<12>(item, block, attention.partials_of(block), used, first,
                                 sycl::min(first + rows, block.rows));
  });
}

template <Operand operand, int width, int resident = 1>
bool plan_tiled_launch(Plan& plan, const BlockedAttention& attention, int group_size) {
  using Kernel = TiledAttention<operand, width, resident>;
  const DeviceCaps& caps = plan.caps();
  Kernel kernel{attention, attention.values_are_in_keys() ? 0 : tile_bytes<width>};
  kernel.slot_bytes = std::max(tile_bytes<width>, kernel.values_start + tile_bytes<Kernel::value_width>);
  kernel.holders =
      static_cast<int>(std::bit_ceil<unsigned>(ceil_div(kernel.tokens_per_block * kernel.heads_per_block, 2) * quad));
  const int query_bytes = kernel.holders * Kernel::Rows::query_pitch * static_cast<int>(sizeof(TileRows));
  const int fixed_bytes = Panel::alignment + query_bytes;
  const int room = (static_cast<int>(caps.local_memory) - fixed_bytes - 2 * copy_unit) / kernel.slot_bytes;
  if (room < 1) return false;
  kernel.is_staggered = caps.matrix_units == MatrixUnits::warp_group && kernel.holders == 256 && room >= 4;
  kernel.depth = std::min(room, kernel.is_staggered ? 5 : caps.matrix_units == MatrixUnits::none ? 2 : 3);
  // Idle work-groups hold a place on every multiprocessor, so that the next kernel's spread evenly as they start early.
  const int groups = std::max(kernel.blocks() * kernel.splits, caps.compute_units);
  launch<Bounds{256, resident}>(
      plan, "tiled attention",
      {groups, group_size, static_cast<size_t>(fixed_bytes + kernel.depth * kernel.slot_bytes)}, kernel);
  if (attention.splits > 1) plan_merge(plan, attention);
  return true;
}

template <Operand operand>
bool plan_by_width(Plan& plan, const BlockedAttention& attention, int group_size) {
  const int64_t width = std::max(attention.keys.shape[0], attention.values.shape[0]);
  // Small heads spend most time on the softmax, which a second work-group's products can hide. Two large ones must
  // make do with fewer registers.
  if (width <= 64 && group_size == 256 && plan.caps().matrix_units == MatrixUnits::warp_group)
    return plan_tiled_launch<operand, 64, 2>(plan, attention, group_size);
  if (width <= 64) return plan_tiled_launch<operand, 64>(plan, attention, group_size);
  if (width <= 128) return plan_tiled_launch<operand, 128>(plan, attention, group_size);
  if (width <= max_head) return plan_tiled_launch<operand, max_head>(plan, attention, group_size);
  return plan_tiled_launch<operand, latent_keys>(plan, attention, group_size);
}

void split_keys(Plan& plan, BlockedAttention& attention) {
  attention.split(plan, plan.caps().compute_units * (attention.keys.shape[0] <= 64 ? 2 : 1),
                  attention.live.tiles() / min_tiles_per_split);
}

bool plan_on_staged_cache(Plan& plan, BlockedAttention attention, int group_size) {
  const Tensor keys = attention.keys, values = attention.values;
  if (!has_whole_slices(keys) || !has_whole_slices(values) || keys.shape[2] != values.shape[2] ||
      keys.shape[3] != attention.batches() || values.shape[3] != attention.batches())
    return false;
  const auto planes = static_cast<int>(keys.shape[2] * keys.shape[3]), blocks_per_plane = attention.planes / planes;
  const int64_t fitting = Plan::scratch_budget / (StagedCache::plane_bytes(keys) + StagedCache::plane_bytes(values));
  const auto at_once = static_cast<int>(ceil_div(planes, ceil_div(planes, std::max<int64_t>(fitting, 1))));
  const StagedCache staged_keys(plan, keys, at_once), staged_values(plan, values, at_once);
  attention.planes = at_once * blocks_per_plane;
  split_keys(plan, attention);
  for (int first = 0; first < planes; first += at_once) {
    const int count = std::min(at_once, planes - first);
    attention.keys = staged_keys.stage(plan, first, count);
    attention.values = staged_values.stage(plan, first, count);
    attention.first_plane = first * blocks_per_plane;
    attention.planes = count * blocks_per_plane;
    if (!plan_by_width<Operand::bf16>(plan, attention, group_size)) return false;
  }
  return true;
}

}  // namespace

bool plan_tiled_attention(Plan& plan, const Attention& attention) {
  if (!plan.caps().has_tiles || (attention.has_mask && !LiveTiles::can_read(attention.mask))) return false;
  const DeviceCaps& caps = plan.caps();
  const int64_t shared_rows = int64_t{attention.sharing_heads()} * attention.tokens();
  const bool is_large =
      shared_rows > 64 && attention.queries.rows() > 64 * caps.compute_units && caps.local_memory > 64 << 10;
  const int64_t width = std::max(attention.keys.shape[0], attention.values.shape[0]);
  if (width > max_head && (caps.matrix_units != MatrixUnits::warp_group || attention.keys.shape[0] > latent_keys ||
                           attention.values.shape[0] > latent_values))
    return false;
  const bool is_wide = width > max_held_width(caps.matrix_units);
  const int group_size = is_wide ? 256 : caps.matrix_units == MatrixUnits::none ? 64 : is_large ? 256 : 128;
  BlockedAttention blocked(attention, is_wide ? wide_rows : group_size / 2);
  if (attention.has_mask) blocked.live.plan(plan);

  const Type type = attention.keys.type;
  const auto is_direct = [&](const Tensor& cache) {
    return is_aligned(cache, type, copy_unit) && cache.shape[0] % 8 == 0;
  };
  if ((type != Type::f16 && type != Type::bf16) || !is_direct(attention.keys) || !is_direct(attention.values))
    return plan_on_staged_cache(plan, blocked, group_size);
  split_keys(plan, blocked);
  return type == Type::f16 ? plan_by_width<Operand::f16>(plan, blocked, group_size)
                           : plan_by_width<Operand::bf16>(plan, blocked, group_size);
}

}  // namespace sickle
