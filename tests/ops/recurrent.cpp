#include <algorithm>
#include <tuple>

#include "ops/cases.hpp"

namespace sickle::test {
namespace {

TEST(Recurrent, MambaConvolution) {
  EXPECT_TRUE(always_matches_cpu(12, [](Builder& g) {
    const auto [channels, tokens, sequences, taps] = std::array<int64_t, 4>(ragged_shape(g, {90, 40, 3, 9}));
    return ggml_ssm_conv(g, g.tensor(GGML_TYPE_F32, {tokens + taps - 1, channels, sequences}),
                         g.tensor(GGML_TYPE_F32, {taps, channels}));
  }));
}

// `shape` is x's. ggml 0.21 added the count of snapshots.
ggml_tensor* mamba_scan(Builder& g, const Shape& shape, int64_t size, int64_t groups, int64_t rates, const Fill& ids,
                        const Fill& state = {}) {
  const auto [channels, heads, tokens, sequences] = std::array<int64_t, 4>(shape);

  const std::array inputs{g.tensor(GGML_TYPE_F32, {size, channels, heads, sequences + 2}, state),
                          g.tensor(GGML_TYPE_F32, shape),
                          g.tensor(GGML_TYPE_F32, {heads, tokens, sequences}, uniform(-3, 25)),
                          g.tensor(GGML_TYPE_F32, {rates, heads}, uniform(-0.2, 0)),
                          g.tensor(GGML_TYPE_F32, {size, groups, tokens, sequences}),
                          g.tensor(GGML_TYPE_F32, {size, groups, tokens, sequences}),
                          g.tensor(GGML_TYPE_I32, {sequences}, ids)};
#if SICKLE_GGML_SERIES >= 21
  return std::apply([&](auto*... each) { return ggml_ssm_scan(g, each..., 1); }, inputs);
#else
  return std::apply([&](auto*... each) { return ggml_ssm_scan(g, each...); }, inputs);
#endif
}

TEST(Recurrent, MambaScanTakesAnyStateSize) {
  for (const int64_t size : {1, 5, 16, 96, 130, 256}) {
    EXPECT_TRUE(always_matches_cpu(6, [&](Builder& g) {
      const int groups = small(g, 1, 3);
      Shape shape = ragged_shape(g, {9, 3, 20, 3});
      shape[1] *= groups;
      return mamba_scan(g, shape, size, groups, g.random.pick<int64_t>({1, size}), integers(0, shape[3] + 1));
    }));
  }
}

TEST(Recurrent, AnUnknownMambaStateIsZero) {
  const auto scan = [](const Fill& ids, const Fill& state) {
    return result_of([&](Builder& g) { return mamba_scan(g, {4, 2, 3, 2}, 16, 1, 1, ids, state); });
  };
  EXPECT_EQ(scan(repeating({-1, INT32_MAX}), constant(1)), scan(constant(0), constant(0)));
}

TEST(Recurrent, RwkvAndGatedLinearAttention) {
  for (const int64_t size : {32, 64, 192}) {
    EXPECT_TRUE(always_matches_cpu(3, [&](Builder& g) {
      const int heads = 4 * small(g, 1, 2);
      const int sequences = small(g, 1, 3);
      const Shape shape{size, heads, sequences * small(g, 1, 9)};
      const auto input = [&] { return g.tensor(GGML_TYPE_F32, shape, uniform(-0.2, 0.2)); };
      ggml_tensor* decay = g.tensor(GGML_TYPE_F32, shape, uniform(0.5, 1));
      ggml_tensor* state = g.tensor(GGML_TYPE_F32, {size * size * heads, sequences}, uniform(-0.05, 0.05));
      g.output(ggml_rwkv_wkv6(g, input(), input(), input(), g.tensor(GGML_TYPE_F32, {size, heads}), decay, state));
      if (size % 64 == 0)  // the CPU backend reads whole groups of vectors
        g.output(ggml_rwkv_wkv7(g, input(), decay, input(), input(), input(), input(), state));
      return ggml_gated_linear_attn(g, input(), input(), input(), decay, state, 0.5f);
    }));
  }
}

// `inputs` are those before the state. ggml 0.21 reshaped that.
ggml_tensor* delta_rule(Builder& g, const std::array<ggml_tensor*, 5>& inputs, ggml_tensor* state) {
#if SICKLE_GGML_SERIES >= 21
  return std::apply([&](auto*... each) { return ggml_gated_delta_net(g, each..., state, 1); }, inputs);
#else
  state = ggml_reshape_3d(g, state, ggml_nelements(state) / state->ne[3], 1, state->ne[3]);
  return std::apply([&](auto*... each) { return ggml_gated_delta_net(g, each..., state); }, inputs);
#endif
}

TEST(Recurrent, DeltaRuleTakesAnySizeAndSharedKeys) {
  for (const int64_t size : {1, 6, 32, 128, 200}) {
    EXPECT_TRUE(always_matches_cpu(6, [&](Builder& g) {
      const Shape keys{size, small(g, 1, 3), g.random.pick({1, small(g, 2, 70)}), small(g, 1, 2)};
      const auto [heads, tokens, sequences] = std::array{keys[1] * small(g, 1, 2), keys[2], keys[3]};
      const std::array inputs{
          g.any_layout(GGML_TYPE_F32, keys), g.any_layout(GGML_TYPE_F32, keys, uniform(-0.1, 0.1)),
          g.any_layout(GGML_TYPE_F32, {size, heads, tokens, sequences}),
          g.tensor(GGML_TYPE_F32, {g.random.pick<int64_t>({1, size}), heads, tokens, sequences}, uniform(-1, 0)),
          g.tensor(GGML_TYPE_F32, {1, heads, tokens, sequences}, uniform(0, 1))};
      return delta_rule(g, inputs, g.tensor(GGML_TYPE_F32, {size, size, heads, sequences}));
    }));
  }
}

// Older releases build no such node but pass it on. The reference runs the replayed tokens as an op of their own.
TEST(Recurrent, DeltaRuleReplaysPendingTokens) {
  constexpr int64_t size = 8, heads = 2, pending = 3, replays = 2;
  const auto run = [](bool is_reference, bool keeps) {
    return result_of([=](Builder& g) {
      const auto input = [&](int64_t width, int64_t tokens) { return g.tensor(GGML_TYPE_F32, {width, heads, tokens}); };
      const std::array fresh{input(size, 2), input(size, 2), input(size, 2), input(size, 2), input(1, 2)};
      const std::array old{input(size, pending), input(size, pending), input(size, 2 * pending)};
      ggml_tensor* state = g.tensor(GGML_TYPE_F32, {size, size, heads});
      if (!is_reference) {
        ggml_tensor* result = delta_rule(g, fresh, state);
        std::ranges::copy(old, result->src + 6);
        result->src[9] = g.tensor(GGML_TYPE_I32, {1}, constant(replays));
        result->op_params[1] = pending;
        result->op_params[2] = keeps;
        return result;
      }
      const auto replayed = [&](ggml_tensor* all, int64_t width = size, int64_t first = 0) {
        return ggml_cont(g, ggml_view_3d(g, all, width, heads, replays, all->nb[1], all->nb[2], first * all->nb[2]));
      };
      ggml_tensor* replay = delta_rule(
          g, {replayed(old[0]), replayed(old[0]), replayed(old[1]), replayed(old[2]), replayed(old[2], 1, pending)},
          state);
      state = ggml_view_2d(g, replay, size * heads, size, replay->nb[1], replays * replay->nb[1]);
      ggml_tensor* result = delta_rule(g, fresh, ggml_reshape_3d(g, state, size, size, heads));
      return keeps ? ggml_concat(g, ggml_view_2d(g, result, size * heads, 2, result->nb[1], 0), state, 1) : result;
    });
  };
  for (const bool keeps : {false, true}) EXPECT_LT(nmse(run(false, keeps), run(true, keeps)), 1e-12) << keeps;
}

TEST(Recurrent, SolvesTriangularSystems) {
  EXPECT_TRUE(always_matches_cpu(12, [](Builder& g) {
    const Shape shape = g.random.shape({40, 70, 3, 2});
    const int64_t size = shape[1];
    const Fill dominant = generated([=](int64_t i, Random& random) {
      return i % size == i / size % size ? random.real(1, 2) : random.real(-0.2, 0.2);
    });
    ggml_tensor* matrix = g.tensor(GGML_TYPE_F32, {size, size, shape[2], shape[3]}, dominant);
    return ggml_solve_tri(g, matrix, g.tensor(GGML_TYPE_F32, shape), true, true, false);
  }));
}

}  // namespace
}  // namespace sickle::test
