// Each format's trait against the host's own code for it.
#include <ggml-cpu.h>

#include <algorithm>
#include <cmath>

#include "support/blocks.hpp"
#include "support/harness.hpp"

namespace sickle::test {
namespace {

std::string type_name(const testing::TestParamInfo<ggml_type>& info) { return ggml_type_name(info.param); }

using Decoding = testing::TestWithParam<ggml_type>;
INSTANTIATE_TEST_SUITE_P(Formats, Decoding, testing::ValuesIn(quantized_types()), type_name);

// There are enough weights to draw each entry of the largest codebook twelve times.
TEST_P(Decoding, RandomBytesGiveExactlyTheHostsWeights) {
  ggml_tensor* blocks = nullptr;
  EXPECT_TRUE(matches(
      [&](Builder& g) {
        blocks = random_blocks(g, GetParam(), {768, 256});
        return ggml_cast(g, blocks, GGML_TYPE_F32);
      },
      [&] { return values_of(blocks); }, {.max_error = 0}));
}

TEST_P(Decoding, AddsToFloats) {
  EXPECT_TRUE(matches_cpu([&](Builder& g) {
    return ggml_add_cast(g, random_blocks(g, GetParam(), {256, 3}, 1000), g.tensor(GGML_TYPE_F32, {256, 3}),
                         GGML_TYPE_F32);
  }));
}

// The products pad rows with such blocks, and multiply them by zero.
TEST_P(Decoding, ZeroBytesGiveFiniteWeights) {
  const Values weights = result_of([&](Builder& g) {
    ggml_tensor* blocks = g.tensor(GetParam(), {256});
    blocks->view_src = g.tensor(GGML_TYPE_I8, static_cast<int64_t>(ggml_nbytes(blocks)), constant(0));
    return ggml_cast(g, blocks, GGML_TYPE_F32);
  });
  EXPECT_EQ(std::ranges::count_if(weights, [](double weight) { return std::isfinite(weight); }), 256);
}

std::vector<ggml_type> encodable_types() {
  std::vector<ggml_type> types = quantized_types();
  std::erase_if(types, [](ggml_type type) { return !ggml_get_type_traits_cpu(type)->from_float; });
  return types;
}

class Encoding : public testing::TestWithParam<ggml_type> {
 protected:
  static testing::AssertionResult matches_host(const Fill& fill, double max_error) {
    return matches_cpu([&](Builder& g) { return ggml_cast(g, g.tensor(GGML_TYPE_F32, {256, 64}, fill), GetParam()); },
                       {.max_error = max_error});
  }
};
INSTANTIATE_TEST_SUITE_P(Formats, Encoding, testing::ValuesIn(encodable_types()), type_name);

// A device may round a division differently, and so move a rare value by a step. A wrong rule costs over 1e-5.
TEST_P(Encoding, RandomValuesGetTheHostsCodes) {
  EXPECT_TRUE(matches_host(uniform(), 1e-6));
  EXPECT_TRUE(matches_host(uniform(3, 4), 1e-6));
  EXPECT_TRUE(matches_host(uniform(-6e4, 100), 1e-6));
}

TEST_P(Encoding, FlatBlocksGetTheHostsCodes) {
  EXPECT_TRUE(matches_host(constant(0), 0));
  EXPECT_TRUE(matches_host(constant(-2), 0));
  EXPECT_TRUE(matches_host(repeating({2, -2}), 0));  // the first extreme decides the scale's sign
  EXPECT_TRUE(matches_host(repeating({-2, 2}), 0));
}

TEST_P(Encoding, SumsAreEncodedAgain) {
  EXPECT_TRUE(matches_cpu(
      [&](Builder& g) { return ggml_add(g, g.strided(GetParam(), {256, 3, 2}), g.tensor(GGML_TYPE_F32, {256, 3, 2})); },
      {.max_error = 1e-6}));
}

TEST_P(Encoding, ValuesTooSmallForAHalfScaleBecomeZero) {
  if (GetParam() == GGML_TYPE_MXFP4) GTEST_SKIP() << "its scale has float's range";
  for (const double tiny : {1e-20, 1e-38, 1e-44}) {
    const Values weights = result_of([&](Builder& g) {
      return ggml_cast(g, g.tensor(GGML_TYPE_F32, {256}, repeating({tiny, 0, -tiny})), GetParam());
    });
    EXPECT_EQ(weights, Values(256, 0)) << tiny;
  }
}

}  // namespace
}  // namespace sickle::test
