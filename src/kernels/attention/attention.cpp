#include "kernels/attention/attention.hpp"

#include "formats/any_type.hpp"
#include "kernels/attention/listed_rows.hpp"
#include "kernels/compose.hpp"
#include "kernels/launch.hpp"
#include "kernels/ops.hpp"

namespace sickle {
namespace {

struct AttentionParameters {
  float scale, max_bias, soft_cap;
  int32_t sum_precision;      // sums are float32 whatever is asked
  int32_t max_unmasked_keys;  // a hint
  int32_t has_indexed_bias;
};

// The optional inputs that only the plain kernel reads. One that is absent has no shape.
struct Indirection {
  Tensor lists;    // [columns of the mask, batches]: the cache's row for each
  Tensor biases;   // [entries, heads, tokens of all batches]
  Tensor entries;  // [columns of the mask, tokens of all batches]: the bias that adds to each

  [[nodiscard]] SICKLE_INLINE int cache_row(int column, int batch) const {
    return lists.shape[0] == 0 ? column : lists.at<int32_t>(column, batch);
  }

  [[nodiscard]] SICKLE_INLINE float bias(int column, int head, int64_t token) const {
    const int32_t entry = biases.shape[0] == 0 ? -1 : entries.at<int32_t>(column, token);
    return entry >= 0 && entry < biases.shape[0] ? biases.at<float>(entry, head, token) : 0;
  }
};

using Sixteen = Pack<float, slice_size>;

SICKLE_INLINE Sixteen load_slice(const Tensor& tensor, const std::byte* row, int slice, const Codebooks& codebooks) {
  Sixteen values{};
  if (QuantizedCacheFormats::visit(tensor.type, [&]<class F>(F) { values = decode<F>(row, slice, codebooks); }))
    return values;
  const int first = slice * slice_size;
  return load_strided_run<slice_size, ElementFormats>(row + first * tensor.strides[0], tensor.type, tensor.strides[0],
                                                      static_cast<int>(tensor.shape[0]) - first);
}

// Any head size and any types, in float32. A sub-group has one query; each lane scores a key, then sums a slice.
struct PlainAttention : Attention {
  Indirection indirection;
  int columns;  // of the mask
  const Codebooks* codebooks;
  int key_slices, value_slices;

  void operator()(const Item& item) const {
    const int64_t row = int64_t{item.group()} * item.sub_groups() + item.sub_group();
    if (row >= queries.rows()) return;
    const auto head = static_cast<int>(row % heads()), token = static_cast<int>(row / heads() % tokens());
    const auto batch = static_cast<int>(row / heads() / tokens());
    Sixteen* query = item.local<Sixteen>() + item.sub_group() * (key_slices + value_slices);
    Sixteen* sums = query + key_slices;
    for (int slice = item.lane(); slice < key_slices; slice += sub_group_size)
      query[slice] = load_slice(queries, queries.row(token, head, batch), slice, *codebooks);
    for (int slice = item.lane(); slice < value_slices; slice += sub_group_size) sums[slice] = {};
    item.sub_group_barrier();

    RunningSoftmax softmax = sinks ? RunningSoftmax{sinks[head] * log2_e, 1} : RunningSoftmax{};
    const std::byte* key_rows = shared_rows(keys, head, batch);
    const std::byte* value_rows = shared_rows(values, head, batch);
    for (int first = 0; first < columns; first += sub_group_size) {
      const int column = first + item.lane(), key = column < columns ? indirection.cache_row(column, batch) : -1;
      float score = key >= 0 && key < key_count() ? 0 : masked_score;
      if (has_mask && score == 0)
        score = mask_factor(head) * (load_float(mask_row(token, head, batch) + column * mask.strides[0], mask.type) +
                                     indirection.bias(column, head, row / heads()));
      if (score != masked_score) score += score_of(dot_of(query, key_rows + key * keys.strides[1]));
      const float shrink = softmax.raise(item.reduce_lanes(score, Max{})), weight = softmax.weight(score);
      const float added = item.reduce_lanes(weight, Sum{});
      softmax.total += added;
      if (added != 0) add_values(item, sums, shrink, weight, key, value_rows);
    }
    item.sub_group_barrier();
    for (int i = item.lane(); i < values.shape[0]; i += sub_group_size)
      output.at<float>(i, head, token, batch) = sums[i / slice_size][i % slice_size] * softmax.normalizer();
  }

  SICKLE_INLINE float dot_of(const Sixteen* query, const std::byte* key) const {
    float dot = 0;
    for (int slice = 0; slice < key_slices; ++slice) {
      const Sixteen part = load_slice(keys, key, slice, *codebooks);
#pragma unroll
      for (int i = 0; i < slice_size; ++i) dot += part[i] * query[slice][i];
    }
    return dot;
  }

