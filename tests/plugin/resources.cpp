// Memory that runs out, and memory that must come back.
#include <gmock/gmock.h>
#include <malloc.h>

#include "support/byte_tensor.hpp"
#include "support/harness.hpp"
#include "support/process.hpp"

namespace sickle::test {
namespace {

using testing::HasSubstr;

constexpr size_t mebibyte = 1 << 20;

double host_mebibytes() { return static_cast<double>(mallinfo2().uordblks) / mebibyte; }

ggml_tensor* product(Builder& g) {
  ggml_tensor* weights = g.tensor(GGML_TYPE_Q8_0, {256, 64});
  return ggml_mul_mat(g, weights, g.tensor(GGML_TYPE_F32, {256, 40}));
}

TEST(Resources, AFailedAllocationSaysWhatToTry) {
  for (const size_t bytes : {size_t{1} << 45, SIZE_MAX}) {
    const CapturedLog log;
    EXPECT_EQ(ggml_backend_buft_alloc_buffer(device_memory(), bytes), nullptr);
    EXPECT_THAT(log.text, AllOf(HasSubstr("MiB were asked for"), HasSubstr("are free"), HasSubstr("smaller context")));
  }
  EXPECT_EQ(contents_of(ByteTensor(device_memory(), Bytes{1, 2})), (Bytes{1, 2}));
}

TEST(Resources, FreeMemoryFollowsTheBuffers) {
  const ByteTensor first_use(device_memory(), 1);
  const size_t before = free_memory();
  {
    const ByteTensor tensor(device_memory(), 256 * mebibyte);
    EXPECT_NEAR(free_memory(), before - 256 * mebibyte, 8 * mebibyte);
  }
  EXPECT_NEAR(free_memory(), before, 8 * mebibyte);
}

std::vector<ggml_backend_buffer_ptr> fill_device() {
  std::vector<ggml_backend_buffer_ptr> ballast;
  for (size_t bytes = size_t{1} << 30; bytes > 0; bytes /= 2)
    while (auto* buffer = ggml_backend_buft_alloc_buffer(device_memory(), bytes)) ballast.emplace_back(buffer);
  return ballast;
}

// Its input is 80 MiB, of which a GPU stages 40 at a time.
ggml_tensor* long_product(Builder& g) {
  ggml_tensor* weights = g.tensor(GGML_TYPE_Q8_0, {4096, 16});
  ggml_tensor* column = g.tensor(GGML_TYPE_F32, {4096});
  return ggml_mul_mat(g, weights, ggml_repeat_4d(g, column, 4096, 5120, 1, 1));
}

TEST(Resources, ANearlyFullDeviceGivesAResultOrAnError) {
  in_new_process({{"SICKLE_VIRTUAL_DEVICES", "8"}}, [] {
    PlacedGraph large(long_product, 1), small(product, 1);
    for (PlacedGraph* graph : {&large, &small}) {
      graph->place(shared_backend());
      graph->fill_leaves(1);
    }
    const CapturedLog log;
    ggml_backend_buffer_ptr spared(ggml_backend_buft_alloc_buffer(device_memory(), 32 * mebibyte));
    auto ballast = fill_device();
    spared.reset();
    const Values before = small.run().front();
    const ggml_status status = ggml_backend_graph_compute(shared_backend(), large.graph());
    const Values result = values_of(large.outputs().front());
    EXPECT_EQ(small.run().front(), before);
    ballast.clear();
    EXPECT_TRUE(status == GGML_STATUS_SUCCESS ? result == large.run().front() : status == GGML_STATUS_ALLOC_FAILED);
  });
}

TEST(Resources, WorkThatWouldPassTheScratchLimitIsRefused) {
  const auto sorting = [](int64_t width) {
    return [=](Builder& g) { return ggml_argsort(g, g.tensor(GGML_TYPE_F32, {width}), GGML_SORT_ORDER_ASC); };
  };
  EXPECT_FALSE(is_refused(sorting(4 << 20)));
  EXPECT_TRUE(is_refused(sorting(16 << 20)));
}

TEST(Resources, AFullDeviceFailsAGraphAndRecovers) {
  in_new_process({{"SICKLE_VIRTUAL_DEVICES", "8"}}, [] {
    PlacedGraph graph(product, 1);
    graph.place(shared_backend());
    graph.fill_leaves(1);
    CapturedLog log;
    auto ballast = fill_device();
    log.text.clear();
    EXPECT_EQ(ggml_backend_graph_compute(shared_backend(), graph.graph()), GGML_STATUS_ALLOC_FAILED);
    EXPECT_THAT(log.text, HasSubstr("out of device memory"));
    ballast.clear();
    EXPECT_EQ(graph.run().front(), result_of(product));
  });
}

TEST(Resources, ARefusedOpFailsItsGraphByName) {
  PlacedGraph graph(
      [](Builder& g) {
        return ggml_map_custom1(g, product(g), [](auto*, const auto*, int, int, void*) {}, 1, nullptr);
      },
      1);
  graph.place(shared_backend());
  const CapturedLog log;
  EXPECT_EQ(ggml_backend_graph_compute(shared_backend(), graph.graph()), GGML_STATUS_FAILED);
  EXPECT_THAT(log.text, HasSubstr("map_custom1 is not supported"));
}

TEST(Resources, TheDebugLogNamesAnUnknownOp) {
  in_new_process({{"GGML_SYCL_DEBUG", "1"}}, [] {
    const CapturedLog log;
    EXPECT_TRUE(is_refused([](Builder& g) {
      return ggml_map_custom1(g, g.tensor(GGML_TYPE_F32, {4}), [](auto*, const auto*, int, int, void*) {}, 1, nullptr);
    }));
    EXPECT_THAT(log.text, HasSubstr("refused map_custom1"));
  });
}

TEST(Resources, MemoryLevelsOffOverManyShapes) {
  in_new_process({{"SICKLE_REPLAY", nullptr}}, [] {
    constexpr int shapes = 10'000;
    PlacedGraph graph([](Builder& g) { return ggml_sum(g, ggml_sqr(g, g.tensor(GGML_TYPE_F32, {shapes}))); }, 1);
    graph.place(shared_backend());
    ggml_tensor* node = ggml_graph_node(graph.graph(), 0);
    double host_before = 0;
    size_t device_before = 0;
    for (int shape = 0; shape < shapes; ++shape) {
      node->ne[0] = node->src[0]->ne[0] = shape * 7919 % shapes + 1;  // scattered, so every kernel is loaded early
      for (int run = 0; run < 2; ++run)
        ASSERT_EQ(ggml_backend_graph_compute(shared_backend(), graph.graph()), GGML_STATUS_SUCCESS);
      if (shape != shapes / 5) continue;
      host_before = host_mebibytes();
      device_before = free_memory();
    }
    EXPECT_LT(host_mebibytes(), host_before + 2);
    EXPECT_NEAR(free_memory(), device_before, 8 * mebibyte);
  });
}

TEST(Resources, MemoryComesBackWithEachModel) {
  in_new_process({{"SICKLE_REPLAY", nullptr}}, [] {
    const auto load_run_and_free = [] {
      const ggml_backend_ptr backend = new_backend();
      PlacedGraph graph(product, 1);
      graph.place(backend.get(), Placement::scheduler);
      for (int run = 0; run < 3; ++run) graph.run();
    };
    for (int round = 0; round < 5; ++round) load_run_and_free();
    const double host_before = host_mebibytes();
    const size_t device_before = free_memory();
    for (int round = 0; round < 100; ++round) load_run_and_free();
    EXPECT_LT(host_mebibytes(), host_before + 1);
    EXPECT_NEAR(free_memory(), device_before, 2 * mebibyte);
  });
}

}  // namespace
}  // namespace sickle::test
