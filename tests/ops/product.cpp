#include <cmath>

#include "support/blocks.hpp"
#include "support/harness.hpp"

namespace sickle::test {
namespace {

// ggml's own bound. Its CPU backend rounds the input to 8 bits, so most of this is the reference's.
constexpr double product_error = 5e-4;

std::vector<ggml_type> weight_types() {
  std::vector<ggml_type> types = quantized_types();
  types.insert(types.end(), {GGML_TYPE_F32, GGML_TYPE_F16, GGML_TYPE_BF16});
  return types;
}

int64_t depth_for(ggml_type type, Random& random, int64_t largest) {
  const int64_t step = std::max<int64_t>(ggml_blck_size(type), 8);
  return step * random.between(1, largest / step);
}

// weights x input in float64.
Values exact_product(const ggml_tensor* weights, const ggml_tensor* input) {
  const Values w = values_of(weights), x = values_of(input);
  const int64_t depth = weights->ne[0], rows = weights->ne[1];
  Values product(rows * input->ne[1]);
  for (size_t i = 0; i < product.size(); ++i)
    for (int64_t k = 0; k < depth; ++k) product[i] += w[i % rows * depth + k] * x[i / rows * depth + k];
  return product;
}

testing::AssertionResult matches_exact(ggml_type type, const Shape& shape, int64_t tokens, double weight_range,
                                       double input_range) {
  ggml_tensor *weights = nullptr, *input = nullptr;
  return matches(
      [&](Builder& g) {
        weights = g.tensor(type, shape, uniform(-weight_range, weight_range));
        input = g.tensor(GGML_TYPE_F32, {shape[0], tokens}, uniform(-input_range, input_range));
        return ggml_mul_mat(g, weights, input);
      },
      [&] { return exact_product(weights, input); }, {.max_error = 5e-5});
}

TEST(Product, EveryFormatAtOddSizes) {
  Random random(1);
  for (const ggml_type type : weight_types())
    for (const int64_t tokens : {1, 3, 13}) {
      const Shape shape{depth_for(type, random, 2600), random.between(33, 70)};
      EXPECT_TRUE(matches_exact(type, shape, tokens, 1, 1)) << ggml_type_name(type) << " by " << tokens;
    }
}

TEST(Product, AnyNumberOfTokens) {
  for (const int64_t tokens : {2, 3, 4, 7, 8, 9, 16, 17, 33, 64, 77, 129, 300})
    for (const ggml_type type : {GGML_TYPE_Q4_0, GGML_TYPE_F16})
      EXPECT_TRUE(matches_exact(type, {832, 132}, tokens, 1, 1)) << ggml_type_name(type) << " by " << tokens;
}

// Few columns: sub-groups share out the depth in one round or several, and sum up in one batch of tiles or several.
TEST(Product, FewColumnsOfAnyDepth) {
  for (const Shape& shape : {Shape{64, 9000}, Shape{1056, 301}, Shape{4096, 70}, Shape{9024, 2300}})
    EXPECT_TRUE(matches_exact(GGML_TYPE_Q8_0, shape, 4, 1, 1)) << shape[0];
}

// Only a full card and a long loop show a race between the matrix units and the loads of the next step.
TEST(Product, ManyWideTiles) {
  for (const ggml_type type : {GGML_TYPE_F16, GGML_TYPE_BF16, GGML_TYPE_Q4_0})
    EXPECT_TRUE(matches_cpu(
        [&](Builder& g) {
          ggml_tensor* weights = g.tensor(type, {1024, 4096});
          return ggml_mul_mat(g, weights, g.tensor(GGML_TYPE_F32, {1024, 512}));
        },
        {.max_error = 5e-5}))
        << ggml_type_name(type);
}

TEST(Product, ValuesFarBeyondHalfRange) {
  for (const int64_t tokens : {1, 4, 13}) {
    EXPECT_TRUE(matches_exact(GGML_TYPE_F16, {512, 40}, tokens, 6e4, 1e12));
    EXPECT_TRUE(matches_exact(GGML_TYPE_F16, {512, 40}, tokens, 1, 1e-12));
    EXPECT_TRUE(matches_exact(GGML_TYPE_Q8_0, {512, 40}, tokens, 1e6, 1e12));
    EXPECT_TRUE(matches_exact(GGML_TYPE_Q4_K, {512, 40}, tokens, 1, 1e12));
  }
}

TEST(Product, BroadcastAndStridedOperands) {
  for (uint64_t seed = 0; seed < 24; ++seed)
    EXPECT_TRUE(matches_cpu(
        [](Builder& g) {
          const auto type = g.random.pick({GGML_TYPE_F16, GGML_TYPE_Q8_0, GGML_TYPE_F32});
          const Shape shape{depth_for(type, g.random, 600), g.random.between(20, 90), g.random.between(1, 3),
                            g.random.between(1, 2)};
          const Shape input{shape[0], g.random.pick({1, 3, 20}), shape[2] * g.random.between(1, 3),
                            shape[3] * g.random.between(1, 2)};
          ggml_tensor* weights = g.any_layout(type, shape);
          return ggml_mul_mat(g, weights, g.any_layout(GGML_TYPE_F32, input));
        },
        {.max_error = product_error, .seed = seed}));
}

TEST(Product, AnyRouting) {
  constexpr int64_t experts = 6, used = 3;
  for (const int64_t tokens : {1, 5, 70})
    for (const Fill& ids : {distinct_indices(experts), repeating({5, 0, 2}), repeating({4, 1, 0, 4, 3, 2})})
      for (const int64_t inputs : {int64_t{1}, used})
        EXPECT_TRUE(matches_cpu(
            [&](Builder& g) {
              ggml_tensor* weights = g.tensor(GGML_TYPE_Q4_0, {288, 44, experts});
              ggml_tensor* input = g.tensor(GGML_TYPE_F32, {288, inputs, tokens});
              return ggml_mul_mat_id(g, weights, input, g.tensor(GGML_TYPE_I32, {used, tokens}, ids));
            },
            {.max_error = product_error}));
}

TEST(Product, IdsOfNoExpertGiveZeros) {
  for (const int64_t tokens : {1, 40}) {
    const Values result = result_of([&](Builder& g) {
      ggml_tensor* weights = g.tensor(GGML_TYPE_Q4_0, {64, 8, 2});
      ggml_tensor* input = g.tensor(GGML_TYPE_F32, {64, 1, tokens});
      return ggml_mul_mat_id(g, weights, input, g.tensor(GGML_TYPE_I32, {3, tokens}, repeating({-1, 1, 1 << 30})));
    });
    for (size_t i = 0; i < result.size(); ++i) ASSERT_EQ(result[i] == 0, i / 8 % 3 != 1) << i;
  }
}

// ggml's CPU backend has room for each expert only once in a token.
TEST(Product, OneExpertMayTakeEverySlotOfEveryToken) {
  for (const int64_t tokens : {1, 70}) {
    ggml_tensor *expert = nullptr, *columns = nullptr;
    const auto build = [&](Builder& g) {
      ggml_tensor* weights = g.tensor(GGML_TYPE_Q4_0, {288, 44, 6});
      expert = ggml_view_2d(g, weights, 288, 44, weights->nb[1], 4 * weights->nb[2]);
      columns = g.tensor(GGML_TYPE_F32, {288, 3 * tokens}, uniform(-1e12, 1e12));
      return ggml_mul_mat_id(g, weights, ggml_reshape_3d(g, columns, 288, 3, tokens),
                             g.tensor(GGML_TYPE_I32, {3, tokens}, constant(4)));
    };
    EXPECT_TRUE(matches(build, [&] { return exact_product(expert, columns); }, {.max_error = 5e-5}));
  }
}

TEST(Product, FusedLayersKeepValuesFarBeyondHalfRange) {
  for (const int64_t tokens : {1, 13})
    for (const ggml_type type : {GGML_TYPE_F16, GGML_TYPE_Q8_0}) {
      const auto build = [&](Builder& g) {
        const auto multiply = [&](ggml_tensor* x) {
          return ggml_mul_mat(g, g.tensor(type, {256, 256}, constant(127)), x);
        };
        ggml_tensor* input = g.tensor(GGML_TYPE_F32, {256, tokens}, constant(1e9));
        ggml_tensor* x = ggml_mul(g, ggml_rms_norm(g, input, 0), g.tensor(GGML_TYPE_F32, {256}, constant(0x1p20)));
        ggml_tensor* gate = multiply(x);
        return ggml_neg(g, ggml_neg(g, ggml_add(g, multiply(ggml_swiglu_split(g, gate, multiply(x))), input)));
      };
      const double expected = std::pow(256 * 127, 3) * 0x1p40 + 1e9;
      EXPECT_TRUE(matches(build, [&] { return Values(256 * tokens, expected); }, {.max_error = 5e-5}));
    }
}

}  // namespace
}  // namespace sickle::test
