#include "kernels/attention/attention.hpp"

#include "formats/formats.hpp"
#include "kernels/attention/listed_rows.hpp"
#include "kernels/attention/plain_attention.hpp"
#include "kernels/compose.hpp"
#include "kernels/ops.hpp"

namespace sickle {
namespace {

struct AttentionParameters {
  float scale, max_bias, soft_cap;
  int32_t sum_precision;      // sums are float32 whatever is asked
  int32_t max_unmasked_keys;  // a hint
  int32_t has_indexed_bias;
};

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
  if (is_narrow && !plan.caps().has_fragments()) return false;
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
