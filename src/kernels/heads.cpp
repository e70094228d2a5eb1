#include "kernels/heads.hpp"

#include "device/async_copy.hpp"
#include "formats/formats.hpp"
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
  int first_group;
  bool to_cache;
};

struct HeadArguments {
  Chain chains[HeadChain::max_chains];
  const Codebooks* codebooks;
  int max_head_size;
  int heads_in_turn;  // for each sub-group
};

// Encoders take many registers, and most of the time that the kernel takes to compile, so they come only if needed.
// A sub-group has one head at a time. All that it needs is loaded in one pass, since a single token's time is all
// latency.
template <bool encodes>
struct HeadKernel : HeadArguments {
  SICKLE_INLINE void operator()(const Item& item, const Predecessor& predecessor) const {
    // In local memory the chain costs no registers.
    const int chosen = (item.group() >= chains[1].first_group) + (item.group() >= chains[2].first_group);
    if (item.id() == 0) *item.local<Chain>() = choose(chains, chosen);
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
    int64_t cache_row = 0;
    if (chain.to_cache)
      cache_row = chain.cache_rows.type == Type::i64 ? chain.cache_rows.at<int64_t>(token)
                                                     : chain.cache_rows.at<int32_t>(token);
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
    if (chain.norm_weight)
      factor = sycl::rsqrt(item.reduce_lanes(squares, Sum{}) / static_cast<float>(size) + chain.norm_epsilon);
    if (chain.hadamard_size) factor *= sycl::rsqrt(static_cast<float>(chain.hadamard_size));
    item.sub_group_barrier();
    transform(item, values, size, chain.hadamard_size);

    if (cache_row < 0 || cache_row >= chain.output.shape[1]) return;
    std::byte* to = chain.to_cache ? chain.output.row(cache_row) +
                                         head * (size / chain.output.block_size * chain.output.block_bytes)
                                   : chain.output.row(head, token, batch);
    write(item, values, size, factor, to, chain.output);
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
    if (!encodes || is_float(output.type)) {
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
  return is_float(chain.input.type) && chain.input.has_dense_rows() && size % 2 == 0 && size > 0 &&
         (is_float(chain.output.type) || can_encode) && chain.output.has_dense_rows();
}

bool plan_rope(Plan& plan, const Node& node) {
  const HeadChain chain{.input = node.input(0), .rope = &node, .output = node.output};
  return plan_head_chains(plan, {&chain, 1});
}

}  // namespace

bool plan_head_chains(Plan& plan, std::span<const HeadChain> chains) {
  if (!std::ranges::all_of(chains, is_supported)) return false;
  const int64_t head_size =
      std::ranges::max(chains, {}, [](const HeadChain& chain) { return chain.input.shape[0]; }).input.shape[0];
  const auto sub_groups = static_cast<int>(
      std::min<int64_t>(8, (plan.caps().local_memory - 2 * sizeof(Chain)) / (head_size * sizeof(float))));
  if (sub_groups == 0) return false;

  // With many heads, a work-group's start would cost more than its work.
  const int64_t resident = 16 * int64_t{plan.caps().compute_units};
  const auto heads_in_turn = static_cast<int>(std::clamp<int64_t>(chains.front().input.rows() / resident, 1, 16));
  HeadArguments kernel{
      .codebooks = plan.codebooks(), .max_head_size = static_cast<int>(head_size), .heads_in_turn = heads_in_turn};
  for (Chain& unused : kernel.chains) unused.first_group = INT32_MAX;
  const auto floats = [](const Tensor& tensor) { return reinterpret_cast<const float*>(tensor.data); };
  int64_t groups = 0;
  for (size_t i = 0; i < chains.size(); ++i) {
    const HeadChain& chain = chains[i];
    const std::optional<Rotation> rotation = chain.rope ? plan_rotation(plan, *chain.rope) : Rotation{};
    if (!rotation) return false;
    kernel.chains[i] = {.input = chain.input,
                        .output = chain.output,
                        .cache_rows = chain.cache_rows.value_or(Tensor{}),
                        .heads = Indexer(chain.input.shape),
                        .bias = chain.bias ? floats(*chain.bias) : nullptr,
                        .norm_weight = chain.norm ? floats(chain.norm->weight) : nullptr,
                        .norm_epsilon = chain.norm ? chain.norm->epsilon : 0,
                        .rotation = *rotation,
                        .hadamard_size = chain.hadamard_size,
                        .first_group = static_cast<int>(groups),
                        .to_cache = chain.cache_rows.has_value()};
    groups += ceil_div(chain.input.rows(), sub_groups * heads_in_turn);
  }
  if (groups >= INT32_MAX) return false;
  const Grid grid{groups, sub_groups * plan.caps().sub_group_size,
                  sizeof(Chain) + sub_groups * head_size * sizeof(float)};
  if (std::ranges::all_of(chains, [](const HeadChain& chain) { return is_float(chain.output.type); }))
    launch<Bounds{.resident_groups = 4}>(plan, "heads", grid, HeadKernel<false>{kernel});
  else
    launch<Bounds{.resident_groups = 2}>(plan, "heads", grid, HeadKernel<true>{kernel});
  return true;
}

OpRows rope_ops() {
  static constexpr OpRow rows[] = {
      {Op::rope, 3, sizeof(RopeParameters), plan_rope},
      {Op::rope_back, 3, sizeof(RopeParameters), plan_rope},
  };
  return rows;
}

}  // namespace sickle
