#include "kernels/heads.hpp"

#include "device/async_copy.hpp"
#include "device/fast_math.hpp"
#include "device/pairs.hpp"
#include "formats/any_type.hpp"

#include "kernels/indexing.hpp"
#include "kernels/launch.hpp"
#include "kernels/ops.hpp"
#include "kernels/rotation.hpp"

namespace sickle {
namespace {

struct Chain {
  Tensor input, output, cache_rows;
  Indexer heads{{1, 1, 1, 1}};
  const float *bias, *norm_weight;
  float norm_epsilon;
  Rotation rotation;
  int hadamard_size;
  int head_bytes;  // in the output
  int first_group;
  bool to_cache;

  // Null if the token's row is outside the cache.
  [[nodiscard]] SICKLE_INLINE std::byte* destination(const Coordinates& place) const {
    if (!to_cache) return output.row(place.i1, place.i2, place.i3);
    const int64_t row =
        cache_rows.type == Type::i64 ? cache_rows.at<int64_t>(place.i2) : cache_rows.at<int32_t>(place.i2);
    return row >= 0 && row < output.shape[1] ? output.row(row) + place.i1 * head_bytes : nullptr;
  }

  [[nodiscard]] SICKLE_INLINE float norm_factor(float squares) const {
    return sycl::rsqrt(fast_divide(squares, static_cast<float>(static_cast<int>(input.shape[0]))) + norm_epsilon);
  }
};

struct Chains {
  Chain chains[HeadChain::max_chains];

  [[nodiscard]] SICKLE_INLINE int index_of(const Item& item) const {
    return (item.group() >= chains[1].first_group) + (item.group() >= chains[2].first_group);
  }
};

// The usual heads never leave registers: a team of lanes has a head, and each lane four of its pairs.
struct HeadsInRegisters : Chains {
  using Four = Pack<float, 4>;
  using Formats = FormatList<F32, F16>;
  static constexpr int per_lane = 8;

  int team_bits;
  bool admits_early;

  static bool suits(const Chain& chain, int lanes) {
    const int64_t size = chain.input.shape[0];
    const auto has_fours = [](const Tensor& tensor) {
      return Formats::contains(tensor.type) && tensor.rows_aligned_to(4 * int64_t{tensor.block_bytes});
    };
    return chain.hadamard_size == 0 && size % per_lane == 0 && size <= per_lane * lanes &&
           chain.rotation.pairs % 4 == 0 && chain.rotation.offset % per_lane == 0 && has_fours(chain.input) &&
           has_fours(chain.output) &&
           (reinterpret_cast<uintptr_t>(chain.bias) | reinterpret_cast<uintptr_t>(chain.norm_weight)) % sizeof(Four) ==
               0;
  }

  SICKLE_INLINE void operator()(const Item& item, const Predecessor& predecessor) const {
    if (admits_early) admit_successor();
    predecessor.wait(item);
    admit_successor();
    // With a copy of the code for each chain, its fields stay among the kernel's arguments and cost no registers.
#pragma unroll
    for (int i = 0; i < HeadChain::max_chains; ++i)
      if (i == index_of(item)) process(item, chains[i]);
  }

