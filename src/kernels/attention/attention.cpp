#include "kernels/attention/attention.hpp"

#include "formats/formats.hpp"
#include "kernels/launch.hpp"
#include "kernels/ops.hpp"

namespace sickle {
namespace {

struct AttentionParameters {
  float scale, max_bias, soft_cap;
  int32_t sum_precision;      // sums are float32 whatever is asked
  int32_t max_unmasked_keys;  // a hint
};

using Sixteen = Pack<float, slice_size>;

SICKLE_INLINE Sixteen load_slice(const Tensor& tensor, const std::byte* row, int slice, const Codebooks& codebooks) {
  Sixteen values{};
  if (QuantizedCacheFormats::visit(tensor.type, [&]<class F>(F) { values = decode<F>(row, slice, codebooks); }))
    return values;
#pragma unroll
  for (int i = 0; i < slice_size; ++i)
    if (const int at = slice * slice_size + i; at < tensor.shape[0])
      values[i] = load_float(row + at * tensor.strides[0], tensor.type);
  return values;
}

// Any head size and any types, in float32. A sub-group has one query; each lane scores a key, then sums a slice.
struct PlainAttention : Attention {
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
    for (int first = 0; first < key_count(); first += sub_group_size) {
      const int key = first + item.lane();
      float score = key < key_count() ? 0 : masked_score;
      if (has_mask && key < key_count())
        score = mask_factor(head) * load_float(mask_row(token, head, batch) + key * mask.strides[0], mask.type);
      if (score != masked_score) score += score_of(query, key_rows + key * keys.strides[1]);
      const float shrink = softmax.raise(item.reduce_lanes(score, Max{})), weight = softmax.weight(score);
      const float added = item.reduce_lanes(weight, Sum{});
      softmax.total += added;
      if (added != 0) add_values(item, sums, shrink, weight, value_rows + first * values.strides[1]);
    }
    item.sub_group_barrier();
    for (int i = item.lane(); i < values.shape[0]; i += sub_group_size)
      output.at<float>(i, head, token, batch) = sums[i / slice_size][i % slice_size] * softmax.normalizer();
  }

  SICKLE_INLINE float score_of(const Sixteen* query, const std::byte* key) const {
    float dot = 0;
    for (int slice = 0; slice < key_slices; ++slice) {
      const Sixteen part = load_slice(keys, key, slice, *codebooks);
#pragma unroll
      for (int i = 0; i < slice_size; ++i) dot += part[i] * query[slice][i];
    }
    return soft_cap != 0 ? capped(dot * dot_factor()) : dot * dot_factor();
  }

  // Each lane brings the weight of one row.
  SICKLE_INLINE void add_values(const Item& item, Sixteen* sums, float shrink, float own_weight,
                                const std::byte* rows) const {
    for (int first = 0; first < value_slices; first += sub_group_size) {
      const int slice = first + item.lane();
      Sixteen added{};
#pragma nounroll
      for (int row = 0; row < sub_group_size; ++row) {
        const float weight = item.from_lane(own_weight, row);
        if (weight == 0 || slice >= value_slices) continue;
        const Sixteen part = load_slice(values, rows + row * values.strides[1], slice, *codebooks);
#pragma unroll
        for (int i = 0; i < slice_size; ++i) added[i] += weight * part[i];
      }
      if (slice >= value_slices) continue;
#pragma unroll
      for (int i = 0; i < slice_size; ++i) sums[slice][i] = sums[slice][i] * shrink + added[i];
    }
  }
};

bool plan_plain_attention(Plan& plan, const Attention& attention) {
  const auto slices = [](const Tensor& tensor) { return static_cast<int>(ceil_div(tensor.shape[0], slice_size)); };
  const PlainAttention kernel{attention, plan.codebooks(), slices(attention.keys), slices(attention.values)};
  const size_t row_bytes = (kernel.key_slices + kernel.value_slices) * sizeof(Sixteen);
  const int sub_groups = static_cast<int>(std::min<size_t>(4, plan.caps().local_memory / 2 / row_bytes));
  if (sub_groups == 0) return false;
  launch(
      plan, "plain attention",
      {ceil_div(attention.queries.rows(), sub_groups), sub_groups * plan.caps().sub_group_size, sub_groups * row_bytes},
      kernel);
  return true;
}

bool plan_attention(Plan& plan, const Node& node) {
  const auto parameters = node.parameters<AttentionParameters>();
  const std::optional<Tensor>&mask = node.inputs[3], &sinks = node.inputs[4];
  const Attention attention{.queries = node.input(0),
                            .keys = node.input(1),
                            .values = node.input(2),
                            .mask = mask.value_or(Tensor{}),
                            .output = node.output,
                            .sinks = sinks ? reinterpret_cast<const float*>(sinks->data) : nullptr,
                            .scale = parameters.scale,
                            .soft_cap = parameters.soft_cap,
                            .alibi = Alibi(parameters.max_bias, node.input(0).shape[2]),
                            .has_mask = mask.has_value()};
  const Tensor& queries = attention.queries;
  const auto is_readable = [&](const Tensor& cache) {
    return (is_float(cache.type) || (QuantizedCacheFormats::contains(cache.type) && cache.has_dense_rows())) &&
           cache.shape[0] > 0 && cache.shape[1] <= 1 << 30 && queries.shape[2] % cache.shape[2] == 0 &&
           queries.shape[3] % cache.shape[3] == 0;
  };
  if (!is_float(queries.type) || queries.rows() > INT32_MAX || node.output.type != Type::f32) return false;
  if (!is_readable(attention.keys) || !is_readable(attention.values) || (mask && !is_float(mask->type))) return false;
  if (sinks && (sinks->type != Type::f32 || !sinks->is_dense())) return false;
  if (plan.caps().is_cpu && plan_cpu_attention(plan, attention)) return true;
  return plan.attempt([&] { return plan_tiled_attention(plan, attention); }) || plan_plain_attention(plan, attention);
}

}  // namespace

OpRows attention_ops() {
  static constexpr OpRow rows[] = {{Op::flash_attn_ext, 5, sizeof(AttentionParameters), plan_attention}};
  return rows;
}

}  // namespace sickle
