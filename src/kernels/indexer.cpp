// DeepSeek's indexer. A key's score for a token is a weighted sum over the heads of relu(query . key), plus the mask.
#include "device/fragments.hpp"
#include "formats/any_type.hpp"
#include "formats/operands.hpp"
#include "kernels/activations.hpp"
#include "kernels/compose.hpp"
#include "kernels/matmul/general.hpp"

namespace sickle {
namespace {

struct Indexing {
  Tensor queries;  // [size, heads, tokens, sequences]
  Tensor keys;     // [size, keys, 1, sequences]
  Tensor weights;  // [heads, tokens, 1, sequences]
  FloatView mask;
  Tensor scores;
};

// The scores decide which keys are seen at all, so a value goes to the matrix units as the sum of two bf16.
struct SplitSlice {
  SlicePairs high, low;

  SICKLE_INLINE static SplitSlice of(const Pack<float, slice_size>& values) {
    SplitSlice split;
#pragma unroll
    for (int i = 0; i < slice_size / 2; ++i) {
      const float first = values[2 * i], second = values[2 * i + 1];
      const uint32_t high = split.high[i] = make_pair<Operand::bf16>(first, second);
      split.low[i] = make_pair<Operand::bf16>(first - pair_element<Operand::bf16>(high, 0),
                                              second - pair_element<Operand::bf16>(high, 1));
    }
    return split;
  }
};

// A work-group keeps some tokens' queries in local memory, and each sub-group passes its keys by them in registers.
struct ScoreKeys : Indexing {
  static constexpr int group_size = 256, max_slices = 8, max_columns = 64;

  // One head of one token. The weight's unit spreads the columns over the banks.
  struct Column {
    SlicePairs high[max_slices], low[max_slices];
    float weight;
  };
  using HeldKeys = SplitSlice[2][max_slices / quad];

  const Codebooks* codebooks;
  Indexer places;
  int padded_heads, tokens_per_group, keys_per_group;

  [[nodiscard]] SICKLE_INLINE int slices() const { return static_cast<int>(keys.shape[0]) / slice_size; }

  SICKLE_INLINE void operator()(const Item& item, int64_t group) const {
    if (!target_has_fragments) return;
    Coordinates at = places.element(group);
    at.i1 *= tokens_per_group;
    const auto tokens = static_cast<int>(std::min<int64_t>(tokens_per_group, scores.shape[1] - at.i1));
    stage_queries(item, at, tokens);
    item.barrier();
    const int64_t end = sycl::min((at.i0 + 1) * keys_per_group, scores.shape[0]);
#pragma nounroll
    for (int64_t first = at.i0 * keys_per_group + item.sub_group() * 2 * quads; first < end;
         first += 2 * group_size / quad) {
      HeldKeys held;
#pragma unroll unrolled_for_fragments
      for (int side = 0; side < 2; ++side)
        load_key(item, keys.row(sycl::min(first + side * quads + item.lane() / quad, end - 1), 0, at.i3), held[side]);
      const int side = item.lane() % quad;
      const int64_t key = first + side * quads + item.lane() / quad;
      const bool writes = side < 2 && key < end;
#pragma nounroll
      for (int token = 0; token < tokens; ++token) {
        const Coordinates place{key, at.i1 + token, 0, at.i3};
        const float bias = writes ? mask.from(place)[0] : 0;
        const Pack<float, 2> totals = score(item, held, item.local<Column>() + token * padded_heads);
        if (writes) store(address(scores, place), bias + (side == 0 ? totals[0] : totals[1]));
      }
    }
  }

