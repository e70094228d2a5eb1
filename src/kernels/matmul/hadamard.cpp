#include "kernels/matmul/hadamard.hpp"

#include <bit>

#include "kernels/heads.hpp"
#include "kernels/runs.hpp"

namespace sickle {
namespace {

constexpr int max_runs = 8, group_size = 128;

// A team of lanes holds a row in registers, and takes turns at its runs.
struct HadamardRows {
  using Four = Run<long_run>;

  FloatView from, to;
  Indexer places;
  int64_t rows;
  int lane_bits, runs;
  float factor;

  SICKLE_INLINE static void butterfly(float& low, float& high) { high = std::exchange(low, low + high) - high; }

  SICKLE_INLINE void operator()(const Item& item, int64_t group) const {
    const int64_t row = (group * group_size + item.id()) >> lane_bits;
    const int lanes = 1 << lane_bits, lane = item.id() & (lanes - 1);
    const Coordinates at = places.row(sycl::min(row, rows - 1));
    const FloatRow input = from.from(at), output = to.from(at);
    Four values[max_runs]{};
#pragma unroll
    for (int run = 0; run < max_runs; ++run)
      if (run < runs) values[run] = input.read<long_run>((run * lanes + lane) * long_run);
#pragma unroll
    for (int gap = 1; gap < max_runs; gap *= 2) {
      if (gap >= runs) break;
#pragma unroll
      for (int i = 0; i < max_runs * long_run; ++i)
        if (const int run = i / long_run; !(run & gap))
          butterfly(values[run][i % long_run], values[run | gap][i % long_run]);
    }
#pragma unroll
    for (int run = 0; run < max_runs; ++run) {
      if (run >= runs) break;
      const Four result = across_lanes(item, values[run]);
      if (row < rows) output.write((run * lanes + lane) * long_run, result);
    }
  }

  [[nodiscard]] SICKLE_INLINE Four across_lanes(const Item& item, Four x) const {
    butterfly(x[0], x[1]), butterfly(x[2], x[3]);
    butterfly(x[0], x[2]), butterfly(x[1], x[3]);
    for (int mask = 1; mask < 1 << lane_bits; mask *= 2) {
      const float sign = item.id() & mask ? -1 : 1;
#pragma unroll
      for (float& value : x.at) value = item.from_lane_xor(value, mask) + sign * value;
    }
    return zip<long_run>([&](float value) { return value * factor; }, x);
  }
};

}  // namespace

bool plan_hadamard(Plan& plan, const Tensor& input, const Tensor& output) {
  if (!are_float(input, output) || input.shape != output.shape) return false;
  const int64_t size = input.shape[0], lanes = std::min<int64_t>(size / long_run, plan.caps().sub_group_size);
  const FloatView from(input), to(output);
  if (!have_long_runs(from, to) || size > lanes * long_run * max_runs) {
    const HeadChain chain{.input = input, .hadamard_size = static_cast<int>(size), .output = output};
    return plan_head_chains(plan, {&chain, 1});
  }
  for_each_group<Bounds{group_size}>(
      plan, "hadamard", {ceil_div(input.rows() * lanes, group_size), group_size},
      HadamardRows{from, to, Indexer(input.shape), input.rows(), std::countr_zero<uint64_t>(lanes),
                   static_cast<int>(size / long_run / lanes), 1 / sycl::sqrt(static_cast<float>(size))});
  return true;
}

}  // namespace sickle