  SICKLE_INLINE void process(const Item& item, const Chain& chain) const {
    const auto size = static_cast<int>(chain.input.shape[0]);
    const int64_t index = (int64_t{item.group() - chain.first_group} * item.group_size() + item.id()) >> team_bits;
    const int pair = 4 * (item.id() & ((1 << team_bits) - 1));
    const bool has_work = index < chain.input.rows() && 2 * pair < size;
    const Coordinates place = chain.heads.row(has_work ? index : 0);
    const bool rotates = pair < chain.rotation.pairs, is_split = rotates && !chain.rotation.is_adjacent;
    Pack<int, 2> starts = chain.rotation.elements(has_work ? pair : 0);
    if (!is_split) starts[1] = starts[0] + 4;

    std::byte* to = chain.destination(place);
    Pack<Rotation::Turn, 4> turns{};
    if (rotates) turns = load<decltype(turns)>(chain.rotation.turns + place.i2 * chain.rotation.pairs + pair);
    Four fours[2]{};
    Formats::visit(chain.input.type, [&]<class F>(F) SICKLE_INLINE_LAMBDA {
      const std::byte* from = chain.input.row(place.i1, place.i2, place.i3);
#pragma unroll
      for (int side = 0; side < 2 && has_work; ++side)
        fours[side] = load_run<4, FormatList<F>>(from + starts[side] * F::block_bytes, F::type);
    });
    float squares = 0;
#pragma unroll
    for (int side = 0; side < 2 && has_work; ++side) {
      const Four bias = chain.bias ? load<Four>(chain.bias + place.i1 * size + starts[side]) : Four{};
      const Four weight = chain.norm_weight ? load<Four>(chain.norm_weight + starts[side]) : Four{1, 1, 1, 1};
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const float value = fours[side][i] + bias[i];
        squares += value * value;
        fours[side][i] = value * weight[i];
      }
    }
    float factor = 1;
    if (chain.norm_weight) {
      for (int mask = 1; mask < 1 << team_bits; mask *= 2) squares += item.from_lane_xor(squares, mask);
      factor = chain.norm_factor(squares);
    }
    if (!has_work || !to) return;

    const auto turn = [&](int i, float& x, float& y) {
      const Pack<float, 2> turned = Rotation::turned({x, y}, turns[i]);
      x = turned[0], y = turned[1];
    };
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (chain.rotation.is_adjacent && rotates) turn(i, fours[i / 2][i % 2 * 2], fours[i / 2][i % 2 * 2 + 1]);
      if (is_split) turn(i, fours[0][i], fours[1][i]);
    }
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      Four& four = fours[side];
      for (float& value : four.at) value *= factor;
      if (chain.output.type == Type::f32)
        store(to + starts[side] * sizeof(float), four);
      else
        store(to + starts[side] * sizeof(uint16_t),
              Words<2>{make_pair<Operand::f16>(four[0], four[1]), make_pair<Operand::f16>(four[2], four[3])});
    }
  }
};

// The CPU device compiles its kernels in every process, and those copies would add a second to the first token.
struct HeadsOnCpu : HeadsInRegisters {
  SICKLE_INLINE void operator()(const Item& item) const {
    if (!SICKLE_GPU_ONLY) process(item, chains[index_of(item)]);
  }
};

// Any others pass through local memory. A sub-group has one head at a time. All that it needs is loaded in one pass,
// since a single token's time is all latency.
struct HeadsInLocalMemory : Chains {
  const Codebooks* codebooks;
  int max_head_size;
  int heads_in_turn;  // for each sub-group

  SICKLE_INLINE void operator()(const Item& item, const Predecessor& predecessor) const {
    // In local memory the chain costs no registers.
    if (item.id() == 0) *item.local<Chain>() = choose(chains, index_of(item));
    item.barrier();
    const Chain& chain = *item.local<Chain>();
    const int64_t first =
        (int64_t{item.group() - chain.first_group} * item.sub_groups() + item.sub_group()) * heads_in_turn;
    const int64_t end = sycl::min(first + heads_in_turn, chain.input.rows());
    if (const int at = item.id() * (cache_line / 4); chain.norm_weight && at < chain.input.shape[0])
      prefetch_line(chain.norm_weight + at);
    predecessor.wait(item);
    admit_successor();
#pragma nounroll
    for (int64_t index = first; index < end; ++index) {
      process(item, chain, chain.heads.row(index));
      item.sub_group_barrier();
    }
  }

