#include "kernels/routing.hpp"

#include <limits>

#include "device/fast_math.hpp"
#include "kernels/runs.hpp"

namespace sickle {
namespace {

// Unlike a ladder of shuffles, this is one instruction on GPUs that reduce integers in hardware.
SICKLE_INLINE int largest_in_sub_group(const Item& item, int value) {
  if constexpr (SICKLE_AMD) return item.reduce_lanes(value, Max{});
  return sycl::reduce_over_group(sycl::ext::oneapi::this_work_item::get_sub_group(), value, sycl::maximum<int>());
}

// A sub-group routes a token. Each lane holds some of the experts, and ends with one of the choices.
template <int max_experts>
SICKLE_INLINE void route_token(const Item& item, const Routing& routing, int64_t token) {
  constexpr int held = max_experts / sub_group_size;
  constexpr float lowest = std::numeric_limits<float>::lowest();
  const auto experts = static_cast<int>(routing.logits.shape[0]);
  const auto used = static_cast<int>(routing.ids.shape[0]);
  const auto expert_at = [&](int k) { return k * sub_group_size + item.lane(); };

  float values[held];
  float peak = lowest;
#pragma unroll
  for (int k = 0; k < held; ++k) {
    values[k] = expert_at(k) < experts ? routing.logits.at<float>(expert_at(k), token)
                                       : -std::numeric_limits<float>::infinity();
    peak = sycl::fmax(peak, values[k]);
  }
  peak = item.reduce_lanes(peak, Max{});
  float sum = 0;
#pragma unroll
  for (int k = 0; k < held; ++k) sum += values[k] = fast_exp(values[k] - peak);
  sum = item.reduce_lanes(sum, Sum{});
  const float inverse_sum = sum == 0 ? 0 : 1 / sum;

  // Probabilities are in the order of their bits. With the sign cleared even NaNs give distinct, valid experts.
  constexpr int taken = -1;
  int keys[held];
#pragma unroll
  for (int k = 0; k < held; ++k)
    keys[k] = expert_at(k) < experts ? sycl::bit_cast<int>(values[k] * inverse_sum) & INT32_MAX : taken;

  int id = 0;
  float weight = 0;
  float chosen_sum = 0;
  for (int choice = 0; choice < used; ++choice) {
    int own_key = taken;
    int own_expert = 0;
#pragma unroll
    for (int k = 0; k < held; ++k) {
      own_expert = keys[k] > own_key ? expert_at(k) : own_expert;
      own_key = sycl::max(own_key, keys[k]);
    }
    const int key = largest_in_sub_group(item, own_key);
    const int expert = -largest_in_sub_group(item, own_key == key ? -own_expert : -max_experts);
#pragma unroll
    for (int k = 0; k < held; ++k) keys[k] = expert_at(k) == expert ? taken : keys[k];
    chosen_sum += sycl::bit_cast<float>(key);
    if (item.lane() == choice) {
      id = expert;
      weight = sycl::bit_cast<float>(key);
    }
  }

  if (item.lane() >= used) return;
  if (routing.normalize) weight /= sycl::fmax(chosen_sum, routing.min_sum);
  routing.ids.at<int32_t>(item.lane(), token) = id;
  routing.weights.at<float>(item.lane(), token) = weight * routing.scale;
}

template <int max_experts>
bool route_tokens(Plan& plan, const Routing& routing) {
  if (routing.logits.shape[0] > max_experts) return false;
  launch(plan, "routing", {routing.logits.shape[1], plan.caps().sub_group_size},
         [=](const Item& item) { route_token<max_experts>(item, routing, item.group()); });
  return true;
}

void sum_experts(Plan& plan, const ExpertSum& sum, const Tensor& result) {
  const FloatView residual(sum.residual ? &*sum.residual : nullptr, result.shape);
  const bool long_runs = sum.outputs.has_dense_rows() && have_long_runs(FloatView(sum.outputs), residual);
  generate_runs(plan, "expert_sum", result, long_runs,
                [residual, outputs = sum.outputs, weights = sum.weights](auto n, const Coordinates& at)
                    SICKLE_INLINE_LAMBDA {
                      const Run<n> added = residual.from(at).read_or<n>(0, 0);
                      Run<n> total{};
#pragma unroll 8
                      for (int expert = 0; expert < static_cast<int>(outputs.shape[1]); ++expert) {
                        const float weight = weights.at<float>(0, expert, at.i1);
                        total = zip<n>([=](float before, float x) { return before + weight * x; }, total,
                                       load<Run<n>>(address(outputs, {at.i0, expert, at.i1, 0})));
                      }
                      return zip<n>(Sum{}, total, added);
                    });
}

// A single token's result may take the place of one expert's output.
bool replaces_an_expert(const ExpertSum& sum) {
  const Tensor& outputs = sum.outputs;
  return sum.result.rows() == 1 && are_f32(sum.result) && outputs.is_dense() && sum.result.is_dense() &&
         (sum.result.data - outputs.data) % outputs.row_bytes() == 0;
}

}  // namespace

bool plan_routing(Plan& plan, const Routing& routing) {
  const auto& [logits, ids, weights, normalize, min_sum, scale] = routing;
  const int64_t tokens = logits.shape[1];
  const Extents chosen{ids.shape[0], tokens, 1, 1};
  if (!are_f32(logits, weights) || ids.type != Type::i32) return false;
  if (logits.rows() != tokens || tokens > INT32_MAX || ids.shape != chosen || weights.shape != chosen) return false;
  if (chosen[0] > std::min<int64_t>(logits.shape[0], plan.caps().sub_group_size)) return false;
  if (ids.overlaps(weights) || (tokens > 1 && (logits.overlaps(ids) || logits.overlaps(weights)))) return false;
  return route_tokens<128>(plan, routing) || route_tokens<256>(plan, routing) || route_tokens<512>(plan, routing);
}

bool plan_expert_sum(Plan& plan, const ExpertSum& sum) {
  const auto& [outputs, weights, residual, result] = sum;
  const auto [width, used, tokens, batches] = outputs.shape;
  if (!are_f32(outputs, weights) || !are_float(result, residual.value_or(result))) return false;
  if (batches != 1 || weights.shape != Extents{1, used, tokens, 1} || result.shape != Extents{width, tokens, 1, 1})
    return false;
  if ((!result.overlaps(outputs) || replaces_an_expert(sum)) && !result.overlaps(weights) &&
      can_overwrite(result, residual.value_or(result))) {
    sum_experts(plan, sum, result);
    return true;
  }
  if (result.span_bytes() > Plan::scratch_budget) return false;
  Tensor staged = reshaped(result, result.shape);
  staged.data = plan.scratch<std::byte>(staged.span_bytes());
  sum_experts(plan, sum, staged);
  return map_values(plan, "expert_sum_copy", std::identity{}, result, staged);
}

}  // namespace sickle
