// Whole transformer layers, built as llama.cpp builds them, so that every fusion meets ggml's own placement.
#include <cmath>

#include "support/harness.hpp"

namespace sickle::test {
namespace {

struct Layer {
  static constexpr int64_t width = 256, head_size = 64, heads = 4, kv_heads = 2, cells = 128, used = 2;

  int64_t tokens;
  ggml_type weights = GGML_TYPE_Q4_K, wide_weights = GGML_TYPE_Q6_K, cache = GGML_TYPE_F16;
  bool biases = false, head_norms = false;
  int64_t experts = 0;

  static ggml_tensor* matrix(Builder& g, ggml_type type, const Shape& shape) {
    return g.tensor(type, shape, uniform(-0.1, 0.1));
  }

  static ggml_tensor* norm(Builder& g, ggml_tensor* x) {
    return ggml_mul(g, ggml_rms_norm(g, x, 1e-5F), g.tensor(GGML_TYPE_F32, {x->ne[0]}, uniform(0.5, 1.5)));
  }

  ggml_tensor* project(Builder& g, ggml_tensor* x, ggml_type type, int64_t head_count, ggml_tensor* positions) const {
    x = ggml_mul_mat(g, matrix(g, type, {width, head_count * head_size}), x);
    if (biases) x = ggml_add(g, x, g.tensor(GGML_TYPE_F32, {x->ne[0]}));
    x = ggml_reshape_3d(g, x, head_size, head_count, tokens);
    if (positions)
      x = ggml_rope(g, head_norms ? norm(g, x) : x, positions, head_size, head_norms ? GGML_ROPE_TYPE_NEOX : 0);
    return g.compute(ggml_is_quantized(cache) ? rotate(g, x) : x);
  }

  // llama.cpp spreads outliers with a Hadamard matrix before it quantizes the cache.
  static ggml_tensor* rotate(Builder& g, ggml_tensor* x) {
    const Fill hadamard =
        generated([](int64_t i, Random&) { return std::popcount<uint64_t>(i / 64 & i % 64) % 2 ? -0.125 : 0.125; });
    ggml_tensor* product =
        ggml_mul_mat(g, g.tensor(GGML_TYPE_F32, {64, 64}, hadamard), ggml_reshape_2d(g, x, 64, ggml_nelements(x) / 64));
    ggml_mul_mat_set_hint(product, GGML_HINT_SRC0_IS_HADAMARD);
    return ggml_reshape(g, product, x);
  }

  ggml_tensor* store(Builder& g, ggml_tensor* x, ggml_tensor* rows) const {
    ggml_tensor* all = g.tensor(cache, {kv_heads * head_size, cells});
    g.compute(ggml_set_rows(g, all, ggml_reshape_2d(g, x, kv_heads * head_size, tokens), rows));
    return ggml_permute(g, ggml_reshape_3d(g, all, head_size, kv_heads, cells), 0, 2, 1, 3);
  }

  ggml_tensor* attention(Builder& g, ggml_tensor* x) const {
    ggml_tensor* positions = g.tensor(GGML_TYPE_I32, {tokens}, integers(0, 999));
    ggml_tensor* rows = g.tensor(GGML_TYPE_I64, {tokens}, distinct_indices(cells));
    ggml_tensor* q = project(g, x, weights, heads, positions);
    ggml_tensor* v = project(g, x, wide_weights, kv_heads, nullptr);
    ggml_tensor* k = store(g, project(g, x, weights, kv_heads, positions), rows);
    v = store(g, v, rows);
    x = ggml_flash_attn_ext(g, ggml_permute(g, q, 0, 2, 1, 3), k, v, g.tensor(GGML_TYPE_F16, {cells, tokens}), 0.5F, 0,
                            0);
    if (ggml_is_quantized(cache)) x = rotate(g, x);
    return ggml_mul_mat(g, matrix(g, weights, {width, width}), ggml_reshape_2d(g, x, width, tokens));
  }

  ggml_tensor* feed_forward(Builder& g, ggml_tensor* x, ggml_tensor* ids = nullptr) const {
    const auto multiply = [&](ggml_type type, int64_t rows, ggml_tensor* input) {
      ggml_tensor* all = matrix(g, type, {input->ne[0], rows, ids ? experts : 1});
      return ids ? ggml_mul_mat_id(g, all, input, ids) : ggml_mul_mat(g, all, input);
    };
    ggml_tensor* gate = multiply(weights, 2 * width, x);
    return multiply(wide_weights, width, ggml_swiglu_split(g, gate, multiply(weights, 2 * width, x)));
  }

