// Copies, and gathering and scattering rows.
#include <algorithm>

#include "support/blocks.hpp"
#include "support/harness.hpp"

namespace sickle::test {
namespace {

constexpr uint64_t seeds = 60;

// Every type of number holds these exactly.
Fill small_integers() { return integers(-100, 100); }

ggml_type any_float(Builder& g) { return float_types[g.random.between(0, float_types.size() - 1)]; }
ggml_type any_cache_type(Builder& g) { return cache_types[g.random.between(0, cache_types.size() - 1)]; }

// Half of the shapes have rows that split into wide pieces.
Shape any_shape(Builder& g) {
  Shape shape = g.random.shape({40, 40, 3, 3});
  if (g.random.chance()) shape[0] = 8 * g.random.between(1, 9);
  return shape;
}

// Holds a graph's result to the values of the tensor that `build` puts in its second argument.
testing::AssertionResult keeps_values(const std::function<ggml_tensor*(Builder&, ggml_tensor*&)>& build,
                                      uint64_t seed = 1) {
  ggml_tensor* source = nullptr;
  return matches([&](Builder& g) { return build(g, source); }, [&] { return values_of(source); },
                 {.max_error = 0, .seed = seed});
}

TEST(Copy, PacksAnyLayoutOfAnyPlainType) {
  for (uint64_t seed = 0; seed < seeds; ++seed)
    EXPECT_TRUE(keeps_values(
        [](Builder& g, ggml_tensor*& source) {
          const ggml_type type =
              g.random.pick({GGML_TYPE_F32, GGML_TYPE_F16, GGML_TYPE_I8, GGML_TYPE_I16, GGML_TYPE_I32, GGML_TYPE_I64});
          source = g.any_layout(type, any_shape(g), small_integers(), false);
          return g.random.chance() ? ggml_cont(g, source) : ggml_dup(g, source);
        },
        seed));
}

TEST(Copy, ConvertsBetweenAnyLayoutsAndShapes) {
  for (uint64_t seed = 0; seed < 3 * seeds; ++seed)
    EXPECT_TRUE(keeps_values(
        [](Builder& g, ggml_tensor*& source) {
          const auto any_number = [&] { return g.random.chance(0.2) ? GGML_TYPE_I32 : any_float(g); };
          Shape shape = any_shape(g);
          source = g.any_layout(any_number(), shape, small_integers(), false);
          if (g.random.chance(0.3)) std::ranges::shuffle(shape, g.random);
          return ggml_cpy(g, source, g.any_layout(any_number(), shape, {}, false));
        },
        seed));
}

// The integers include the bits of signalling NaNs and of subnormals, which float arithmetic would change.
TEST(Copy, TransposesWithoutTouchingTheBits) {
  EXPECT_TRUE(keeps_values([](Builder& g, ggml_tensor*& source) {
    source = g.permuted(GGML_TYPE_I32, {70, 3, 65}, {2, 0, 1, 3}, repeating({0x7f800001, 1, -1, INT32_MIN, 0x1000001}));
    return ggml_cont(g, source);
  }));
}

TEST(Copy, LeavesTheGapsOfItsTargetAlone) {
  for (uint64_t seed = 0; seed < seeds; ++seed)
    EXPECT_TRUE(matches_cpu(
        [](Builder& g) {
          const Shape shape = any_shape(g);
          ggml_tensor* target = g.strided(any_float(g), shape);
          g.compute(ggml_cpy(g, g.any_layout(any_float(g), shape, {}, false), target));
          return target->view_src;
        },
        {.max_error = 0, .seed = seed}));
}

TEST(Copy, RoundsToIntegersTowardsZeroAndSaturates) {
  const Values integers = result_of([](Builder& g) {
    return ggml_cast(g, g.tensor(GGML_TYPE_F32, {5}, repeating({1.9, -1.9, -0.5, 3e9, -3e9})), GGML_TYPE_I32);
  });
  EXPECT_EQ(integers, (Values{1, -1, 0, INT32_MAX, INT32_MIN}));
}

TEST(Copy, MovesAndDecodesBlocksBetweenAnyLayouts) {
  for (uint64_t seed = 0; seed < seeds; ++seed)
    EXPECT_TRUE(keeps_values(
        [](Builder& g, ggml_tensor*& source) {
          const ggml_type type = g.random.pick({GGML_TYPE_Q4_0, GGML_TYPE_Q5_1, GGML_TYPE_MXFP4, GGML_TYPE_Q4_K});
          Shape shape = g.random.shape({3, 5, 3, 2});
          shape[0] *= ggml_blck_size(type);
          source = g.any_layout(type, shape);
          return ggml_cpy(g, source, g.any_layout(g.random.chance() ? type : GGML_TYPE_F32, shape, {}, false));
        },
        seed));
}

// ggml's CPU backend quantizes only from dense rows to a dense target, so Sickle's dense case is the reference.
TEST(Copy, EncodesBetweenAnyLayouts) {
  for (uint64_t seed = 0; seed < seeds; ++seed) {
    const auto encode = [](bool dense) {
      return [=](Builder& g) {
        Shape shape = g.random.shape({3, 5, 3, 2});
        const ggml_type type = g.random.chance(0.8) ? any_cache_type(g) : GGML_TYPE_MXFP4;
        shape[0] *= 32;
        ggml_tensor* source = g.any_layout(any_float(g), shape, {}, false);
        return dense ? ggml_cast(g, ggml_cast(g, source, GGML_TYPE_F32), type)
                     : ggml_cpy(g, source, g.any_layout(type, shape));
      };
    };
    EXPECT_EQ(result_of(encode(false), {.seed = seed}), result_of(encode(true), {.seed = seed}))
        << "with seed " << seed;
  }
}

TEST(Copy, RefusesATargetWithoutAnEncoder) {
  EXPECT_TRUE(is_refused([](Builder& g) { return ggml_cast(g, g.tensor(GGML_TYPE_F32, {256}), GGML_TYPE_IQ2_XXS); }));
}

TEST(GetRows, GathersFromAnyLayout) {
  for (uint64_t seed = 0; seed < 2 * seeds; ++seed)
    EXPECT_TRUE(matches_cpu(
        [](Builder& g) {
          const ggml_type type =
              g.random.chance() ? any_float(g) : g.random.pick({GGML_TYPE_I32, GGML_TYPE_Q8_0, GGML_TYPE_Q6_K});
          Shape shape = any_shape(g);
          if (ggml_is_quantized(type)) shape[0] = g.random.between(1, 2) * ggml_blck_size(type);
          ggml_tensor* table = g.any_layout(type, shape, small_integers());
          const Shape picks{g.random.pick({1, 2, 7}), shape[2], shape[3]};
          return ggml_get_rows(g, table, g.strided(GGML_TYPE_I32, picks, integers(0, shape[1] - 1)));
        },
        {.max_error = 0, .seed = seed}));
}

TEST(GetRows, GivesZerosForAnIndexOutOfRange) {
  for (const ggml_type type : {GGML_TYPE_F32, GGML_TYPE_F16, GGML_TYPE_Q4_0}) {
    Values expected(5 * 32, 0);
    std::fill_n(expected.begin() + 2 * 32, 32, 8);
    const Values rows = result_of([&](Builder& g) {
      return ggml_get_rows(g, g.tensor(type, {32, 3}, constant(8)),
                           g.tensor(GGML_TYPE_I32, {5}, repeating({-1, 3, 2, INT32_MAX, INT32_MIN})));
    });
    EXPECT_EQ(rows, expected) << ggml_type_name(type);
  }
}

TEST(SetRows, ScattersToAnyLayout) {
  for (uint64_t seed = 0; seed < 2 * seeds; ++seed) {
    const bool quantized = seed % 2;
    EXPECT_TRUE(matches_cpu(
        [&](Builder& g) {
          const ggml_type type = quantized ? any_cache_type(g) : any_float(g);
          Shape shape = any_shape(g);
          if (quantized) shape[0] = 32 * g.random.between(1, 3);
          const int64_t table_rows = shape[1] + g.random.between(0, 9);
          ggml_tensor* table = g.any_layout(type, {shape[0], table_rows, shape[2], shape[3]});
          const Shape picks{shape[1], g.random.chance() ? 1 : shape[2], g.random.chance() ? 1 : shape[3]};
          ggml_tensor* indices =
              g.tensor(g.random.pick({GGML_TYPE_I32, GGML_TYPE_I64}), picks, distinct_indices(table_rows));
          g.compute(ggml_set_rows(g, table, g.any_layout(GGML_TYPE_F32, shape), indices));
          return table->view_src ? table->view_src : table;
        },
        {.max_error = quantized ? 1e-5 : 0, .seed = seed}));
  }
}

// So llama.cpp writes a transposed V cache.
TEST(SetRows, ScattersRowsOfOneValue) {
  EXPECT_TRUE(matches_cpu(
      [](Builder& g) {
        return ggml_set_rows(g, g.tensor(GGML_TYPE_F16, {1, 9000}), g.tensor(GGML_TYPE_F32, {1, 4000}),
                             g.tensor(GGML_TYPE_I64, {4000}, distinct_indices(9000)));
      },
      {.max_error = 0, .runs = 3}));
}

TEST(SetRows, SkipsAnIndexOutOfRange) {
  for (const ggml_type type : {GGML_TYPE_F32, GGML_TYPE_F16, GGML_TYPE_Q4_0}) {
    Values expected(5 * 32, 0);
    std::fill_n(expected.begin() + 2 * 32, 32, 8);
    const Values rows = result_of([&](Builder& g) {
      ggml_tensor* whole = g.tensor(type, {32, 5}, constant(0));
      ggml_tensor* table = ggml_view_2d(g, whole, 32, 3, whole->nb[1], whole->nb[1]);
      ggml_tensor* indices = g.tensor(GGML_TYPE_I64, {5}, repeating({-1, 3, 1, 0x1p32, -0x1p62}));
      g.compute(ggml_set_rows(g, table, g.tensor(GGML_TYPE_F32, {32, 5}, constant(8)), indices));
      return whole;
    });
    EXPECT_EQ(rows, expected) << ggml_type_name(type);
  }
}

TEST(GetRowsBack, SumsTheGradientsOfEachRowInOrder) {
  for (uint64_t seed = 0; seed < seeds / 2; ++seed)
    EXPECT_TRUE(matches_cpu(
        [](Builder& g) {
          const Shape table = g.random.shape({40, 20});
          const int64_t count = g.random.between(1, 50);
          return ggml_get_rows_back(g, g.strided(g.random.pick({GGML_TYPE_F32, GGML_TYPE_F16}), {table[0], count}),
                                    g.tensor(GGML_TYPE_I32, {count}, integers(0, table[1] - 1)),
                                    g.tensor(GGML_TYPE_F32, table));
        },
        {.max_error = 0, .seed = seed}));
}

TEST(GetRowsBack, SkipsAnIndexOutOfRange) {
  const Values sums = result_of([](Builder& g) {
    return ggml_get_rows_back(g, g.tensor(GGML_TYPE_F32, {1, 5}, repeating({1, 2, 4, 8, 16})),
                              g.tensor(GGML_TYPE_I32, {5}, repeating({1, -1, 3, 1, 3})),
                              g.tensor(GGML_TYPE_F32, {1, 3}));
  });
  EXPECT_EQ(sums, (Values{0, 9, 0}));
}

}  // namespace
}  // namespace sickle::test
