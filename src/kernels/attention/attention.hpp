// softmax(Q K + mask) V, without the matrix of scores.
#pragma once

#include <limits>
#include <numbers>
#include <numeric>

#include "device/bits.hpp"
#include "device/fast_math.hpp"
#include "kernels/alibi.hpp"
#include "kernels/plan.hpp"

namespace sickle {

// Scores are kept in powers of two, which is what the hardware raises.
constexpr float log2_e = std::numbers::log2e_v<float>;
constexpr float masked_score = -std::numeric_limits<float>::infinity();

struct Attention {
  Tensor queries, keys, values;  // [head size, tokens or keys, heads, batches]
  Tensor mask;                   // [keys, tokens, heads, batches], the last two repeating
  Tensor output;                 // [head size, heads, tokens, batches]
  const float* sinks;
  float scale, soft_cap;
  Alibi alibi;
  bool has_mask;

  [[nodiscard]] SICKLE_INLINE int tokens() const { return static_cast<int>(queries.shape[1]); }
  [[nodiscard]] SICKLE_INLINE int heads() const { return static_cast<int>(queries.shape[2]); }
  [[nodiscard]] SICKLE_INLINE int batches() const { return static_cast<int>(queries.shape[3]); }
  [[nodiscard]] SICKLE_INLINE int key_count() const { return static_cast<int>(keys.shape[1]); }

  // How many neighbouring heads have the same keys, values and mask.
  [[nodiscard]] int sharing_heads() const {
    if (has_mask && mask.shape[2] > 1) return 1;
    return static_cast<int>(std::gcd(heads() / keys.shape[2], heads() / values.shape[2]));
  }

  // As in latent attention, where each value is the start of its key.
  [[nodiscard]] bool values_are_in_keys() const {
    Tensor starts = keys;
    starts.shape[0] = std::min(keys.shape[0], values.shape[0]);
    return starts == values;
  }

  // The first row of the keys or values that a query head reads.
  [[nodiscard]] SICKLE_INLINE const std::byte* shared_rows(const Tensor& tensor, int head, int batch) const {
    return tensor.row(0, head / (heads() / static_cast<int>(tensor.shape[2])),
                      batch / (batches() / static_cast<int>(tensor.shape[3])));
  }

  [[nodiscard]] SICKLE_INLINE const std::byte* mask_row(int token, int head, int batch) const {
    return mask.row(token, head % static_cast<int>(mask.shape[2]), batch % static_cast<int>(mask.shape[3]));
  }

  // What turns a dot product into a score; with a soft cap, into the argument of capped().
  [[nodiscard]] SICKLE_INLINE float dot_factor() const { return soft_cap != 0 ? scale / soft_cap : scale * log2_e; }

  [[nodiscard]] SICKLE_INLINE float capped(float argument) const {
    const float tanh = 1 - 2 * fast_divide(1, fast_exp2(2 * log2_e * argument) + 1);
    return soft_cap * log2_e * tanh;
  }

  [[nodiscard]] SICKLE_INLINE float score_of(float dot) const {
    return soft_cap != 0 ? capped(dot * dot_factor()) : dot * dot_factor();
  }

  // What turns a mask value into a score: the head's ALiBi slope.
  [[nodiscard]] SICKLE_INLINE float mask_factor(int head) const { return log2_e * alibi.slope(head); }
};

// The denominator of a softmax that sees its scores a few at a time.
struct RunningSoftmax {
  float top = masked_score;
  float total = 0;  // of weight(score)

  // Returns what earlier weights must be multiplied by.
  SICKLE_INLINE float raise(float score) {
    const float earlier = top;
    top = sycl::fmax(top, score);
    const float shrink = weight(earlier);
    total *= shrink;
    return shrink;
  }

  [[nodiscard]] SICKLE_INLINE float weight(float score, float factor = 1) const {
    return fast_exp2(sycl::fma(score, factor, top == masked_score ? 0 : -top));
  }

  // A row that is masked throughout comes out as zeros.
  [[nodiscard]] SICKLE_INLINE float normalizer() const { return total == 0 ? 0 : fast_divide(1, total); }
};

// False if a head is too large for a task's stack.
bool plan_cpu_attention(Plan& plan, const Attention& attention);

inline bool is_aligned(const Tensor& tensor, Type type, int bytes) {
  return tensor.type == type && tensor.has_dense_rows() && tensor.rows_aligned_to(bytes);
}

// False unless there are few queries, and few keys in F16.
bool plan_short_attention(Plan& plan, const Attention& attention);

// On the matrix units, for few rows and for many. False if the head size or the layout does not suit them.
bool plan_narrow_attention(Plan& plan, const Attention& attention);
bool plan_tiled_attention(Plan& plan, const Attention& attention);

}  // namespace sickle
