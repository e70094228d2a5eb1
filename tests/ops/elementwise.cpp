#include <algorithm>
#include <cmath>
#include <numbers>

#include "ops/cases.hpp"

namespace sickle::test {
namespace {

double logistic(double x) { return 1 / (1 + std::exp(-x)); }
double hard_logistic(double x) { return std::clamp((x + 3) / 6, 0., 1.); }
double rectified(double x) { return std::max(x, 0.); }
double swish(double x) { return x * logistic(x); }
double quick_gelu(double x) { return x * logistic(1.702 * x); }
double exact_gelu(double x) { return x / 2 * std::erfc(-x / std::numbers::sqrt2); }
double tanh_gelu(double x) {
  return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
}

struct Unary {
  ggml_tensor* (*op)(ggml_context*, ggml_tensor*);
  double (*reference)(double);
  double low = -6, high = 6;
};

constexpr Unary unary_ops[] = {
    {ggml_abs, std::fabs},
    {ggml_sgn, [](double x) { return x == 0 ? 0 : std::copysign(1., x); }},
    {ggml_neg, [](double x) { return -x; }},
    {ggml_step, [](double x) { return x > 0 ? 1. : 0.; }},
    {ggml_sqr, [](double x) { return x * x; }},
    {ggml_sqrt, std::sqrt, 0},
    {ggml_log, std::log, 0.01},
    {ggml_exp, std::exp},
    {ggml_expm1, std::expm1, -1e-6, 1e-6},
    {ggml_sin, std::sin, -1e4, 1e4},
    {ggml_cos, std::cos, -1e4, 1e4},
    {ggml_tanh, std::tanh},
    {ggml_floor, std::floor},
    {ggml_ceil, std::ceil},
    {ggml_round, std::round},
    {ggml_trunc, std::trunc},
    {ggml_relu, rectified},
    {ggml_elu, [](double x) { return x > 0 ? x : std::expm1(x); }},
    {ggml_sigmoid, logistic},
    {ggml_hardsigmoid, hard_logistic},
    {ggml_hardswish, [](double x) { return x * hard_logistic(x); }},
    {ggml_softplus, [](double x) { return std::log1p(std::exp(x)); }, -30, 30},
    {ggml_silu, swish},
    {ggml_gelu, tanh_gelu},
    {ggml_gelu_quick, quick_gelu},
    {ggml_gelu_erf, exact_gelu},
};

testing::AssertionResult follows(const Unary& unary, const Fill& fill, const Options& options) {
  const auto build = [&](Builder& g) { return unary.op(g, g.any_layout(GGML_TYPE_F32, ragged_shape(g), fill)); };
  const auto reference = [&](Values row) {
    std::ranges::transform(row, row.begin(), unary.reference);
    return row;
  };
  return matches_by_row(build, reference, options);
}

TEST(Elementwise, UnaryOpsHaveFloatAccuracy) {
  for (const Unary& unary : unary_ops)
    for (uint64_t seed = 1; seed <= 6; ++seed)
      EXPECT_TRUE(follows(unary, uniform(unary.low, unary.high), {.max_error = 1e-12, .seed = seed}));
}

TEST(Elementwise, ActivationsSaturateWithoutNaNs) {
  for (const Unary& unary :
       {Unary{ggml_silu, swish}, Unary{ggml_gelu, tanh_gelu}, Unary{ggml_gelu_quick, quick_gelu},
        Unary{ggml_sigmoid, logistic}, Unary{ggml_tanh, std::tanh}, Unary{ggml_softplus, rectified}})
    for (const double size : {100., 1e5, 1e30})
      EXPECT_TRUE(follows(unary, repeating({-size, size}), {.max_error = 1e-12}));
}

TEST(Elementwise, OpsWithParameters) {
  EXPECT_TRUE(always_matches_cpu(6, [](Builder& g) {
    const auto input = [&, shape = ragged_shape(g)] { return g.tensor(GGML_TYPE_F32, shape); };
    g.output(ggml_scale_bias(g, input(), -2.5f, 0.75f));
    g.output(ggml_clamp(g, ggml_neg(g, input()), -0.25f, 0.5f));
    g.output(ggml_leaky_relu(g, input(), 0.1f, false));
    g.output(ggml_xielu(g, input(), 0.8f, 0.6f, 0.5f, -1e-6f));
    g.output(ggml_silu_back(g, input(), input()));
    return ggml_fill(g, input(), 3.5f);
  }));
}

TEST(Elementwise, BinaryOpsBroadcastAnyFloatType) {
  for (const auto op : {ggml_add, ggml_sub, ggml_mul, ggml_div}) {
    EXPECT_TRUE(always_matches_cpu(40, [&](Builder& g) {
      const Shape shape = ragged_shape(g);
      const ggml_type type = g.random.pick({GGML_TYPE_F32, GGML_TYPE_F16, GGML_TYPE_BF16});
      ggml_tensor* a = g.any_layout(type, shape);
      const Shape smaller = divisor_of(g, shape);
      return op(g, a, g.any_layout(g.random.pick({type, GGML_TYPE_F32}), smaller, uniform(0.5, 2)));
    }));
  }
}

TEST(Elementwise, AddsStridedViewsOfOneTensor) {
  const auto build = [](Builder& g) {
    ggml_tensor* experts = g.tensor(GGML_TYPE_F32, {2048, 6, 32});
    const auto expert = [&](size_t i) {
      return ggml_view_2d(g, experts, 2048, 32, experts->nb[2], i * experts->nb[1]);
    };
    ggml_tensor* sum = expert(0);
    for (size_t i = 1; i < 6; ++i) sum = ggml_add(g, sum, expert(i));
    return sum;
  };
  for (const bool node_by_node : {false, true})
    EXPECT_TRUE(matches_cpu(build, {.placement = Placement::allocator, .node_by_node = node_by_node}));
}

TEST(Elementwise, EachDimensionMayPass65535) {
  for (size_t d = 0; d < 4; ++d) {
    EXPECT_TRUE(matches_cpu([&](Builder& g) {
      Shape shape{2, 1, 2, 1};
      shape[d] = 70001;
      return ggml_mul(g, g.tensor(GGML_TYPE_F32, shape), g.tensor(GGML_TYPE_F32, {shape[0], shape[1], 1, shape[3]}));
    }));
  }
}

TEST(Elementwise, GatedUnitsTakeEitherHalfOrTwoInputs) {
  const std::pair<ggml_glu_op, double (*)(double)> gates[] = {{GGML_GLU_OP_REGLU, rectified},
                                                              {GGML_GLU_OP_GEGLU, tanh_gelu},
                                                              {GGML_GLU_OP_GEGLU_ERF, exact_gelu},
                                                              {GGML_GLU_OP_GEGLU_QUICK, quick_gelu},
                                                              {GGML_GLU_OP_SWIGLU, swish}};
  for (const auto& [kind, activation] : gates) {
    for (const int64_t half : {1, 9, 64}) {
      for (const bool swapped : {false, true}) {
        const auto reference = [&](Values row) {
          if (swapped) std::ranges::rotate(row, row.begin() + half);
          for (int64_t i = 0; i < half; ++i) row[i] = activation(row[i]) * row[half + i];
          return Values(row.begin(), row.begin() + half);
        };
        EXPECT_TRUE(matches_by_row(
            [&](Builder& g) {
              return ggml_glu(g, g.tensor(GGML_TYPE_F32, {2 * half, 3, 2}, uniform(-5, 5)), kind, swapped);
            },
            reference, {.max_error = 1e-12}));
      }
    }
  }
  const auto in_place = [](Builder& g) {
    const auto input = [&, shape = ragged_shape(g)] { return ggml_scale(g, g.tensor(GGML_TYPE_F32, shape), 9); };
    g.output(ggml_swiglu_split(g, input(), input()));
    return ggml_swiglu_oai(g, input(), input(), 1.702f, 7);
  };
  EXPECT_TRUE(always_matches_cpu(6, in_place, {.placement = Placement::allocator}));
}

TEST(Elementwise, AddIdTakesAnyIds) {
  EXPECT_TRUE(always_matches_cpu(10, [](Builder& g) {
    const Shape shape = ragged_shape(g, {130, 4, 9});
    ggml_tensor* ids = g.strided(GGML_TYPE_I32, {shape[1], shape[2]}, integers(0, 6));
    return ggml_add_id(g, g.tensor(GGML_TYPE_F32, shape), g.tensor(GGML_TYPE_F32, {shape[0], 7}), ids);
  }));
  const auto out_of_range = [](Builder& g) {
    return ggml_add_id(g, g.tensor(GGML_TYPE_F32, {1, 4}, constant(1)), g.tensor(GGML_TYPE_F32, {1, 2}, constant(10)),
                       g.tensor(GGML_TYPE_I32, {4}, repeating({-1, 1, 2, INT32_MAX})));
  };
  EXPECT_EQ(result_of(out_of_range), (Values{1, 11, 1, 1}));
}

}  // namespace
}  // namespace sickle::test