  SICKLE_INLINE void process(const Item& item, const Chain& chain, const Coordinates& place) const {
    const auto [i0, head, token, batch] = place;
    const auto size = static_cast<int>(chain.input.shape[0]);
    const float* bias = chain.bias + head * size;
    std::byte* to = chain.destination(place);
    float* values = item.local<float>(sizeof(Chain)) + item.sub_group() * max_head_size;
    const std::byte* from = chain.input.row(head, token, batch);
    float squares = 0;
    constexpr int in_flight = 2;
#pragma nounroll
    for (int first = item.lane(); first < size / 2; first += in_flight * sub_group_size) {
      Pack<float, 2> inputs[in_flight], biases[in_flight], weights[in_flight], turns[in_flight];
#pragma unroll
      for (int i = 0; i < in_flight; ++i) {
        const int pair = sycl::min(first + i * sub_group_size, size / 2 - 1);
#pragma unroll
        for (int side = 0; side < 2; ++side) {
          const int at = chain.rotation.elements(pair)[side];
          inputs[i][side] = load_float(from + at * chain.input.block_bytes, chain.input.type);
          biases[i][side] = chain.bias ? bias[at] : 0;
          weights[i][side] = chain.norm_weight ? chain.norm_weight[at] : 1;
        }
        if (pair < chain.rotation.pairs) turns[i] = chain.rotation.turns[token * chain.rotation.pairs + pair];
      }
#pragma unroll
      for (int i = 0; i < in_flight; ++i) {
        const int pair = first + i * sub_group_size;
        if (pair >= size / 2) break;
        const float x = inputs[i][0] + biases[i][0], y = inputs[i][1] + biases[i][1];
        squares += x * x + y * y;
        Pack<float, 2> result{x * weights[i][0], y * weights[i][1]};
        if (pair < chain.rotation.pairs) result = Rotation::turned(result, turns[i]);
        values[chain.rotation.elements(pair)[0]] = result[0];
        values[chain.rotation.elements(pair)[1]] = result[1];
      }
    }
    // The norm's factor commutes with all that follows it.
    float factor = 1;
    if (chain.norm_weight) factor = chain.norm_factor(item.reduce_lanes(squares, Sum{}));
    if (chain.hadamard_size) factor *= sycl::rsqrt(static_cast<float>(chain.hadamard_size));
    item.sub_group_barrier();
    transform(item, values, size, chain.hadamard_size);

    if (to) write(item, values, size, factor, to, chain.output);
  }

  // Walsh-Hadamard, on each run of `run` values.
  SICKLE_INLINE static void transform(const Item& item, float* values, int size, int run) {
    for (int gap = 1; gap < run; gap *= 2) {
      for (int pair = item.lane(); pair < size / 2; pair += sub_group_size) {
        float* low = values + 2 * pair - (pair & (gap - 1));
        const float x = low[0], y = low[gap];
        low[0] = x + y, low[gap] = x - y;
      }
      item.sub_group_barrier();
    }
  }

  SICKLE_INLINE void write(const Item& item, float* values, int size, float factor, std::byte* to,
                           const Tensor& output) const {
    if (is_float(output.type)) {
      for (int i = item.lane(); i < size; i += sub_group_size)
        store_float(to + i * output.block_bytes, output.type, values[i] * factor);
      return;
    }
    for (int i = item.lane(); i < size; i += sub_group_size) values[i] *= factor;
    item.sub_group_barrier();
    for (int block = item.lane(); block < size / cache_block_size; block += sub_group_size)
      QuantizedCacheFormats::visit(output.type, [&]<class F>(F) {
        F::encode(values + block * cache_block_size, to + block * F::block_bytes, *codebooks);
      });
  }
};

bool is_supported(const HeadChain& chain) {
  const int64_t size = chain.input.shape[0];
  const bool can_encode = QuantizedCacheFormats::contains(chain.output.type) && size % cache_block_size == 0;
  return is_float(chain.input.type) && chain.input.has_dense_rows() && size % 2 == 0 && size > 0 && size < 1 << 24 &&
         (is_float(chain.output.type) || can_encode) && chain.output.has_dense_rows();
}

// Gives each chain a work-group for every so many heads, and returns their number.
int64_t assign_groups(Chains& all, int heads_per_group) {
  int64_t groups = 0;
  for (Chain& chain : all.chains) {
    chain.first_group = static_cast<int>(std::min<int64_t>(groups, INT32_MAX));
    groups += ceil_div(chain.input.rows(), heads_per_group);
  }
  return groups;
}

