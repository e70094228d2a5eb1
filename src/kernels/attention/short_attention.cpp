// Attention for a few queries and a short F16 cache, where the time is all latency. A work-group has one query and
// loads many keys and values at once: a team of lanes for each row, eight values for each lane.
#include "device/async_copy.hpp"
#include "device/pairs.hpp"
#include "formats/floats.hpp"
#include "kernels/attention/attention.hpp"
#include "kernels/launch.hpp"

namespace sickle {
namespace {

// The same place on a multiprocessor as a mat-vec takes.
constexpr Bounds short_bounds{.max_group_size = 256, .resident_groups = 2};
constexpr int max_keys = 768;  // on an H100 the tiled kernel is as quick at 1,024
constexpr int per_lane = 8, keys_in_flight = 8, sub_groups = 8;

template <int lanes>
struct ShortAttention : Attention {
  static constexpr int width = lanes * per_lane, pitch = width + 4;  // a sub-group's sums, then its total
  using Eight = Pack<float, per_lane>;

  bool mask_is_ready;

  SICKLE_INLINE void operator()(const Item& item, const Predecessor& predecessor) const {
    admit_successor();
    // Idle work-groups hold a place on every multiprocessor, so that the next kernel's spread evenly.
    if (item.group() >= heads() * tokens() * batches()) {
      predecessor.wait(item);
      return;
    }
    const int head = item.group() % heads(), token = item.group() / heads() % tokens(),
              batch = item.group() / heads() / tokens();
    const int lane = item.id() % lanes, team = item.id() / lanes, teams = sub_groups * sub_group_size / lanes;
    const bool has_part = per_lane * lane < static_cast<int>(keys.shape[0]);
    const std::byte* key_parts = shared_rows(keys, head, batch) + lane * copy_unit;
    const std::byte* value_parts = shared_rows(values, head, batch) + lane * copy_unit;
    const auto* masks = has_mask ? reinterpret_cast<const uint16_t*>(mask_row(token, head, batch)) : nullptr;
    const float slope = mask_factor(head);
    const auto bias_of = [&](int key) {
      return key >= key_count() ? masked_score : masks ? slope * half_to_float(masks[key]) : 0;
    };
    const auto load_biases = [&](int first) {
      Pack<float, keys_in_flight> biases;
#pragma unroll
      for (int i = 0; i < keys_in_flight; ++i) biases[i] = bias_of(first + i * teams + team);
      return biases;
    };

    if (!mask_is_ready) predecessor.wait(item);
    Pack<float, keys_in_flight> scores = load_biases(0);
    if (mask_is_ready) {
      const std::byte* rows = (item.id() % 2 ? value_parts : key_parts) - lane * copy_unit;
      const int64_t stride = item.id() % 2 ? values.strides[1] : keys.strides[1];
#pragma nounroll
      for (int key = item.id() / 2; key < key_count(); key += item.group_size() / 2) {
        if (bias_of(key) == masked_score) continue;
#pragma unroll
        for (int at = 0; at < width * 2; at += cache_line)
          if (at < 2 * static_cast<int>(keys.shape[0])) prefetch_line(rows + key * stride + at);
      }
      predecessor.wait(item);
    }

    const Eight query = has_part ? load<Eight>(queries.row(token, head, batch) + lane * sizeof(Eight)) : Eight{};
    RunningSoftmax softmax = sinks && team == 0 ? RunningSoftmax{sinks[head] * log2_e, 1} : RunningSoftmax{};
    Eight sums{};
#pragma nounroll
    for (int first = 0; first < key_count(); first += keys_in_flight * teams) {
      Words<4> key_pairs[keys_in_flight]{}, value_pairs[keys_in_flight]{};
      if (first > 0) scores = load_biases(first);
      bool any = false;
#pragma unroll
      for (int i = 0; i < keys_in_flight; ++i) {
        const int key = first + i * teams + team;
        any |= scores[i] != masked_score;
        if (scores[i] == masked_score || !has_part) continue;
        key_pairs[i] = load<Words<4>>(key_parts + key * keys.strides[1]);
        value_pairs[i] = load<Words<4>>(value_parts + key * values.strides[1]);
      }

      if (!item.any_lane(any)) continue;

      float top = masked_score;
#pragma unroll
      for (int i = 0; i < keys_in_flight; ++i) {
        float dot = 0;
#pragma unroll
        for (int j = 0; j < per_lane; ++j) dot += query[j] * pair_element<Operand::f16>(key_pairs[i][j / 2], j % 2);
        scores[i] += score_of(item.reduce_lanes<lanes>(dot, Sum{}));
        top = sycl::fmax(top, scores[i]);
      }
      const float shrink = softmax.raise(top);
      for (float& sum : sums.at) sum *= shrink;
#pragma unroll
      for (int i = 0; i < keys_in_flight; ++i) {
        const float weight = softmax.weight(scores[i]);
        softmax.total += weight;
#pragma unroll
        for (int j = 0; j < per_lane; ++j) sums[j] += weight * pair_element<Operand::f16>(value_pairs[i][j / 2], j % 2);
      }
    }
    merge(item, softmax, sums, reinterpret_cast<float*>(output.row(head, token, batch)));
  }

