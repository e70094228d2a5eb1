#include <cmath>

#include "ops/cases.hpp"

namespace sickle::test {
namespace {

TEST(Training, GradientsAndLossAtAnyWidth) {
  for (const int64_t width : {2, 9, 33, 64, 1025, 100000}) {
    EXPECT_TRUE(matches_cpu([&](Builder& g) {
      const Shape shape = width > 5000 ? Shape{width, 2} : Shape{width, 5, 3, 2};
      ggml_tensor* x = g.tensor(GGML_TYPE_F32, shape, uniform(-5, 5));
      ggml_tensor* gradient = g.tensor(GGML_TYPE_F32, shape);
      ggml_tensor* labels = ggml_soft_max(g, g.tensor(GGML_TYPE_F32, shape));
      g.output(ggml_rms_norm_back(g, gradient, x, 1e-3f));
      g.output(ggml_soft_max_ext_back(g, gradient, labels, 0.3f, 0));
      g.output(ggml_cross_entropy_loss_back(g, g.tensor(GGML_TYPE_F32, {1}), x, labels));
      return ggml_cross_entropy_loss(g, x, labels);
    }));
  }
}

TEST(Training, MaskedClassesWithoutLabelAddNoLoss) {
  const auto build = [](Builder& g) {
    return ggml_cross_entropy_loss(g, g.tensor(GGML_TYPE_F32, {3, 20000}, repeating({1e4, -INFINITY, 1e4})),
                                   g.tensor(GGML_TYPE_F32, {3, 20000}, repeating({1, 0, 0})));
  };
  EXPECT_TRUE(matches(build, [] { return Values{std::log(2.)}; }));
}

TEST(Training, OptimizersUpdateWeightsAndMoments) {
  const auto build = [](Builder& g) {
    const Shape shape = ragged_shape(g);
    const auto weights = [&] {
      ggml_tensor* tensor = g.tensor(GGML_TYPE_F32, shape);
      ggml_set_param(tensor);
      return tensor;
    };
    ggml_tensor* gradient = g.tensor(GGML_TYPE_F32, shape);
    ggml_tensor* mean = g.tensor(GGML_TYPE_F32, shape);
    ggml_tensor* square = g.tensor(GGML_TYPE_F32, shape, uniform(0, 1));
    ggml_tensor* settings = g.tensor(GGML_TYPE_F32, {7}, repeating({0.3, 0.9, 0.8, 1e-2, 0.1, 1.5, 2.5}));
    g.output(ggml_opt_step_adamw(g, weights(), gradient, mean, square, settings));
    g.output(mean);
    g.output(square);
    return ggml_opt_step_sgd(g, weights(), gradient, g.tensor(GGML_TYPE_F32, {2}, repeating({0.3, 0.1})));
  };
  EXPECT_TRUE(always_matches_cpu(6, build, {.runs = 3}));
}

}  // namespace
}  // namespace sickle::test
