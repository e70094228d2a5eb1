// Tensors past 2^31 elements and 2^32 bytes. They are made on the device, and checked against closed forms.
#include <cmath>

#include "support/byte_tensor.hpp"
#include "support/harness.hpp"

namespace sickle::test {
namespace {

constexpr int64_t gibibyte = int64_t{1} << 30;

Fill by_index(int64_t period, double step = 1) {
  return generated([=](int64_t i, Random&) { return static_cast<double>(i % period) * step; });
}

double element_of(const ggml_tensor* tensor, int64_t index) {
  ggml_tensor one = *tensor;
  std::ranges::fill(one.ne, 1);
  one.data = static_cast<char*>(one.data) + index * ggml_element_size(tensor);
  return values_of(&one).front();
}

class Gigabytes : public testing::Test {
 protected:
  // A device may declare that it has no buffer of this size.
  void SetUp() override {
    if (ggml_backend_buft_get_max_size(device_memory()) < 6 * gibibyte) GTEST_SKIP() << "buffers are limited to less";
  }

  // Checks the result at both ends, on both sides of each power of two, and at random.
  static void expect(const Build& build, const std::function<double(int64_t index)>& expected, double tolerance = 0) {
    PlacedGraph graph(build, 1);
    ASSERT_EQ(graph.refused_by(shared_backend()), nullptr);
    graph.place(shared_backend());
    graph.fill_leaves(1);
    ASSERT_EQ(ggml_backend_graph_compute(shared_backend(), graph.graph()), GGML_STATUS_SUCCESS);
    const ggml_tensor* result = graph.outputs().front();
    const int64_t count = ggml_nelements(result);
    std::vector<int64_t> indices{0, count - 1};
    for (int64_t power = 1 << 20; power < count; power *= 2) indices.insert(indices.end(), {power - 1, power});
    while (indices.size() < 200) indices.push_back(graph.random.between(0, count - 1));
    for (const int64_t index : indices) ASSERT_NEAR(element_of(result, index), expected(index), tolerance) << index;
  }

  // Element (i, j) is i % 8 + 8 * (j % 251).
  static ggml_tensor* grid(Builder& g, ggml_type type, int64_t width, int64_t rows) {
    ggml_tensor* columns = ggml_repeat_4d(g, g.tensor(type, {width}, by_index(8)), width, rows, 1, 1);
    return ggml_add_inplace(g, columns, g.tensor(type, {1, rows}, by_index(251, 8)));
  }