  SICKLE_INLINE void merge(const Item& item, RunningSoftmax softmax, Eight sums, float* result) const {
    const auto over_teams = [&](float value, auto combine) {
#pragma unroll
      for (int mask = lanes; mask < sub_group_size; mask *= 2) value = combine(value, item.from_lane_xor(value, mask));
      return value;
    };
    auto* tops = item.local<float>();
    float* partials = tops + sub_groups;
    const float top = over_teams(softmax.top, Max{});
    if (item.lane() == 0) tops[item.sub_group()] = top;
    item.barrier();
    const float shrink = softmax.raise(item.reduce_lanes<sub_groups>(tops[item.lane() % sub_groups], Max{}));
    for (float& sum : sums.at) sum = over_teams(sum * shrink, Sum{});
    softmax.total = over_teams(softmax.total, Sum{});
    if (item.lane() < lanes) store(partials + item.sub_group() * pitch + item.lane() * per_lane, sums);
    if (item.lane() == 0) partials[item.sub_group() * pitch + width] = softmax.total;
    item.barrier();
    if (item.id() >= values.shape[0]) return;
    float sum = softmax.total = 0;
#pragma unroll
    for (int other = 0; other < sub_groups; ++other) {
      sum += partials[other * pitch + item.id()];
      softmax.total += partials[other * pitch + width];
    }
    result[item.id()] = sum * softmax.normalizer();
  }
};

template <int lanes>
bool plan_short_launch(Plan& plan, const Attention& attention) {
  using Kernel = ShortAttention<lanes>;
  const DeviceCaps& caps = plan.caps();
  const int group_size = sub_groups * caps.sub_group_size;
  if (lanes > caps.sub_group_size || group_size > caps.max_group_size) return false;
  const Grid grid{std::max<int64_t>(attention.queries.rows(), caps.compute_units), group_size,
                  sub_groups * (1 + Kernel::pitch) * sizeof(float)};
  launch<short_bounds>(plan, "short attention", grid,
                       Kernel{attention, !attention.has_mask || plan.is_constant(attention.mask)});
  return true;
}

}  // namespace

bool plan_short_attention(Plan& plan, const Attention& attention) {
  const int64_t size = attention.keys.shape[0];
  if (attention.key_count() > max_keys || attention.queries.rows() > 2 * plan.caps().compute_units) return false;
  if (!is_aligned(attention.keys, Type::f16, copy_unit) || !is_aligned(attention.values, Type::f16, copy_unit) ||
      !is_aligned(attention.queries, Type::f32, 16) || !attention.output.has_dense_rows() ||
      (attention.has_mask && !is_aligned(attention.mask, Type::f16, 2)))
    return false;
  if (size % per_lane != 0 || size != attention.values.shape[0] || size > 32 * per_lane) return false;
  return size <= 8 * per_lane    ? plan_short_launch<8>(plan, attention)
         : size <= 16 * per_lane ? plan_short_launch<16>(plan, attention)
                                 : plan_short_launch<32>(plan, attention);
}

}  // namespace sickle
