// Products that are large enough for oneMKL. `make vendors` builds its module, and runs these.
#include <cstdlib>

#include "support/harness.hpp"

namespace sickle::test {
namespace {

// ggml's own bound. Its CPU backend rounds the input to 8 bits, so most of this is the reference's.
constexpr Options against_ggml{.max_error = 5e-4};

class LargeProduct : public testing::Test {
 protected:
  void SetUp() override {
    if (!std::getenv("SICKLE_ONEMKL")) GTEST_SKIP() << "SICKLE_ONEMKL is not set";
  }
};

TEST_F(LargeProduct, AnyWeightsAndLayout) {
  uint64_t seed = 0;
  for (const ggml_type type : {GGML_TYPE_Q4_K, GGML_TYPE_Q8_0, GGML_TYPE_F16, GGML_TYPE_BF16, GGML_TYPE_F32})
    for (const bool is_dense : {true, false})
      EXPECT_TRUE(matches_cpu(
          [&](Builder& g) {
            const Shape shape{512, 259}, input{512, 67};
            ggml_tensor* weights = is_dense ? g.tensor(type, shape) : g.strided(type, shape);
            return ggml_mul_mat(g, weights,
                                is_dense ? g.tensor(GGML_TYPE_F32, input) : g.strided(GGML_TYPE_F32, input));
          },
          {.max_error = against_ggml.max_error, .runs = 3, .seed = ++seed}))
          << ggml_type_name(type);
}

TEST_F(LargeProduct, AmongNodesThatCouldFuse) {
  EXPECT_TRUE(matches_cpu(
      [](Builder& g) {
        ggml_tensor* input = g.tensor(GGML_TYPE_F32, {256, 64});
        ggml_tensor* normed = ggml_mul(g, ggml_rms_norm(g, input, 1e-5F), g.tensor(GGML_TYPE_F32, {256}));
        return ggml_add(g, ggml_mul_mat(g, g.tensor(GGML_TYPE_Q8_0, {256, 256}), normed), input);
      },
      against_ggml));
}

// The weights fill the scratch memory twice.
TEST_F(LargeProduct, InPieces) {
  EXPECT_TRUE(matches_cpu(
      [](Builder& g) {
        ggml_tensor* weights = g.tensor(GGML_TYPE_F16, {4096, 2051});
        return ggml_mul_mat(g, weights, g.tensor(GGML_TYPE_F32, {4096, 64}));
      },
      against_ggml));
}

}  // namespace
}  // namespace sickle::test