  static double grid_at(int64_t i, int64_t j) { return static_cast<double>(i % 8 + 8 * (j % 251)); }
};

TEST_F(Gigabytes, AreClearedWrittenAndRead) {
  const ByteTensor tensor(device_memory(), 5 * gibibyte);
  ggml_backend_buffer_clear(tensor.buffer.get(), 90);
  ggml_backend_tensor_memset(tensor, 7, 1, 4 * gibibyte + 1);
  Random random(1);
  const Bytes small = random_bytes(random, 100), large = random_bytes(random, 40 << 20);
  ggml_backend_tensor_set(tensor, small.data(), 5 * gibibyte - 101, small.size());
  ggml_backend_tensor_set(tensor, large.data(), 2 * gibibyte - 999, large.size());

  const auto bytes_at = [&](int64_t offset, size_t count) {
    Bytes bytes(count);
    ggml_backend_tensor_get(tensor, bytes.data(), offset, count);
    return bytes;
  };
  EXPECT_EQ(bytes_at(0, 2), (Bytes{90, 7}));
  EXPECT_EQ(bytes_at(4 * gibibyte + 1, 2), (Bytes{7, 90}));
  EXPECT_EQ(bytes_at(5 * gibibyte - 1, 1), Bytes{90});
  EXPECT_EQ(bytes_at(5 * gibibyte - 101, small.size()), small);
  EXPECT_TRUE(bytes_at(2 * gibibyte - 999, large.size()) == large);
}

constexpr int64_t width = 4096, rows = 655'360;  // 5 GiB of halves

TEST_F(Gigabytes, AreComputedOn) {
  expect([](Builder& g) { return ggml_neg_inplace(g, grid(g, GGML_TYPE_F16, width, rows)); },
         [](int64_t i) { return -grid_at(i % width, i / width); });
}

TEST_F(Gigabytes, HaveTheirLastRowsTaken) {
  const Fill from_the_end = generated([](int64_t i, Random&) { return static_cast<double>(rows - 1 - i); });
  expect(
      [&](Builder& g) {
        return ggml_get_rows(g, grid(g, GGML_TYPE_F16, width, rows), g.tensor(GGML_TYPE_I32, {9}, from_the_end));
      },
      [](int64_t i) { return grid_at(i % width, rows - 1 - i / width); });
}

TEST_F(Gigabytes, AreMultiplied) {
  for (const int64_t tokens : {1, 20}) {
    const auto build = [&](Builder& g) {
      ggml_tensor* weights = grid(g, GGML_TYPE_F16, width, rows);
      return ggml_mul_mat(g, weights, g.tensor(GGML_TYPE_F32, {width, tokens}, constant(1. / width)));
    };
    expect(build, [](int64_t i) { return grid_at(0, i % rows) + 3.5; }, 0.1);
  }
}

TEST_F(Gigabytes, AreSummedByRow) {
  expect([](Builder& g) { return ggml_sum_rows(g, grid(g, GGML_TYPE_F32, width, rows / 2)); },
         [](int64_t j) { return width * (grid_at(0, j) + 3.5); });
}

TEST_F(Gigabytes, AreTransposed) {
  constexpr int64_t height = 140'000;
  expect([](Builder& g) { return ggml_cont(g, ggml_transpose(g, grid(g, GGML_TYPE_F32, width, height))); },
         [](int64_t i) { return grid_at(i / height, i % height); });
}

TEST_F(Gigabytes, AreUnfolded) {
  constexpr int64_t across = 832, down = 1248, channels = 256, patch = 9 * channels;
  const auto build = [](Builder& g) {
    ggml_tensor* image = ggml_reshape_3d(g, grid(g, GGML_TYPE_F32, across, down * channels), across, down, channels);
    return ggml_im2col(g, g.tensor(GGML_TYPE_F16, {3, 3, channels}), image, 1, 1, 1, 1, 1, 1, true, GGML_TYPE_F16);
  };
  expect(build, [](int64_t i) {
    const int64_t x = i / patch % across + i % 3 - 1, y = i / patch / across + i / 3 % 3 - 1;
    return x < 0 || x >= across || y < 0 || y >= down ? 0 : grid_at(x, y + i % patch / 9 * down);
  });
}

TEST(LongContext, EachAttentionOpKeepsItsOwnScale) {
  const auto build = [](Builder& g) {
    ggml_tensor* queries = g.tensor(GGML_TYPE_F32, {128, 1, 8});
    ggml_tensor* keys = g.tensor(GGML_TYPE_F16, {128, 65'536});
    for (int i = 1; i <= 32; ++i) g.output(ggml_flash_attn_ext(g, queries, keys, keys, nullptr, i / 32.f, 0, 0));
    return nullptr;
  };
  EXPECT_TRUE(matches_unfused(build, {.max_error = 0, .runs = 3}));
}

// NVIDIA's grids end at 65,535 in their second and third dimensions.
// One token streams the cache. Many share its tiles, and a quantized one is then decoded some heads at a time.
TEST(LongContext, EitherCacheForOneTokenAndForMany) {
  constexpr int64_t size = 128, keys = 45056, kv_heads = 3;
  for (const ggml_type type : {GGML_TYPE_F16, GGML_TYPE_Q8_0})
    for (const int64_t tokens : {1, 40})
      EXPECT_TRUE(matches_cpu(
          [&](Builder& g) {
            // Large queries attend to few keys, so a wrong one shows, and the CPU backend's F16 sums hold.
            ggml_tensor* q = g.tensor(GGML_TYPE_F32, {size, tokens, 4 * kv_heads}, uniform(-10, 10));
            ggml_tensor* k = g.permuted(type, {size, keys, kv_heads}, {0, 2, 1, 3});
            ggml_tensor* v = g.permuted(type, {size, keys, kv_heads}, {0, 2, 1, 3});
            return ggml_flash_attn_ext(g, q, k, v, g.tensor(GGML_TYPE_F16, {keys, tokens}), 0.125F, 0, 0);
          },
          {.max_error = 2e-3}))
          << ggml_type_name(type) << " by " << tokens;
}

TEST(LongDimensions, OfProductsAndAttention) {
  for (size_t d = 1; d < 4; ++d) {
    Shape shape{64};
    shape[d] = 70'001;
    const auto product = [&](const Shape& weights, const Shape& input) {
      return [=](Builder& g) {
        ggml_tensor* matrix = g.tensor(GGML_TYPE_Q8_0, weights);
        return ggml_mul_mat(g, matrix, g.tensor(GGML_TYPE_F32, input));
      };
    };
    EXPECT_TRUE(matches_cpu(product({64, 3}, shape), {.max_error = 5e-4})) << d;
    EXPECT_TRUE(matches_cpu(product(shape, {64, 2, shape[2], shape[3]}), {.max_error = 5e-4})) << d;
    const auto attention = [&](Builder& g) {
      ggml_tensor* keys = g.tensor(GGML_TYPE_F16, {64, 4, 1, shape[3]});
      return ggml_flash_attn_ext(g, g.tensor(GGML_TYPE_F32, shape), keys, keys, nullptr, 0.2f, 0, 0);
    };
    EXPECT_TRUE(matches_cpu(attention, {.max_error = 5e-4})) << d;
  }
}

}  // namespace
}  // namespace sickle::test
