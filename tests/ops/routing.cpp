// The two ends of a mixture-of-experts layer, as llama.cpp builds them.
#include <cmath>
#include <set>

#include "ops/cases.hpp"

namespace sickle::test {
namespace {

// Outputs the ids, and gives the weights as [1, used, tokens].
ggml_tensor* route(Builder& g, ggml_tensor* logits, int used, bool normalize) {
  const int64_t tokens = logits->ne[1];
  ggml_tensor* probabilities = ggml_soft_max(g, logits);
  ggml_tensor* ids = ggml_argsort_top_k(g, probabilities, used);
  ggml_tensor* weights = ggml_get_rows(g, ggml_reshape_3d(g, probabilities, 1, logits->ne[0], tokens), ids);
  if (normalize) {
    weights = ggml_reshape_2d(g, weights, used, tokens);
    weights = ggml_div(g, weights, ggml_clamp(g, ggml_sum_rows(g, weights), 6e-5f, INFINITY));
    weights = ggml_scale(g, ggml_reshape_3d(g, weights, 1, used, tokens), 2.5f);
  }
  g.compute(weights);
  g.output(ggml_cont(g, ids));
  return weights;
}

TEST(Experts, AreRoutedAndSummed) {
  const auto build = [](Builder& g) {
    const int experts = g.random.pick({8, 33, 128, 160, 512, 600});
    const int used = small(g, 1, 8);
    const int tokens = g.random.pick({1, 1, 2, 37});
    const int width = g.random.pick({7, 256});
    // Distinct logits, since the CPU backend leaves the order of equal ones open.
    ggml_tensor* logits = g.tensor(GGML_TYPE_F32, {experts, tokens}, distinct_indices(experts));
    ggml_tensor* weights = route(g, ggml_scale(g, logits, 0.02f), used, g.random.chance());
    ggml_tensor* weighted = ggml_mul(g, ggml_neg(g, g.tensor(GGML_TYPE_F32, {width, used, tokens})), weights);
    ggml_tensor* sum = nullptr;
    for (int i = 0; i < used; ++i) {
      ggml_tensor* expert = ggml_view_2d(g, weighted, width, tokens, weighted->nb[2], i * weighted->nb[1]);
      sum = sum ? ggml_add(g, sum, expert) : expert;
    }
    return ggml_add(g, sum, g.tensor(GGML_TYPE_F32, {width, tokens}));
  };
  for (const Placement placement : {Placement::separate, Placement::allocator})
    EXPECT_TRUE(always_matches_cpu(30, build, {.placement = placement}));
}

Values ids_for(const Fill& logits) {
  return result_of([&](Builder& g) { return route(g, g.tensor(GGML_TYPE_F32, {100}, logits), 4, true); });
}

TEST(Experts, EqualLogitsGoToTheFirst) { EXPECT_EQ(ids_for(repeating({0, 1, 0})), (Values{1, 4, 7, 10})); }

TEST(Experts, NaNsStillGiveDistinctIds) {
  const Values ids = ids_for(repeating({NAN, 1, INFINITY}));
  const std::set<double> distinct(ids.begin(), ids.end());
  ASSERT_EQ(distinct.size(), 4);
  EXPECT_GE(*distinct.begin(), 0);
  EXPECT_LT(*distinct.rbegin(), 100);
}

}  // namespace
}  // namespace sickle::test