  // The logits are a leaf, so that rounding cannot change which experts are chosen.
  ggml_tensor* mixture(Builder& g, ggml_tensor* x) const {
    ggml_tensor* probabilities = ggml_soft_max(g, g.tensor(GGML_TYPE_F32, {experts, tokens}, uniform(-2, 2)));
    ggml_tensor* ids = ggml_argsort_top_k(g, probabilities, used);
    ggml_tensor* shares = ggml_get_rows(g, ggml_reshape_3d(g, probabilities, 1, experts, tokens), ids);
    shares = ggml_reshape_2d(g, shares, used, tokens);
    shares = ggml_div(g, shares, ggml_sum_rows(g, shares));
    shares = g.compute(ggml_reshape_3d(g, shares, 1, used, tokens));
    x = ggml_mul(g, feed_forward(g, ggml_reshape_3d(g, x, width, 1, tokens), ids), shares);
    const auto plane = [&](int expert) { return ggml_view_2d(g, x, width, tokens, x->nb[2], expert * x->nb[1]); };
    return ggml_add(g, plane(0), plane(1));
  }

  ggml_tensor* operator()(Builder& g) const {
    ggml_tensor* x = ggml_scale(g, g.tensor(GGML_TYPE_F32, {width, tokens}), 0.1F);
    x = ggml_add(g, attention(g, norm(g, x)), x);
    x = ggml_add(g, experts ? mixture(g, norm(g, x)) : feed_forward(g, norm(g, x)), x);
    return ggml_neg(g, ggml_neg(g, x));  // a graph's last nodes are never fused
  }
};

// As in Whisper's decoder: layer norms, biases, a scale, copies into an F16 cache, and an activation.
struct SpeechLayer {
  static constexpr int64_t width = 192;

  int64_t tokens;
  ggml_type weights;
  ggml_unary_op activation;

  static ggml_tensor* biased(Builder& g, ggml_tensor* x) { return ggml_add(g, x, g.tensor(GGML_TYPE_F32, {x->ne[0]})); }

  static ggml_tensor* norm(Builder& g, ggml_tensor* x) {
    return biased(g, ggml_mul(g, ggml_norm(g, x, 1e-5F), g.tensor(GGML_TYPE_F32, {width}, uniform(0.5, 1.5))));
  }

  ggml_tensor* project(Builder& g, ggml_tensor* x, int64_t rows) const {
    return ggml_mul_mat(g, Layer::matrix(g, weights, {x->ne[0], rows}), x);
  }

  ggml_tensor* cached(Builder& g, ggml_tensor* x) const {
    ggml_tensor* cache = g.tensor(GGML_TYPE_F16, {width * (tokens + 2)});
    return g.compute(ggml_cpy(g, x, ggml_view_1d(g, cache, width * tokens, width * sizeof(ggml_fp16_t))));
  }

  ggml_tensor* operator()(Builder& g) const {
    ggml_tensor* x = ggml_scale(g, g.tensor(GGML_TYPE_F32, {width, tokens}, uniform(2, 3)), 1);
    ggml_tensor* normal = norm(g, x);
    ggml_tensor* k = cached(g, ggml_scale(g, project(g, normal, width), 0.35F));
    ggml_tensor* v = cached(g, biased(g, project(g, normal, width)));
    ggml_tensor* q = ggml_scale(g, biased(g, project(g, normal, width)), 0.35F);
    for (ggml_tensor* other : {k, v}) q = ggml_mul(g, q, ggml_cast(g, ggml_reshape(g, other, q), GGML_TYPE_F32));
    x = ggml_add(g, biased(g, project(g, q, width)), x);
    ggml_tensor* hidden = ggml_unary(g, biased(g, project(g, norm(g, x), 4 * width)), activation);
    return ggml_neg(g, ggml_neg(g, ggml_add(g, biased(g, project(g, hidden, width)), x)));
  }
};

class Layers : public testing::TestWithParam<int64_t> {
 protected:
  // Each of a layer's seven products and its attention may be off by ggml's bound for one.
  template <class Model = Layer>
  static void check(const Model& layer) {
    for (const Placement placement : {Placement::separate, Placement::scheduler}) {
      EXPECT_TRUE(matches_cpu(layer, {.max_error = 8 * 5e-4, .placement = placement, .runs = 3}));
    }
    EXPECT_TRUE(matches_unfused(layer, {.max_error = 5e-4, .placement = Placement::scheduler}));
  }
};

TEST_P(Layers, Llama) { check({.tokens = GetParam()}); }
TEST_P(Layers, Biases) {
  check({.tokens = GetParam(), .weights = GGML_TYPE_F16, .wide_weights = GGML_TYPE_Q8_0, .biases = true});
}
TEST_P(Layers, QuantizedCache) { check({.tokens = GetParam(), .cache = GGML_TYPE_Q8_0, .head_norms = true}); }
TEST_P(Layers, Experts) { check({.tokens = GetParam(), .head_norms = true, .experts = 5}); }

TEST_P(Layers, Speech) {
  check(SpeechLayer{GetParam(), GGML_TYPE_F16, GGML_UNARY_OP_GELU});
  check(SpeechLayer{GetParam(), GGML_TYPE_Q8_0, GGML_UNARY_OP_GELU_ERF});
}

INSTANTIATE_TEST_SUITE_P(Tokens, Layers, testing::Values(1, 3, 45));

}  // namespace
}  // namespace sickle::test