  // Tokens, heads and slices past the last are zeros.
  SICKLE_INLINE void stage_queries(const Item& item, const Coordinates& at, int tokens) const {
#pragma unroll
    for (int first = 0; first < max_columns * max_slices; first += group_size) {
      const int unit = first + item.id(), slice = unit % max_slices, head = unit / max_slices % padded_heads;
      const int64_t token = at.i1 + unit / max_slices / padded_heads;
      const bool is_head = head < queries.shape[1] && token < at.i1 + tokens;
      Pack<float, slice_size> values{};
      if (is_head && slice < slices())
        values = load<decltype(values)>(queries.row(head, token, at.i3) + slice * sizeof values);
      Column& column = item.local<Column>()[unit / max_slices];
      if (slice == 0) column.weight = is_head ? weights.at<float>(head, token, 0, at.i3) : 0;
      const SplitSlice split = SplitSlice::of(values);
      column.high[slice] = split.high;
      column.low[slice] = split.low;
    }
  }

  SICKLE_INLINE void load_key(const Item& item, const std::byte* row, SplitSlice (&held)[max_slices / quad]) const {
    Pack<float, slice_size> values[max_slices / quad];
    CacheFormats::visit(keys.type, [&]<class F>(F) SICKLE_INLINE_LAMBDA {
#pragma unroll unrolled_for_fragments
      for (int i = 0; i < max_slices / quad; ++i) {
        const int slice = sycl::min(quad * i + item.lane() % quad, slices() - 1);
        if constexpr (Quantized<F>)
          values[i] = decode<F>(row, slice, *codebooks);
        else
          values[i] = load_run<slice_size, FormatList<F>>(row + slice * slice_size * F::block_bytes, F::type);
      }
    });
#pragma unroll unrolled_for_fragments
    for (int i = 0; i < max_slices / quad; ++i) held[i] = SplitSlice::of(values[i]);
  }

