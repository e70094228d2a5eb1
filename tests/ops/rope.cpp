#include <cmath>

#include "support/harness.hpp"

namespace sickle::test {
namespace {

TEST(Rope, EveryMode) {
  for (uint64_t seed = 0; seed < 60; ++seed)
    EXPECT_TRUE(matches_cpu(
        [](Builder& g) {
          const int mode = g.random.pick({GGML_ROPE_TYPE_NORMAL, GGML_ROPE_TYPE_NEOX, GGML_ROPE_TYPE_MROPE,
                                          GGML_ROPE_TYPE_IMROPE, GGML_ROPE_TYPE_VISION});
          Shape shape = g.random.shape({1, 5, 7, 2});
          shape[0] = 4 * g.random.between(6, 70);
          const auto rotated =
              static_cast<int>(mode == GGML_ROPE_TYPE_VISION || g.random.chance() ? shape[0] / 2 : shape[0]);
          const bool has_sections = mode & GGML_ROPE_TYPE_MROPE, is_yarn = g.random.chance();
          ggml_tensor* input = g.any_layout(g.random.pick({GGML_TYPE_F32, GGML_TYPE_F16}), shape);
          ggml_tensor* positions =
              g.tensor(GGML_TYPE_I32, {shape[2] * (has_sections ? 4 : 1)}, integers(0, is_yarn ? 500 : 100000));
          ggml_tensor* divisors = is_yarn ? g.tensor(GGML_TYPE_F32, {shape[0] / 2}, uniform(0.9, 4)) : nullptr;
          const float scale = is_yarn ? 0.25F : 1, extrapolation = is_yarn ? 0.7F : 0;
          int sections[] = {rotated / 6, rotated / 6, rotated / 6, 0};
          if (has_sections)
            return ggml_rope_multi(g, input, positions, divisors, rotated, sections, mode, 4096, 1e4F, scale,
                                   extrapolation, 1.2F, 32, 1);
          return (g.random.chance() ? ggml_rope_ext : ggml_rope_ext_back)(
              g, input, positions, divisors, rotated, mode, 4096, 1e4F, scale, extrapolation, 1.2F, 32, 1);
        },
        {.seed = seed}));
}

// With this base and context, pair p turns 10^(3 - p) times, and the ramp runs from pair 0.5 to pair 2.5.
TEST(Rope, YarnRampNeedNotBeRounded) {
  constexpr double position = 3;
  constexpr int context = 6283;
  const Values turned = result_of([](Builder& g) {
    ggml_tensor* rope = ggml_rope_ext(g, g.tensor(GGML_TYPE_F32, {8}, repeating({1, 0})),
                                      g.tensor(GGML_TYPE_I32, {1}, constant(position)), nullptr, 8, 0, context, 1e4F,
                                      0.5F, 1, 1, 316.22777F, 3.1622777F);
    rope->op_params[3] = 1;
    return rope;
  });
  const std::array ramp{0., 0.25, 0.75, 1.};
  for (size_t pair = 0; pair < ramp.size(); ++pair)
    EXPECT_NEAR(std::atan2(turned[2 * pair + 1], turned[2 * pair]) / position * std::pow(10, pair), 1 - ramp[pair] / 2,
                1e-3);
}

// Layers share a table of sines, which must not outlive the positions that it was made from.
TEST(Rope, PositionsRewrittenWithinAGraph) {
  EXPECT_TRUE(matches_cpu(
      [](Builder& g) {
        ggml_tensor* positions = g.tensor(GGML_TYPE_I32, {5}, integers(0, 99));
        ggml_tensor* input = g.tensor(GGML_TYPE_F32, {64, 2, 5});
        g.output(ggml_rope(g, input, positions, 64, 0));
        return ggml_rope(g, input, ggml_cpy(g, g.tensor(GGML_TYPE_I32, {5}, integers(0, 99)), positions), 64, 0);
      },
      {.runs = 3}));
}

}  // namespace
}  // namespace sickle::test
