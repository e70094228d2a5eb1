// No result may depend on what ran before, or on what runs beside it.
#include <barrier>
#include <cmath>
#include <map>
#include <mutex>
#include <thread>

#include "plugin/state.hpp"
#include "support/process.hpp"

namespace sickle::test {
namespace {

constexpr double product_error = 5e-4;

TEST(State, WeightsAndProductsStayAsTheyWere) {
  for (const auto type : {GGML_TYPE_F16, GGML_TYPE_Q4_0, GGML_TYPE_Q8_0, GGML_TYPE_Q4_K, GGML_TYPE_Q6_K})
    expect_unchanging_weights(type);
}

// With the same bytes and the same kernels, a product keeps its speed too.
TEST(State, AProductKeepsItsKernelsWhateverRanBefore) {
  in_new_process({{"GGML_SYCL_DEBUG", "1"}}, [] {
    PlacedGraph graph(
        [](Builder& g) {
          ggml_tensor* weights = g.tensor(GGML_TYPE_Q4_0, {256, 48});
          for (const int tokens : {512, 1, 4})
            g.output(ggml_mul_mat(g, weights, g.tensor(GGML_TYPE_F32, {256, tokens})));
          return nullptr;
        },
        1);
    graph.place(shared_backend());
    graph.fill_leaves(1);
    const auto plan_of = [&](int output) {
      const CapturedLog log;
      replayed(graph.outputs()[output], new_backend().get());  // a new backend plans it anew
      return log.text.substr(log.text.rfind("plan: 1 nodes"));
    };
    std::map<int, std::string> first_plans;
    for (const int output : {1, 0, 1, 0, 2, 0, 1, 2}) {
      const std::string plan = plan_of(output);
      EXPECT_EQ(plan, first_plans.try_emplace(output, plan).first->second);
    }
  });
}

TEST(State, EachAttentionOpKeepsItsOwnScale) {
  const auto build = [](Builder& g) {
    ggml_tensor* queries = g.tensor(GGML_TYPE_F32, {64, 1, 2});
    ggml_tensor* keys = g.tensor(GGML_TYPE_F16, {64, 1024});
    for (int i = 1; i <= 32; ++i) g.output(ggml_flash_attn_ext(g, queries, keys, keys, nullptr, i / 32.f, 0, 0));
    return nullptr;
  };
  EXPECT_TRUE(matches_unfused(build, {.max_error = 0, .runs = 3}));
}

TEST(State, AFusedResultMayTakeTheAddressOfItsInput) {
  for (const int tokens : {1, 5, 40}) {
    const auto build = [&](Builder& g) {
      ggml_tensor* x = g.tensor(GGML_TYPE_F32, {256, tokens});
      ggml_set_input(x);
      for (int layer = 0; layer < 3; ++layer) {
        x = ggml_mul(g, ggml_rms_norm(g, x, 1e-5f), g.tensor(GGML_TYPE_F32, {256}));
        const auto product = [&] { return ggml_mul_mat(g, g.tensor(GGML_TYPE_Q8_0, {256, 256}, uniform(-.1, .1)), x); };
        ggml_tensor* gate = product();
        x = ggml_swiglu_split(g, gate, product());
      }
      return ggml_neg(g, x);
    };
    for (const auto placement : {Placement::allocator, Placement::scheduler})
      EXPECT_TRUE(matches_unfused(build, {.max_error = 2e-3, .placement = placement, .runs = 3}));
  }
}

TEST(State, ReplayNoticesEveryChange) {
  ggml_tensor* view = nullptr;
  PlacedGraph graph(
      [&](Builder& g) {
        ggml_tensor* counts = g.tensor(GGML_TYPE_F32, {16}, generated([](int64_t i, Random&) { return i; }));
        view = ggml_view_2d(g, counts, 2, 2, 8, 0);
        return ggml_add(g, view, g.tensor(GGML_TYPE_F32, {1}, constant(100)));
      },
      1);
  graph.place(shared_backend());
  graph.fill_leaves(1);
  ggml_tensor* node = graph.outputs().front();
  EXPECT_EQ(replayed(node), (Values{100, 101, 102, 103}));
  view->data = static_cast<float*>(view->data) + 1;
  EXPECT_EQ(replayed(node), (Values{101, 102, 103, 104}));
  view->nb[1] = 16;
  EXPECT_EQ(replayed(node), (Values{101, 102, 105, 106}));
  node->op = GGML_OP_MUL;
  EXPECT_EQ(replayed(node), (Values{100, 200, 500, 600}));
  node->src[1]->data = view->data;
  EXPECT_EQ(replayed(node), (Values{1, 2, 5, 6}));
  node->src[1]->ne[0] = 2;
  EXPECT_EQ(replayed(node), (Values{1, 4, 5, 12}));

  PlacedGraph scaled([](Builder& g) { return ggml_scale(g, g.tensor(GGML_TYPE_F32, {1}, constant(1)), 2); }, 1);
  scaled.place(shared_backend());
  scaled.fill_leaves(1);
  EXPECT_EQ(replayed(scaled.outputs().front()), Values{2});
  scaled.outputs().front()->op_params[0] = std::bit_cast<int32_t>(3.f);
  EXPECT_EQ(replayed(scaled.outputs().front()), Values{3});
}

TEST(State, ReplayNoticesANewReaderOnAnotherBackend) {
  ggml_tensor* normed = nullptr;
  ggml_tensor* reader = nullptr;
  PlacedGraph graph(
      [&](Builder& g) {
        normed = ggml_rms_norm(g, g.tensor(GGML_TYPE_F32, {64}, constant(3)), 0);
        const auto do_nothing = [](auto*, const auto*, int, int, void*) {};
        reader = ggml_map_custom1(g, normed, do_nothing, 1, nullptr);
        return ggml_neg(g, ggml_neg(g, ggml_mul(g, normed, g.tensor(GGML_TYPE_F32, {64}))));
      },
      1);
  graph.place(shared_backend());
  graph.fill_leaves(1);
  reader->data = nullptr;
  reader->buffer = nullptr;
  const ggml_backend_ptr cpu = new_cpu_backend();
  std::array backends{shared_backend(), cpu.get()};
  const ggml_backend_sched_ptr scheduler(ggml_backend_sched_new(backends.data(), nullptr, 2, 64, false, true));
  for (int run = 0; run < 3; ++run)
    ASSERT_EQ(ggml_backend_sched_graph_compute(scheduler.get(), graph.graph()), GGML_STATUS_SUCCESS);

  graph.compute(reader);
  ggml_backend_sched_reset(scheduler.get());
  ASSERT_EQ(ggml_backend_sched_graph_compute(scheduler.get(), graph.graph()), GGML_STATUS_SUCCESS);
  EXPECT_LT(nmse(values_of(normed), Values(64, 1)), 1e-10);
}

Build product(int columns, int tokens) {
  return [=](Builder& g) {
    ggml_tensor* weights = g.tensor(GGML_TYPE_Q4_0, {columns, 32});
    return ggml_mul_mat(g, weights, g.tensor(GGML_TYPE_F32, {columns, tokens}));
  };
}

TEST(State, ReplaySurvivesTheScratchGrowing) {
  in_new_process({}, [] {
    PlacedGraph small(product(256, 40), 1);
    small.place(shared_backend());
    small.fill_leaves(1);
    const Values before = replayed(small.outputs().front());
    EXPECT_TRUE(matches_cpu(product(2048, 512), {.max_error = product_error}));
    ggml_backend_tensor_memset(small.outputs().front(), 0, 0, ggml_nbytes(small.outputs().front()));
    EXPECT_TRUE(replayed(small.outputs().front()) == before);
  });
}

// The first step is under way before the second is found to need more scratch.
TEST(State, NoStepRunsTwiceWhenTheScratchGrowsMidway) {
  in_new_process({}, [] {
    EXPECT_TRUE(matches_cpu([](Builder& g) {
      ggml_tensor* rows = ggml_scale_inplace(g, g.tensor(GGML_TYPE_F32, {5000, 3}), -2);
      g.output(rows);
      return ggml_argsort(g, rows, GGML_SORT_ORDER_ASC);
    }));
  });
}

TEST(State, AnAcceptedNodeDoesNotVouchForAnotherLikeIt) {
  Builder g(1);
  ggml_tensor* node = ggml_argsort(g, g.tensor(GGML_TYPE_F32, {64}), GGML_SORT_ORDER_ASC);
  const auto refuses_after = [&](auto& field, auto other) {
    EXPECT_TRUE(ggml_backend_supports_op(shared_backend(), node));
    const auto before = std::exchange(field, other);
    EXPECT_FALSE(ggml_backend_supports_op(shared_backend(), node));
    field = before;
  };
  refuses_after(node->op_params[15], 1);
  refuses_after(node->type, GGML_TYPE_F32);
  refuses_after(node->src[0]->type, GGML_TYPE_I32);
  refuses_after(node->src[0]->ne[0], 63);
  refuses_after(node->src[9], node->src[0]);
}

TEST(State, UnusedExpertsAreNeverRead) {
  for (const int tokens : {1, 40}) {
    ggml_tensor* experts = nullptr;
    PlacedGraph graph(
        [&](Builder& g) {
          experts = g.tensor(GGML_TYPE_Q4_0, {96, 17, 4});
          ggml_tensor* x = g.tensor(GGML_TYPE_F32, {96, 1, tokens});
          return ggml_mul_mat_id(g, experts, x, g.tensor(GGML_TYPE_I32, {2, tokens}, repeating({2, 0})));
        },
        1);
    graph.place(shared_backend());
    graph.fill_leaves(1);
    const Values expected = graph.run().front();
    for (const int unused : {1, 3}) ggml_backend_tensor_memset(experts, 0xff, unused * experts->nb[2], experts->nb[2]);
    EXPECT_EQ(nmse(graph.run().front(), expected), 0);
  }
}

TEST(State, NewWeightsAtTheSameAddressAreUsed) {
  for (const int tokens : {1, 40})
    EXPECT_TRUE(matches_cpu(product(256, tokens), {.max_error = product_error, .runs = 4}));
}

TEST(Threads, ShareADeviceAndItsWeightsFromTheirFirstUse) {
  in_new_process({}, [] {
    constexpr int workers = 4;
    const ggml_backend_ptr cpu = new_cpu_backend();
    std::barrier start(workers + 1);
    std::atomic<int> running = workers;
    std::once_flag loaded;
    PlacedGraph model([](Builder& g) { return g.tensor(GGML_TYPE_Q4_0, {512, 32}); }, 1);
    PlacedGraph cpu_model([](Builder& g) { return g.tensor(GGML_TYPE_Q4_0, {512, 32}); }, 1);
    cpu_model.place(cpu.get());
    cpu_model.fill_leaves(1);
    const auto work = [&](int tokens) {
      const auto product_with = [&](const PlacedGraph& weights) {
        return
            [&](Builder& g) { return ggml_mul_mat(g, weights.outputs()[0], g.tensor(GGML_TYPE_F32, {512, tokens})); };
      };
      start.arrive_and_wait();
      const ggml_backend_ptr backend = new_backend(), own_cpu = new_cpu_backend();
      std::call_once(loaded, [&] {
        model.place(backend.get());
        model.fill_leaves(1);
      });
      PlacedGraph reference(product_with(cpu_model), 1), graph(product_with(model), 1);
      reference.place(own_cpu.get());
      graph.place(backend.get());
      for (int run = 0; run < 30; ++run) {
        reference.fill_leaves(run);
        graph.fill_leaves(run);
        EXPECT_LT(nmse(graph.run().front(), reference.run().front()), product_error);
      }
      --running;
    };
    std::vector<std::jthread> threads;
    for (const int tokens : std::array<int, workers>{1, 1, 3, 40}) threads.emplace_back(work, tokens);
    start.arrive_and_wait();
    for (uint8_t value = 0; running > 0; ++value)
      EXPECT_EQ(contents_of(ByteTensor(device_memory(), Bytes(999, value))), Bytes(999, value));
  });
}

// Its steps share a kernel, whose arguments both threads set.
TEST(Threads, RecordALongGraphWhileItGoesOnRunning) {
  in_new_process({{"GGML_SYCL_DEBUG", "1"}}, [] {
    constexpr int steps = 200;
    const auto count_up = [](Builder& g) {
      ggml_tensor* x = g.tensor(GGML_TYPE_F32, {4}, repeating({0}));
      for (int step = 1; step <= steps; ++step) x = ggml_scale_bias_inplace(g, x, 1, static_cast<float>(step));
      return x;
    };
    PlacedGraph graph(count_up, 1);
    graph.place(shared_backend());
    const CapturedLog log;
    const auto expect_the_sum = [&] {
      graph.fill_leaves(1);
      EXPECT_EQ(graph.run().front(), Values(4, steps * (steps + 1.) / 2));
    };
    for (int run = 0; run < 100'000 && !log.text.contains("replaying"); ++run) expect_the_sum();
    EXPECT_TRUE(log.text.contains("replaying 200 launches"));
    expect_the_sum();
  });
}

TEST(Threads, CopyBetweenTwoDevicesInBothDirections) {
  in_new_process({{"SICKLE_VIRTUAL_DEVICES", "2"}}, [] {
    const auto work = [](size_t source) {
      constexpr int64_t size = 3 << 20;
      const ggml_backend_ptr sender = new_backend(source), receiver = new_backend(1 - source);
      const ByteTensor to(device_memory(1 - source), size);
      for (uint8_t value = source; value < 16; value += 2) {
        ggml_backend_tensor_copy_async(sender.get(), receiver.get(),
                                       ByteTensor(device_memory(source), Bytes(size, value)), to);
        EXPECT_TRUE(contents_of(to) == Bytes(size, value));
      }
    };
    const std::jthread one(work, 0), other(work, 1);
  });
}

}  // namespace
}  // namespace sickle::test
