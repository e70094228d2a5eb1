// Every other test trusts the harness to notice a wrong result.
#include "support/harness.hpp"

#include <cmath>

namespace sickle::test {
namespace {

ggml_tensor* custom_op(Builder& g) {
  return ggml_map_custom1(g, g.tensor(GGML_TYPE_F32, {4}), [](auto*, const auto*, int, int, void*) {}, 1, nullptr);
}

TEST(Harness, MeasuresErrorAndNeverPassesNaN) {
  EXPECT_DOUBLE_EQ(nmse(Values{3, 5}, Values{3, 4}), 1. / 25);
  EXPECT_EQ(nmse(Values{-INFINITY, 0}, Values{-INFINITY, 0}), 0);
  EXPECT_EQ(nmse(Values{-INFINITY}, Values{INFINITY}), INFINITY);
  EXPECT_EQ(nmse(Values{NAN}, Values{NAN}), INFINITY);
  EXPECT_EQ(nmse(Values{1}, Values{0}), INFINITY);
}

TEST(Harness, FailsOnAWrongValue) {
  const auto transposed = [](Builder& g) {
    return g.permuted(GGML_TYPE_F16, {2, 2}, {1, 0, 2, 3}, repeating({1, 2, 3, 4}));
  };
  EXPECT_TRUE(matches(transposed, [] { return Values{1, 3, 2, 4}; }));
  EXPECT_FALSE(matches(transposed, [] { return Values{1, 2, 3, 4}; }));
}

TEST(Harness, FailsOnARefusalAndCountsIt) {
  const int before = tally().refused;
  EXPECT_FALSE(matches_cpu(custom_op));
  EXPECT_TRUE(is_refused(custom_op));
  EXPECT_EQ(tally().refused, before + 2);
}

TEST(Harness, FillsBothBackendsAlike) {
  for (const auto placement : {Placement::separate, Placement::allocator, Placement::scheduler}) {
    const auto views = [](Builder& g) {
      for (const auto type : {GGML_TYPE_F32, GGML_TYPE_BF16, GGML_TYPE_Q4_K})
        for (int i = 0; i < 4; ++i) g.output(g.any_layout(type, {256, 3, 2, 2}, {}, false));
      return g.strided(GGML_TYPE_I64, {5, 3}, integers(-9, 9));
    };
    EXPECT_TRUE(matches_cpu(views, {.max_error = 0, .placement = placement, .runs = 3}));
  }
}

}  // namespace
}  // namespace sickle::test