bool plan_in_registers(Plan& plan, Chains all, int head_size) {
  constexpr Bounds bounds{.resident_groups = 5};
  const DeviceCaps& caps = plan.caps();
  const int team_bits = std::bit_width<unsigned>(head_size / HeadsInRegisters::per_lane - 1);
  Grid grid{assign_groups(all, bounds.max_group_size >> team_bits), bounds.max_group_size};
  // A few heads take less time than attention needs to start, so it must start early. It then spreads evenly only if
  // this kernel holds one place on every multiprocessor, with idle work-groups and unused local memory.
  const bool admits_early = caps.overlaps_launches && grid.groups < caps.compute_units;
  if (admits_early) grid = {caps.compute_units, grid.group_size, caps.local_memory * 2 / 5};
  const HeadsInRegisters kernel{all, team_bits, admits_early};
  if (caps.is_cpu)
    launch(plan, "heads", grid, HeadsOnCpu{kernel});
  else
    launch<bounds>(plan, "heads", grid, kernel);
  return grid.groups < INT32_MAX;
}

bool plan_in_local_memory(Plan& plan, Chains all, int head_size) {
  const DeviceCaps& caps = plan.caps();
  const auto sub_groups =
      static_cast<int>(std::min<size_t>(8, (caps.local_memory - 2 * sizeof(Chain)) / (head_size * sizeof(float))));
  if (sub_groups == 0) return false;
  // With many heads, a work-group's start would cost more than its work.
  const int64_t resident = 16 * int64_t{caps.compute_units};
  const auto in_turn = static_cast<int>(std::clamp<int64_t>(all.chains[0].input.rows() / resident, 1, 16));
  const Grid grid{assign_groups(all, sub_groups * in_turn), sub_groups * caps.sub_group_size,
                  sizeof(Chain) + sizeof(float) * sub_groups * head_size};
  launch<Bounds{.resident_groups = 2}>(plan, "heads", grid,
                                       HeadsInLocalMemory{all, plan.codebooks(), head_size, in_turn});
  return grid.groups < INT32_MAX;
}

bool plan_rope(Plan& plan, const Node& node) {
  const HeadChain chain{.input = node.input(0), .rope = &node, .output = node.output};
  return plan_head_chains(plan, {&chain, 1});
}

}  // namespace

bool plan_head_chains(Plan& plan, std::span<const HeadChain> chains) {
  if (!std::ranges::all_of(chains, is_supported)) return false;
  Chains all{};
  int head_size = 0;

  for (size_t i = 0; i < chains.size(); ++i) {
    const HeadChain& chain = chains[i];
    const std::optional<Rotation> rotation = chain.rope ? plan_rotation(plan, *chain.rope) : Rotation{};
    if (!rotation) return false;
    all.chains[i] = {
        .input = chain.input,
        .output = chain.output,
        .cache_rows = chain.cache_rows.value_or(Tensor{}),
        .heads = Indexer(chain.input.shape),
        .bias = floats_of(chain.bias),
        .norm_weight = chain.norm ? floats_of(chain.norm->weight) : nullptr,
        .norm_epsilon = chain.norm ? chain.norm->epsilon : 0,
        .rotation = *rotation,
        .hadamard_size = chain.hadamard_size,
        .head_bytes = static_cast<int>(chain.input.shape[0] / chain.output.block_size * chain.output.block_bytes),
        .to_cache = chain.cache_rows.has_value()};
    head_size = std::max(head_size, static_cast<int>(chain.input.shape[0]));
  }
  const auto suits_registers = [&](const Chain& chain) {
    return HeadsInRegisters::suits(chain, plan.caps().sub_group_size);
  };
  return std::ranges::all_of(std::span(all.chains).first(chains.size()), suits_registers)
             ? plan_in_registers(plan, all, head_size)
             : plan_in_local_memory(plan, all, head_size);
}

OpRows rope_ops() {
  static constexpr OpRow rows[] = {
      {Op::rope, 3, sizeof(RopeParameters), plan_rope},
      {Op::rope_back, 3, sizeof(RopeParameters), plan_rope},
  };
  return rows;
}

}  // namespace sickle