  // Each lane brings one row and its weight.
  SICKLE_INLINE void add_values(const Item& item, Sixteen* sums, float shrink, float own_weight, int own_key,
                                const std::byte* rows) const {
    for (int first = 0; first < value_slices; first += sub_group_size) {
      const int slice = first + item.lane();
      Sixteen added{};
#pragma nounroll
      for (int row = 0; row < sub_group_size; ++row) {
        const float weight = item.from_lane(own_weight, row);
        const int key = item.from_lane(own_key, row);
        if (weight == 0 || slice >= value_slices) continue;
        const Sixteen part = load_slice(values, rows + key * values.strides[1], slice, *codebooks);
#pragma unroll
        for (int i = 0; i < slice_size; ++i) added[i] += weight * part[i];
      }
      if (slice >= value_slices) continue;
#pragma unroll
      for (int i = 0; i < slice_size; ++i) sums[slice][i] = sums[slice][i] * shrink + added[i];
    }
  }
};

bool plan_plain_attention(Plan& plan, const Attention& attention, const Indirection& indirection = {}) {
  const auto slices = [](const Tensor& tensor) { return static_cast<int>(ceil_div(tensor.shape[0], slice_size)); };
  const int columns =
      indirection.lists.shape[0] > 0 ? static_cast<int>(indirection.lists.shape[0]) : attention.key_count();
  const PlainAttention kernel{
      attention, indirection, columns, plan.codebooks(), slices(attention.keys), slices(attention.values)};
  const size_t row_bytes = (kernel.key_slices + kernel.value_slices) * sizeof(Sixteen);
  const int sub_groups = static_cast<int>(std::min<size_t>(4, plan.caps().local_memory / 2 / row_bytes));
  if (sub_groups == 0) return false;
  launch(
      plan, "plain attention",
      {ceil_div(attention.queries.rows(), sub_groups), sub_groups * plan.caps().sub_group_size, sub_groups * row_bytes},
      kernel);
  return true;
}

bool plan_fast_attention(Plan& plan, const Attention& attention) {
  const auto attempt = [&](const auto& planner) { return plan.attempt([&] { return planner(plan, attention); }); };
  if (attempt(plan_short_attention)) return true;
  if (!is_aligned(attention.queries, Type::f32, 8) || !is_aligned(attention.output, Type::f32, 16) ||
      attention.key_count() == 0 || std::max(attention.keys.strides[1], attention.values.strides[1]) > UINT32_MAX ||
      (attention.has_mask && !is_aligned(attention.mask, Type::f16, 2)))
    return false;
  // The narrow kernel reads the cache again for every few rows. The tiled one must first decode a quantized cache.
  const bool is_narrow =
      int64_t{attention.sharing_heads()} * attention.tokens() <= (is_float(attention.keys.type) ? 16 : 32);
  return (is_narrow && attempt(plan_narrow_attention)) || attempt(plan_tiled_attention) ||
         attempt(plan_narrow_attention);
}

// No host offers the other formats for a cache, so no kernel is built for them.
bool plan_on_decoded_cache(Plan& plan, const Node& node, int slot) {
  Node decoded = node;
  decoded.inputs[slot] = scratch_tensor(plan, {.block_bytes = sizeof(float)}, node.input(slot).shape);
  return plan_op(plan, Op::cont, decoded.input(slot), node.input(slot)) && plan_node(plan, decoded);
}

bool plan_attention(Plan& plan, const Node& node) {
  for (const int slot : {1, 2})
    if (const Type type = node.input(slot).type; QuantizedFormats::contains(type) && !CacheFormats::contains(type))
      return plan_on_decoded_cache(plan, node, slot);
  const auto parameters = node.parameters<AttentionParameters>();
  const std::optional<Tensor>&mask = node.inputs[3], &sinks = node.inputs[4];
  const Attention attention{.queries = node.input(0),
                            .keys = node.input(1),
                            .values = node.input(2),
                            .mask = mask.value_or(Tensor{}),
                            .output = node.output,
                            .sinks = floats_of(sinks),
                            .scale = parameters.scale,
                            .soft_cap = parameters.soft_cap,
                            .alibi = Alibi(parameters.max_bias, node.input(0).shape[2]),
                            .has_mask = mask.has_value()};
  const Tensor& queries = attention.queries;
  const auto is_readable = [&](const Tensor& cache) {
    return CacheFormats::contains(cache.type) && (cache.block_size == 1 || cache.has_dense_rows()) &&
           cache.shape[0] > 0 && cache.shape[1] <= 1 << 30 && queries.shape[2] % cache.shape[2] == 0 &&
           queries.shape[3] % cache.shape[3] == 0;
  };
  if (!is_float(queries.type) || queries.rows() > INT32_MAX || node.output.type != Type::f32) return false;
  if (!is_readable(attention.keys) || !is_readable(attention.values) || (mask && !is_float(mask->type))) return false;
  if (sinks && (sinks->type != Type::f32 || !sinks->is_dense())) return false;
  if (const std::optional<Tensor>& lists = node.inputs[5]; lists || parameters.has_indexed_bias) {
    if (!mask || (lists && (lists->type != Type::i32 || !lists->is_dense()))) return false;
    const auto optional = [&](int slot) { return node.inputs[slot].value_or(Tensor{}); };
    return (!parameters.has_indexed_bias &&
            plan.attempt([&] { return plan_attention_on_gathered_rows(plan, node); })) ||
           plan_plain_attention(plan, attention, {optional(5), optional(6), optional(7)});
  }
  if (plan.caps().is_cpu && plan_cpu_attention(plan, attention)) return true;
  return plan_fast_attention(plan, attention) || plan_plain_attention(plan, attention);
}

}  // namespace

OpRows attention_ops() {
  static constexpr OpRow rows[] = {{Op::flash_attn_ext, 8, sizeof(AttentionParameters), plan_attention}};
  return rows;
}

}  // namespace sickle
