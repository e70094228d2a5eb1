// The float32 matrix products, against sums in double precision.
#include <bit>
#include <cmath>

#include "support/blocks.hpp"
#include "support/harness.hpp"

namespace sickle::test {
namespace {

constexpr double float32_error = 1e-11;

// Forbids rounding the activations, as newer ggml releases can, which rules out the faster products.
ggml_tensor* in_float32(ggml_tensor* product) {
  product->op_params[3] = GGML_PREC_F32;
  return product;
}

// For MUL_MAT, MUL_MAT_ID and OUT_PROD.
Values exact_product(const ggml_tensor* node) {
  const Values a = values_of(node->src[0]);
  const Values b = values_of(node->src[1]);
  const Values ids = node->src[2] ? values_of(node->src[2]) : Values{};
  const Shape sa = shape_of(node->src[0]);
  const Shape sb = shape_of(node->src[1]);
  const Shape out = shape_of(node);
  const bool outer = node->op == GGML_OP_OUT_PROD;
  Values product(out.elements());
  for (int64_t place = 0; place < out.elements(); ++place) {
    const int64_t i = place % out[0];
    const int64_t j = place / out[0] % out[1];
    const int64_t matrix = place / out[0] / out[1];
    const auto weights = ids.empty() ? matrix / out[2] / (out[3] / sa[3]) * sa[2] + matrix % out[2] / (out[2] / sa[2])
                                     : static_cast<int64_t>(ids[place / out[0]]);
    if (weights < 0 || weights >= sa[2] * sa[3]) continue;
    const double* x = a.data() + weights * sa[0] * sa[1];
    const double* y = b.data() + matrix * sb[0] * sb[1];
    for (int64_t k = 0; k < sa[outer ? 1 : 0]; ++k)
      product[place] += outer ? x[k * sa[0] + i] * y[k * sb[0] + j] : x[i * sa[0] + k] * y[j % sb[1] * sb[0] + k];
  }
  return product;
}

testing::AssertionResult is_exact(const Build& build, uint64_t seed = 1) {
  ggml_tensor* product = nullptr;
  return matches([&](Builder& g) { return product = build(g); }, [&] { return exact_product(product); },
                 {.max_error = float32_error, .seed = seed});
}

ggml_tensor* any_floats(Builder& g, const Shape& shape) {
  return g.any_layout(float_types[g.random.between(0, float_types.size() - 1)], shape, {}, false);
}

// ggml_mul_mat and ggml_out_prod take any first input whose rows are no closer together than its values.
ggml_tensor* any_first_input(Builder& g, const Shape& shape) {
  ggml_tensor* input = any_floats(g, shape);
  while (ggml_is_transposed(input)) input = any_floats(g, shape);
  return input;
}

TEST(GeneralProduct, TakesFloatsInAnyLayout) {
  for (uint64_t seed = 0; seed < 100; ++seed)
    EXPECT_TRUE(is_exact(
        [](Builder& g) {
          const Shape weights = g.random.shape({g.random.pick({9, 300}), g.random.pick({5, 80}), 2, 2});
          const Shape repeats = g.random.shape({g.random.pick({4, 80}), 2, 2});
          ggml_tensor* a = any_first_input(g, weights);
          return in_float32(ggml_mul_mat(
              g, a, any_floats(g, {weights[0], repeats[0], weights[2] * repeats[1], weights[3] * repeats[2]})));
        },
        seed));
}

TEST(GeneralProduct, TakesEveryFormat) {
  for (const ggml_type type : quantized_types())
    for (const int64_t columns : {3, 70})
      EXPECT_TRUE(is_exact([&](Builder& g) {
        const int64_t depth = (256 / ggml_blck_size(type) + 1) * ggml_blck_size(type);
        ggml_tensor* weights = random_blocks(g, type, {depth, 61}, 1000);
        return in_float32(ggml_mul_mat(g, weights, any_floats(g, {depth, columns})));
      }));
}

TEST(GeneralProduct, SharesOutTheSumsOfFewTiles) {
  for (const ggml_type type : {GGML_TYPE_F32, GGML_TYPE_Q5_0})
    EXPECT_TRUE(is_exact([&](Builder& g) {
      ggml_tensor* weights = g.tensor(type, {4128, 61});
      return in_float32(ggml_mul_mat(g, weights, g.tensor(GGML_TYPE_F32, {4128, 30, 1, 2})));
    }));
}

// Enough large tiles for any device.
TEST(GeneralProduct, FillsLargeTilesToTheirEdges) {
  for (const ggml_type type : {GGML_TYPE_F32, GGML_TYPE_Q4_0})
    EXPECT_TRUE(is_exact([&](Builder& g) {
      ggml_tensor* weights = g.tensor(type, {32, type == GGML_TYPE_F32 ? 131 : 132});
      return in_float32(ggml_mul_mat(g, weights, g.tensor(GGML_TYPE_F32, {32, 129, 128})));
    }));
}

TEST(GeneralProduct, KeepsActivationsBeyondTheRangeOfHalves) {
  EXPECT_TRUE(is_exact([](Builder& g) {
    ggml_tensor* weights = g.tensor(GGML_TYPE_F16, {100, 70});
    return in_float32(ggml_mul_mat(g, weights, g.tensor(GGML_TYPE_F32, {100, 70}, uniform(-1e20, 1e20))));
  }));
}

TEST(GeneralProduct, RoutesByAnyIdsAndGivesZerosForThoseOutOfRange) {
  for (uint64_t seed = 0; seed < 30; ++seed)
    EXPECT_TRUE(is_exact(
        [](Builder& g) {
          const ggml_type type = g.random.pick({GGML_TYPE_F32, GGML_TYPE_BF16, GGML_TYPE_Q4_1});
          Shape experts = g.random.shape({9, 20, 5});
          experts[0] *= ggml_blck_size(type);
          const Shape picks = g.random.shape({4, 9});
          ggml_tensor* weights = g.strided(type, experts);
          ggml_tensor* input = any_floats(g, {experts[0], g.random.chance() ? 1 : picks[0], picks[1]});
          return in_float32(
              ggml_mul_mat_id(g, weights, input, g.strided(GGML_TYPE_I32, picks, integers(-1, experts[2]))));
        },
        seed));
}

// Both factors are off by up to 2^-11 of their size.
constexpr Options eleven_bits{.max_error = 2. / 3 * 0x1p-22};

testing::AssertionResult has_eleven_bits(const Build& build) {
  ggml_tensor* product = nullptr;
  return matches([&](Builder& g) { return product = build(g); }, [&] { return exact_product(product); }, eleven_bits);
}

TEST(LargeFloatProduct, KeepsElevenBitsOfWeightsOfAnySize) {
  constexpr int64_t depth = 1000;
  for (const double last : {1e-20, 1., 1e20})
    for (const int64_t columns : {64, 300}) {
      const Fill growing = generated([=](int64_t i, Random& random) {
        return random.real(-1, 1) * std::pow(last, static_cast<double>(i % depth) / depth);
      });
      EXPECT_TRUE(has_eleven_bits([&](Builder& g) {
        ggml_tensor* weights = g.tensor(GGML_TYPE_F32, {depth, 530}, growing);
        return ggml_mul_mat(g, weights, g.tensor(GGML_TYPE_F32, {depth, columns}));
      })) << last
          << " by " << columns;
    }
}

TEST(LargeFloatProduct, IsRoutedToo) {
  EXPECT_TRUE(has_eleven_bits([](Builder& g) {
    ggml_tensor* weights = g.tensor(GGML_TYPE_F32, {520, 250, 4});
    ggml_tensor* input = g.tensor(GGML_TYPE_F32, {520, 1, 140});
    return ggml_mul_mat_id(g, weights, input, g.tensor(GGML_TYPE_I32, {2, 140}, distinct_indices(4)));
  }));
}

TEST(LargeFloatProduct, RoundsNothingIfAskedForFloat32) {
  EXPECT_TRUE(is_exact([](Builder& g) {
    ggml_tensor* weights = g.tensor(GGML_TYPE_F32, {1024, 512});
    ggml_tensor* product = ggml_mul_mat(g, weights, g.tensor(GGML_TYPE_F32, {1024, 64}));
    product->op_params[0] = GGML_PREC_F32;
    return product;
  }));
}

// The first is too deep to be transposed at once, and the second has too many columns.
TEST(LargeFloatProduct, TransposesAnOuterProductInParts) {
  for (const Shape& shape : {Shape{520, 8, 16400}, Shape{512, 8200, 520}})
    EXPECT_TRUE(matches_cpu(
        [&](Builder& g) {
          ggml_tensor* first = g.tensor(GGML_TYPE_F32, {shape[0], shape[2]});
          return ggml_out_prod(g, first, g.tensor(GGML_TYPE_F32, {shape[1], shape[2]}));
        },
        eleven_bits));
}

// Attention's gradients, whose heads share the first input. The last has too many columns to be transposed at once.
TEST(LargeFloatProduct, TakesABatchOfOuterProducts) {
  for (const Shape& shape : {Shape{300, 64, 260}, Shape{140, 300, 132}, Shape{130, 1100, 520}})
    EXPECT_TRUE(matches_cpu(
        [&](Builder& g) {
          ggml_tensor* first = g.tensor(GGML_TYPE_F32, {shape[0], shape[2], 2, 2});
          return ggml_out_prod(g, first, g.tensor(GGML_TYPE_F32, {shape[1], shape[2], 4, 2}));
        },
        eleven_bits));
}

TEST(LargeFloatProduct, AddsAnOuterProductToAGradient) {
  for (const auto add : {ggml_add, ggml_add_inplace})
    for (const Shape& shape : {Shape{520, 8, 16400}, Shape{512, 140, 520}})
      EXPECT_TRUE(matches_cpu(
          [&](Builder& g) {
            ggml_tensor* first = g.tensor(GGML_TYPE_F32, {shape[0], shape[2]});
            ggml_tensor* product = ggml_out_prod(g, first, g.tensor(GGML_TYPE_F32, {shape[1], shape[2]}));
            return ggml_neg(g, ggml_neg(g, add(g, g.tensor(GGML_TYPE_F32, {shape[0], shape[1]}), product)));
          },
          eleven_bits));
}

TEST(Hadamard, TakesRowsOfAnyLength) {
  for (const int64_t size : {1, 2, 4, 64, 256, 1024, 2048})
    for (const ggml_type type : {GGML_TYPE_F32, GGML_TYPE_F16})
      EXPECT_TRUE(is_exact([&](Builder& g) {
        const Fill signs = generated([=](int64_t i, Random&) {
          return (std::popcount<uint64_t>(i / size & i % size) % 2 ? -1 : 1) / std::sqrt(size);
        });
        ggml_tensor* matrix = g.tensor(GGML_TYPE_F32, {size, size}, signs);
        ggml_tensor* product = ggml_mul_mat(g, matrix, g.any_layout(type, {size, 5, 3}));
        ggml_mul_mat_set_hint(product, GGML_HINT_SRC0_IS_HADAMARD);
        return product;
      })) << size;
}

TEST(OuterProduct, TakesFloatsInAnyLayout) {
  for (uint64_t seed = 0; seed < 40; ++seed)
    EXPECT_TRUE(is_exact(
        [](Builder& g) {
          const Shape first = g.random.shape({90, g.random.pick({3, 200}), 2, 2});
          const Shape repeats = g.random.shape({90, 2, 2});
          ggml_tensor* a = any_first_input(g, first);
          return ggml_out_prod(g, a,
                               any_floats(g, {repeats[0], first[1], first[2] * repeats[1], first[3] * repeats[2]}));
        },
        seed));
}

TEST(OuterProduct, TakesEveryFormat) {
  for (const ggml_type type : quantized_types())
    EXPECT_TRUE(is_exact([&](Builder& g) {
      ggml_tensor* weights = random_blocks(g, type, {512, 5, 2}, 1000);
      return ggml_out_prod(g, weights, any_floats(g, {7, 5, 4}));
    }));
}

// As floats the weights would take 65 MiB. Each column of them holds one value.
TEST(OuterProduct, DecodesLargeWeightsInParts) {
  constexpr int64_t width = 4160, depth = 4096;
  const Values sums = result_of([](Builder& g) {
    ggml_tensor* row =
        g.tensor(GGML_TYPE_Q8_0, {width}, generated([](int64_t i, Random&) { return i % 32 ? i % 101 : 127; }));
    return ggml_out_prod(g, ggml_repeat_4d(g, row, width, depth, 1, 1),
                         g.tensor(GGML_TYPE_F32, {1, depth}, constant(1)));
  });
  for (int64_t i = 0; i < width; ++i) ASSERT_EQ(sums[i], depth * (i % 32 ? i % 101 : 127)) << i;
}

TEST(OuterProduct, SumsNothingToZero) {
  const Values sums = result_of(
      [](Builder& g) { return ggml_out_prod(g, g.tensor(GGML_TYPE_F32, {9, 0}), g.tensor(GGML_TYPE_F32, {9, 0})); });
  EXPECT_EQ(sums, Values(81, 0));
}

}  // namespace
}  // namespace sickle::test