  // For the quad's two keys.
  SICKLE_INLINE Pack<float, 2> score(const Item& item, const HeldKeys& held, const Column* heads) const {
    const int lane = item.lane() % quad;
    Pack<float, 2> totals{};
#pragma nounroll
    for (const Column* end = heads + padded_heads; heads != end; heads += fragment_columns) {
      const Column& own = heads[item.lane() / quad % fragment_columns];
      float dots[3][4]{};  // high by high, high by low, low by high
#pragma unroll unrolled_for_fragments
      for (int i = 0; i < max_slices / quad; ++i) {
        const SplitSlice query{own.high[quad * i + lane], own.low[quad * i + lane]};
#pragma unroll unrolled_for_fragments
        for (int word = 0; word < slice_size / 2; word += 2) {
#pragma unroll unrolled_for_fragments
          for (int term = 0; term < 3; ++term) {
            const auto key = [&](int side, int at) { return (term == 2 ? held[side][i].low : held[side][i].high)[at]; };
            const SlicePairs& b = term == 1 ? query.low : query.high;
            multiply_fragments<Operand::bf16>(item, dots[term],
                                              {key(0, word), key(1, word), key(0, word + 1), key(1, word + 1)},
                                              {b[word], b[word + 1]});
          }
        }
      }
#pragma unroll
      for (int i = 0; i < 4; ++i)
        if (2 * lane < fragment_columns)
          totals[i / 2] += relu(dots[0][i] + (dots[1][i] + dots[2][i])) * heads[2 * lane + i % 2].weight;
    }
    return {item.reduce_lanes<quad>(totals[0], Sum{}), item.reduce_lanes<quad>(totals[1], Sum{})};
  }
};

bool plan_on_fragments(Plan& plan, const Indexing& op) {
  const DeviceCaps& caps = plan.caps();
  const auto [size, heads, tokens, sequences] = op.queries.shape;
  if (!caps.has_fragments() || size == 0 || size % slice_size != 0 || size > ScoreKeys::max_slices * slice_size ||
      heads > ScoreKeys::max_columns)
    return false;
  const int key_alignment = op.keys.block_size == 1 ? copy_unit : std::gcd(op.keys.block_bytes, copy_unit);
  if (!has_vector_runs(op.queries, slice_size) || !CacheFormats::contains(op.keys.type) || !op.keys.has_dense_rows() ||
      !op.keys.rows_aligned_to(key_alignment) || op.keys.shape[3] != sequences)
    return false;
  const int padded_heads = round_up(static_cast<int>(heads), fragment_columns_for(caps.sub_group_size));
  const int tokens_per_group = ScoreKeys::max_columns / padded_heads;
  constexpr size_t local_bytes = sizeof(ScoreKeys::Column) * ScoreKeys::max_columns;
  if (local_bytes >= caps.local_memory) return false;
  const int64_t keys = op.scores.shape[0], token_groups = ceil_div(tokens, tokens_per_group);
  const int64_t shares = ceil_div(4 * caps.compute_units, token_groups * sequences);
  const int64_t keys_per_group =
      round_up(std::min<int64_t>(ceil_div(keys, shares), 1 << 20), 2 * ScoreKeys::group_size / quad);
  const Extents groups{ceil_div(keys, keys_per_group), token_groups, 1, sequences};
  for_each_group<Bounds{ScoreKeys::group_size, 2}>(
      plan, "lightning_indexer", {groups[0] * token_groups * sequences, ScoreKeys::group_size, local_bytes},
      ScoreKeys{op, plan.codebooks(), Indexer(groups), padded_heads, tokens_per_group,
                static_cast<int>(keys_per_group)});
  return true;
}

// For any sizes and layouts, a product gives the dots of as many keys and tokens at a time as stay in a GPU's cache.
bool plan_on_products(Plan& plan, const Indexing& op) {
  constexpr int64_t most_dots = 1 << 23;
  const auto [size, heads, tokens, sequences] = op.queries.shape;
  const int64_t key_step = std::clamp<int64_t>(most_dots / (heads * sequences), 1, op.keys.shape[1]);
  const int64_t token_step = std::clamp<int64_t>(most_dots / (heads * sequences * key_step), 1, tokens);
  const Tensor room = scratch_tensor(plan, op.scores, {key_step, heads, token_step, sequences});
  for (int64_t key = 0; key < op.keys.shape[1]; key += key_step) {
    for (int64_t token = 0; token < tokens; token += token_step) {
      const Tensor scores = part_of(part_of(op.scores, 0, key, key_step), 1, token, token_step);
      Tensor queries = part_of(op.queries, 2, token, token_step);
      if (queries.strides[2] == heads * queries.strides[1])
        queries.shape = {size, heads * scores.shape[1], 1, sequences};
      const Tensor product = reshaped(room, {scores.shape[0], queries.shape[1], queries.shape[2], sequences});
      if (!plan_general_product(plan, {Op::mul_mat, product, {part_of(op.keys, 1, key, key_step), queries}}))
        return false;
      const Tensor dots = reshaped(room, {scores.shape[0], heads, scores.shape[1], sequences});
      generate(plan, "lightning_indexer", scores, [=, weights = op.weights, mask = op.mask](const Coordinates& at) {
        float score = mask.from({key + at.i0, token + at.i1, 0, at.i3})[0];
#pragma unroll 16
        for (int64_t head = 0; head < dots.shape[1]; ++head)
          score += relu(dots.at<float>(at.i0, head, at.i1, at.i3)) * weights.at<float>(head, token + at.i1, 0, at.i3);
        return score;
      });
    }
  }
  return true;
}

bool plan_lightning_indexer(Plan& plan, const Node& node) {
  if (!are_f32(node.input(0), node.input(2), node.output) || !are_float(node.input(3)) || node.input(0).shape[1] == 0)
    return false;
  Indexing op{node.input(0), node.input(1), node.input(2), FloatView(node.input(3), node.output.shape), node.output};
  std::swap(op.keys.shape[1], op.keys.shape[2]);
  std::swap(op.keys.strides[1], op.keys.strides[2]);
  return plan_on_fragments(plan, op) || plan_on_products(plan, op);
}

constexpr OpRow rows[] = {{Op::lightning_indexer, 4, 0, plan_lightning_indexer}};

}  // namespace

OpRows indexer_ops() { return rows; }

}  // namespace sickle
