// Attention on a CPU, in float32. A task has some queries that share their keys and values, which it decodes a
// block at a time.
#include <numeric>

#include "formats/vectors.hpp"
#include "kernels/attention/attention.hpp"
#include "kernels/tasks.hpp"

namespace sickle {
namespace {

constexpr int max_queries = 32, max_head_size = 1024, block_keys = slice_size;
constexpr int max_slices = max_head_size / slice_size;

using Scores = Floats<block_keys>;

struct Query {
  int token, head;
  const std::byte* mask;
  float mask_factor;
  RunningSoftmax softmax;
};

// Not inlined, which would give the run-time's compiler every format four times.
[[gnu::noinline]] void decode_values(const std::byte* from, Type type, int64_t stride, int count, SliceVector* to,
                                     const Codebooks& codebooks) {
  decode_row<CacheFormats>(from, type, stride, count, to, codebooks);
}

SICKLE_INLINE float largest(Scores scores) {
  const auto larger = [](auto a, auto b) SICKLE_INLINE_LAMBDA { return a > b ? a : b; };
  const Floats<8> eight = larger(scores.lo, scores.hi);
  const Floats<4> four = larger(eight.lo, eight.hi);
  return larger(larger(four[0], four[2]), larger(four[1], four[3]));
}

struct CpuAttention : Attention {
  const Codebooks* codebooks;
  int key_slices, value_slices;
  int sharing;  // consecutive heads that have the same keys and values
  int task_queries;

  [[nodiscard]] SICKLE_INLINE int tasks_per_group() const { return ceil_div(tokens() * sharing, task_queries); }

  SICKLE_INLINE void operator()(int64_t task) const {
    const auto group = static_cast<int>(task / tasks_per_group());
    const int first_head = group * sharing % heads(), batch = group * sharing / heads();
    const int first_query = static_cast<int>(task % tasks_per_group()) * task_queries;
    const int count = sycl::min(task_queries, tokens() * sharing - first_query);

    Query all[max_queries];
    SliceVector query_rows[max_queries * max_slices], sums[max_queries * max_slices];
    __builtin_memset(sums, 0, count * value_slices * sizeof(SliceVector));
    for (int i = 0; i < count; ++i) {
      const int token = (first_query + i) / sharing, head = first_head + (first_query + i) % sharing;
      all[i] = {token, head, has_mask ? mask_row(token, head, batch) : nullptr, mask_factor(head),
                sinks ? RunningSoftmax{sinks[head] * log2_e, 1} : RunningSoftmax{}};
      decode(queries, queries.row(token, head, batch), query_rows + i * key_slices);
    }

    const std::byte* key_rows = shared_rows(keys, first_head, batch);
    const std::byte* value_rows = shared_rows(values, first_head, batch);
    for (int first = 0; first < key_count(); first += block_keys) {
      Scores biases[max_queries];
      bool is_live = false;
      for (int i = 0; i < count; ++i) {
        biases[i] = bias_of(all[i], first);
        is_live |= sees_any(biases[i]);
      }
      if (!is_live) continue;
      SliceVector key_block[block_keys * max_slices], value_block[block_keys * max_slices];
#pragma nounroll
      for (int i = 0; i < block_keys; ++i) {
        const int key = sycl::min(first + i, key_count() - 1);
        decode(keys, key_rows + key * keys.strides[1], key_block + i * key_slices);
        decode(values, value_rows + key * values.strides[1], value_block + i * value_slices);
      }
      for (int i = 0; i < count; ++i)
        if (sees_any(biases[i]))
          add_values(all[i].softmax, scores_of(query_rows + i * key_slices, key_block, biases[i]), value_block,
                     sums + i * value_slices);
    }

    for (int i = 0; i < count; ++i) {
      const auto* sum = reinterpret_cast<const float*>(sums + i * value_slices);
      const float normalizer = all[i].softmax.normalizer();
      for (int j = 0; j < values.shape[0]; ++j)
        output.at<float>(j, all[i].head, all[i].token, batch) = sum[j] * normalizer;
    }
  }

  SICKLE_INLINE void decode(const Tensor& tensor, const std::byte* row, SliceVector* to) const {
    decode_values(row, tensor.type, tensor.strides[0], static_cast<int>(tensor.shape[0]), to, *codebooks);
  }

  SICKLE_INLINE static bool sees_any(Scores biases) {
    const auto seen = __builtin_convertvector(biases != masked_score, Vector<int8_t, block_keys>);
    const auto words = __builtin_bit_cast(Vector<uint64_t, 2>, seen);
    return (words[0] | words[1]) != 0;
  }

  // What the mask adds to a block's scores. Keys past the last are masked.
  [[nodiscard]] SICKLE_INLINE Scores bias_of(const Query& query, int first) const {
    const int present = sycl::min(block_keys, key_count() - first);
    Scores bias = 0;
    if (has_mask)
      decode_values(query.mask + first * mask.strides[0], mask.type, mask.strides[0], present, &bias, *codebooks);
    constexpr Vector<int, block_keys> lanes{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return lanes < present ? query.mask_factor * bias : masked_score;
  }

  // A masked key may hold anything, a NaN too.
  SICKLE_INLINE Scores scores_of(const SliceVector* query, const SliceVector* block, Scores bias) const {
    Scores scores = 0;
#pragma unroll
    for (int quad = 0; quad < block_keys / 4; ++quad)
      add_dot_products<1>(query, block + 4 * quad * key_slices, key_slices, key_slices,
                          reinterpret_cast<Floats<4>*>(&scores) + quad);
    scores *= dot_factor();
    if (soft_cap != 0)
      for (int i = 0; i < block_keys; ++i) scores[i] = capped(scores[i]);
    return bias == masked_score ? bias : scores + bias;
  }

  SICKLE_INLINE void add_values(RunningSoftmax& softmax, Scores scores, const SliceVector* block,
                                SliceVector* sums) const {
    const float top = largest(scores), shrink = top > softmax.top ? softmax.raise(top) : 1;
    const Scores powers = scores - (softmax.top == masked_score ? 0 : softmax.top);
    const auto weights = __builtin_bit_cast(Scores, sycl::exp2(__builtin_bit_cast(sycl::float16, powers)));
    softmax.total += sum_lanes(weights.lo + weights.hi);
#pragma nounroll
    for (int slice = 0; slice < value_slices; ++slice) {
      SliceVector added[2] = {sums[slice] * shrink, 0};
#pragma unroll
      for (int key = 0; key < block_keys; ++key)
        if (weights[key] != 0) added[key % 2] += weights[key] * block[key * value_slices + slice];
      sums[slice] = added[0] + added[1];
    }
  }
};

}  // namespace

bool plan_cpu_attention(Plan& plan, const Attention& attention) {
  const Tensor &keys = attention.keys, &values = attention.values;
  if (keys.shape[0] > max_head_size || values.shape[0] > max_head_size) return false;
  const auto slices = [](const Tensor& tensor) { return static_cast<int>(ceil_div(tensor.shape[0], slice_size)); };
  const auto sharing =
      static_cast<int>(std::gcd(attention.heads() / keys.shape[2], attention.heads() / values.shape[2]));
  const int64_t rows = attention.queries.rows();
  const auto task_queries = static_cast<int>(std::clamp<int64_t>(rows / plan.caps().compute_units, 1, max_queries));
  const CpuAttention kernel{attention, plan.codebooks(), slices(keys), slices(values), sharing, task_queries};
  for_each_task(plan, "CPU attention", rows / attention.tokens() / sharing * kernel.tasks_per_group(), kernel);
  return true;
}

}  // namespace sickle
