// The adapter as a SYCL program sees it. The suites share a file because SYCL's headers are slow to compile.
#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <print>
#include <set>
#include <thread>

#include "harness.hpp"

namespace {

using stand_in::Launch;
using testing::AllOf;
using testing::ElementsAre;
using testing::Field;
using testing::HasSubstr;
using testing::IsEmpty;

constexpr const char* injected_message = "the stand-in's memory is bad (CUDA_ERROR_ECC_UNCORRECTABLE)";

// The stand-in's device memory is the host's, so tests read it in place, which shows what has run so far.
int* make_zero(const sycl::queue& queue) {
  int* const value = sycl::malloc_device<int>(1, queue);
  *value = 0;
  return value;
}

bool is_complete(const sycl::event& event) {
  return event.get_info<sycl::info::event::command_execution_status>() == sycl::info::event_command_status::complete;
}

size_t free_memory(const sycl::device& device) {
  return device.get_info<sycl::ext::intel::info::device::free_memory>();
}

std::vector<bool> overlaps() {
  std::vector<bool> flags;
  for (const Launch& launch : driver().launches) flags.push_back(launch.overlaps);
  return flags;
}

// Devices

using Devices = OnTwoCards;

TEST_F(Devices, DescribeThemselves) {
  namespace info = sycl::info::device;
  const sycl::device device = gpus()[1];
  EXPECT_EQ(device.get_backend(), sycl::backend::ext_oneapi_cuda);
  EXPECT_EQ(device.get_info<info::name>(), "Stand-in 1");
  EXPECT_EQ(device.get_info<info::backend_version>(), "9.0");
  EXPECT_EQ(device.get_info<info::driver_version>(), "CUDA 12.8");
  EXPECT_EQ(device.get_info<sx::info::device::architecture>(), sx::architecture::nvidia_gpu_sm_90);
  EXPECT_EQ(device.get_info<sycl::ext::intel::info::device::pci_address>(), "0000:1b:00.0");
  EXPECT_EQ(device.get_info<info::global_mem_size>(), stand_in::memory_bytes);
  EXPECT_EQ(device.get_info<info::local_mem_size>(), stand_in::local_memory_bytes);
  EXPECT_EQ(device.get_info<info::max_compute_units>(), stand_in::multiprocessors);
  EXPECT_EQ(device.get_info<info::max_work_group_size>(), 1024);
  EXPECT_THAT(device.get_info<info::sub_group_sizes>(), ElementsAre(32));
  EXPECT_THAT(device.get_info<info::extensions>(), testing::Contains("sickle_image_sm_90a"));
}

TEST_F(Devices, HaveTheAspectsThatTheyImplement) {
  using enum sycl::aspect;
  for (const sycl::aspect aspect : {gpu, fp16, fp64, atomic64, usm_device_allocations, usm_host_allocations,
                                    ext_intel_free_memory, ext_intel_pci_address, ext_oneapi_limited_graph})
    EXPECT_TRUE(gpus()[0].has(aspect)) << static_cast<int>(aspect);
  for (const sycl::aspect aspect : {usm_shared_allocations, queue_profiling, ext_oneapi_graph})
    EXPECT_FALSE(gpus()[0].has(aspect)) << static_cast<int>(aspect);
}

TEST_F(Devices, OfOneContextEachRunTheirOwnKernels) {
  const sycl::context context(gpus());
  int* const value = make_zero(make_queue(context, gpus()[0]));
  for (const int card : {1, 0, 1}) {
    sycl::queue queue = make_queue(context, gpus()[card]);
    append_digit(queue, value, card + 1);
    queue.wait();
    EXPECT_EQ(driver().launches.back().device, card);
  }
  EXPECT_EQ(*value, 212);
}

TEST_F(Devices, LeaveTheHostsContextCurrent) {
  const auto current_after_work = [] {
    sycl::queue queue = make_queue(gpus()[1]);
    append_digit(queue, make_zero(queue), 1);
    queue.wait();
    CUcontext current = nullptr;
    DRIVER_FUNCTION(cuCtxGetCurrent)(&current);
    return current;
  };
  EXPECT_EQ(current_after_work(), nullptr);
  CUcontext hosts = nullptr;
  DRIVER_FUNCTION(cuDevicePrimaryCtxRetain)(&hosts, 0);
  DRIVER_FUNCTION(cuCtxPushCurrent)(hosts);
  EXPECT_EQ(current_after_work(), hosts);
  DRIVER_FUNCTION(cuCtxPopCurrent)(&hosts);
}

TEST_F(Devices, ServeManyThreadsAtOnce) {
  constexpr int rounds = 500;
  const std::array shared{make_queue(gpus()[0]), make_queue(gpus()[1])};
  const auto work = [&](int digit) {
    for (int round = 0; round < rounds; ++round) {
      sycl::queue common = shared[(digit + round) % 2];
      sycl::queue own = make_queue(common.get_context(), common.get_device());
      int* const value = make_zero(own);
      append_digit(common, value, digit);
      own.ext_oneapi_submit_barrier({common.ext_oneapi_submit_barrier()});
      run_as_graph(own, [&](sycl::queue& queue) { append_digit(queue, value, digit); });
      own.wait();
      EXPECT_EQ(*value, 11 * digit);
      sycl::free(value, own);
    }
  };
  std::vector<std::jthread> threads;
  for (int digit = 1; digit <= 4; ++digit) threads.emplace_back(work, digit);
}

// Memory

using Memory = OnTwoCards;

TEST_F(Memory, IsCountedOnItsOwnCard) {
  const sycl::queue queue = make_queue(gpus()[1]);
  void* const block = sycl::malloc_device(1000, queue);
  EXPECT_EQ(free_memory(gpus()[0]), stand_in::memory_bytes);
  EXPECT_EQ(free_memory(gpus()[1]), stand_in::memory_bytes - 1000);
  sycl::free(block, queue);
  EXPECT_EQ(free_memory(gpus()[1]), stand_in::memory_bytes);
}

TEST_F(Memory, RunsOutAsANullPointer) {
  const sycl::queue queue = make_queue(gpus()[0]);
  EXPECT_EQ(sycl::malloc_device(stand_in::memory_bytes + 1, queue), nullptr);
  EXPECT_EQ(sycl::malloc_host(stand_in::memory_bytes + 1, queue), nullptr);
  EXPECT_EQ(sycl::aligned_alloc_device(4096, SIZE_MAX - 100, queue), nullptr);
  EXPECT_NE(sycl::malloc_device(stand_in::memory_bytes, queue), nullptr);
}

TEST_F(Memory, IsAlignedAsAsked) {
  const sycl::queue queue = make_queue(gpus()[0]);
  for (size_t alignment = 1; alignment <= 1 << 20; alignment *= 4) {
    for (const auto kind : {sycl::usm::alloc::device, sycl::usm::alloc::host}) {
      void* const block = sycl::aligned_alloc(alignment, 100, queue, kind);
      ASSERT_NE(block, nullptr);
      EXPECT_EQ(reinterpret_cast<uintptr_t>(block) % alignment, 0);
      sycl::free(block, queue);
    }
  }
}

TEST_F(Memory, IsRecognisedFromAnyOfItsBytes) {
  using enum sycl::usm::alloc;
  const sycl::context context(gpus());
  char* const on_card = sycl::malloc_device<char>(100, gpus()[1], context);
  char* const pinned = sycl::malloc_host<char>(100, context);
  EXPECT_EQ(sycl::get_pointer_type(on_card, context), device);
  EXPECT_EQ(sycl::get_pointer_type(pinned + 99, context), host);
  EXPECT_EQ(sycl::get_pointer_device(on_card + 99, context), gpus()[1]);
  EXPECT_EQ(sycl::get_pointer_type(on_card + 100, context), unknown);
  EXPECT_EQ(sycl::get_pointer_type(&context, context), unknown);
  sycl::free(pinned, context);
  EXPECT_EQ(sycl::get_pointer_type(pinned, context), unknown);
  EXPECT_THAT(error_of([&] { sycl::free(on_card + 1, context); }), HasSubstr("not an allocation of this context"));
}

TEST_F(Memory, IsCopiedThroughPinnedMemoryAndBothCards) {
  sycl::queue first = make_queue(gpus()[0]);
  sycl::queue second = make_queue(gpus()[1]);
  EXPECT_TRUE(gpus()[1].ext_oneapi_can_access_peer(gpus()[0]));
  for (int time = 0; time < 2; ++time) gpus()[1].ext_oneapi_enable_peer_access(gpus()[0]);

  std::vector<int> sent(1000);
  std::ranges::iota(sent, 1);
  std::vector<int> received(sent.size());
  const size_t bytes = sent.size() * sizeof(int);
  void* const pinned = sycl::malloc_host(bytes, first);
  void* const on_first = sycl::malloc_device(bytes, first);
  void* const on_second = sycl::malloc_device(bytes, second);
  sx::memcpy(first, pinned, sent.data(), bytes);
  sx::memcpy(first, on_first, pinned, bytes);
  first.wait();
  sx::memcpy(second, on_second, on_first, bytes);
  second.memcpy(received.data(), on_second, bytes).wait();
  EXPECT_EQ(received, sent);
}

template <size_t period>
void expect_exact_fills(sycl::queue& queue) {
  std::array<uint8_t, period> pattern;
  std::iota(pattern.begin(), pattern.end(), 1);
  constexpr size_t repeats = 5;
  constexpr size_t bytes = 128;
  auto* const memory = sycl::malloc_device<uint8_t>(bytes, queue);
  for (size_t offset = 0; offset <= 4; ++offset) {
    std::vector<uint8_t> expected(bytes, 0xee);
    for (size_t i = 0; i < period * repeats; ++i) expected[offset + i] = pattern[i % period];
    const auto fill = [&](sycl::queue& target) {
      sx::memset(target, memory, 0xee, bytes);
      target.fill(memory + offset, pattern, repeats);
    };
    for (const bool replayed : {false, true}) {
      std::fill_n(memory, bytes, 0);
      replayed ? run_as_graph(queue, fill) : fill(queue);
      queue.wait();
      EXPECT_EQ(std::vector(memory, memory + bytes), expected) << period << " at " << offset << ", " << replayed;
    }
  }
}

TEST_F(Memory, IsFilledWithAnyPatternAtAnyAddress) {
  sycl::queue queue = make_queue(gpus()[0]);
  expect_exact_fills<1>(queue);
  expect_exact_fills<2>(queue);
  expect_exact_fills<3>(queue);
  expect_exact_fills<4>(queue);
  expect_exact_fills<16>(queue);
}

// Queues, kernels and events

class OnAQueue : public OnTwoCards {
 protected:
  void SetUp() override {
    OnTwoCards::SetUp();
    queue = make_queue(gpus()[1]);
    value = make_zero(*queue);
  }

  void TearDown() override {
    queue.reset();
    OnTwoCards::TearDown();
  }

  sycl::queue sibling_queue() const { return make_queue(queue->get_context(), queue->get_device()); }

  std::optional<sycl::queue> queue;
  int* value = nullptr;
};

using Kernels = OnAQueue;

TEST_F(Kernels, GetTheirShapeAndAllLocalMemory) {
  constexpr Shape largest{INT32_MAX, 512, stand_in::local_memory_bytes - stand_in::static_local_bytes};
  append_digit(*queue, value, 7, Kind::plain, largest);
  queue->wait();
  EXPECT_EQ(*value, 7);
  EXPECT_THAT(driver().launches, ElementsAre(AllOf(Field(&Launch::groups, ElementsAre(largest.groups, 1, 1)),
                                                   Field(&Launch::group_size, ElementsAre(largest.group_size, 1, 1)),
                                                   Field(&Launch::local_bytes, largest.local_bytes),
                                                   Field(&Launch::prefers_shared_memory, true))));
}

TEST_F(Kernels, ThatCannotLaunchSayWhy) {
  const auto error = [&](Shape shape) { return error_of([&] { append_digit(*queue, value, 1, Kind::plain, shape); }); };
  EXPECT_THAT(error({.groups = (size_t{1} << 32) + 1}), HasSubstr("4294967297 work-groups"));
  EXPECT_THAT(error({.local_bytes = stand_in::local_memory_bytes}), HasSubstr("cuLaunchKernelEx"));
  append_digit(*queue, value, 2);
  queue->wait();
  EXPECT_EQ(*value, 2);
}

TEST_F(Kernels, OverAnEmptyRangeDoNothing) {
  append_digit(*queue, value, 1, Kind::plain, {.groups = 0});
  queue->wait();
  EXPECT_THAT(driver().launches, IsEmpty());
}

TEST_F(Kernels, OverlapOnlyIfWillingAndAfterAKernel) {
  const auto append = [&](Kind kind) { append_digit(*queue, value, 1, kind); };
  const auto clear = [&] { sycl::ext::oneapi::experimental::memset(*queue, value, 0, sizeof *value); };
  clear();
  for (const Kind kind : {Kind::overlapping, Kind::overlapping, Kind::plain, Kind::overlapping}) append(kind);
  clear();
  append(Kind::overlapping);
  queue->wait();
  EXPECT_THAT(overlaps(), ElementsAre(false, true, false, true, false));
}

using Queues = OnAQueue;

TEST_F(Queues, KnowWhetherTheyAreEmpty) {
  append_digit(*queue, value, 1);
  EXPECT_FALSE(queue->ext_oneapi_empty());
  queue->wait();
  EXPECT_TRUE(queue->ext_oneapi_empty());
}

TEST_F(Queues, FinishTheirWorkWhenDestroyed) {
  {
    sycl::queue brief = sibling_queue();
    append_digit(brief, value, 1);
    run_as_graph(brief, [&](sycl::queue& recorder) { append_digit(recorder, value, 2); });
  }
  EXPECT_EQ(*value, 12);
}

TEST_F(Queues, SpendOneDriverCallOnEachStepOfAToken) {
  auto graph = record(*queue, [&](sycl::queue& recorder) { append_digit(recorder, value, 1); });
  int result = 0;
  driver().calls.clear();
  append_digit(*queue, value, 2);
  sx::execute_graph(*queue, graph);
  sx::execute_graph(*queue, graph);
  sx::memcpy(*queue, &result, value, sizeof result);
  queue->wait();
  EXPECT_EQ(result, 211);

  std::vector<std::string> expected;
  for (const char* step :
       {"cuLaunchKernelEx", "cuGraphLaunch", "cuGraphLaunch", "cuMemcpyAsync", "cuStreamSynchronize"})
    expected.insert(expected.end(), {"cuCtxPushCurrent_v2", step, "cuCtxPopCurrent_v2"});
  EXPECT_EQ(driver().calls, expected);
}

using Events = OnAQueue;

TEST_F(Events, CompleteWithTheWorkBeforeThemOnly) {
  append_digit(*queue, value, 1);
  sycl::event first = queue->ext_oneapi_submit_barrier();
  append_digit(*queue, value, 2);
  const sycl::event second = queue->ext_oneapi_submit_barrier();
  EXPECT_FALSE(is_complete(first));
  first.wait();
  EXPECT_EQ(*value, 1);
  EXPECT_TRUE(is_complete(first));
  EXPECT_FALSE(is_complete(second));
}

TEST_F(Events, HoldBackAnotherQueueButNotTheHost) {
  sycl::queue other = sibling_queue();
  append_digit(*queue, value, 1);
  other.ext_oneapi_submit_barrier({queue->ext_oneapi_submit_barrier()});
  append_digit(other, value, 2);
  EXPECT_EQ(*value, 0);
  other.wait();
  EXPECT_EQ(*value, 12);
}

TEST_F(Events, InAWaitListAllComeFirst) {
  const sycl::context both(gpus());
  std::array queues{make_queue(both, gpus()[0]), make_queue(both, gpus()[1]), make_queue(both, gpus()[1])};
  int* const pair = sycl::malloc_host<int>(2, both);
  const std::vector filled{queues[0].fill(pair, 3, 1), queues[1].fill(pair + 1, 4, 1)};
  std::array<int, 2> result{};
  queues[2].memcpy(result.data(), pair, sizeof result, filled).wait();
  EXPECT_THAT(result, ElementsAre(3, 4));
}

TEST_F(Events, OutliveTheirQueue) {
  sycl::event filled = sibling_queue().fill(value, 9, 1);
  queue->ext_oneapi_submit_barrier({filled});
  filled.wait();
  EXPECT_EQ(*value, 9);
}

TEST_F(Events, DoNotPileUp) {
  const auto live_objects_after = [&](int events) {
    for (int i = 0; i < events; ++i) queue->fill(value, i, 1).wait();
    return driver().live_objects;
  };
  const int after_one = live_objects_after(1);
  EXPECT_EQ(live_objects_after(100), after_one);
}

// Graphs

using Graphs = OnAQueue;

TEST_F(Graphs, ReplayEachLaunchWithItsOwnArguments) {
  int result = 0;
  auto graph = record(*queue, [&](sycl::queue& recorder) {
    append_digit(recorder, value, 1);
    append_digit(recorder, value, 2);
    sx::memcpy(recorder, &result, value, sizeof result);
  });
  queue->wait();
  EXPECT_EQ(*value, 0);
  sx::execute_graph(*queue, graph);
  append_digit(*queue, value, 3);
  queue->ext_oneapi_graph(graph).wait();
  EXPECT_EQ(result, 12312);
}

TEST_F(Graphs, OverlapOnlyAWillingKernelThatFollowsAKernel) {
  int spare = 0;
  auto graph = record(*queue, [&](sycl::queue& recorder) {
    append_digit(recorder, value, 1, Kind::overlapping);
    append_digit(recorder, value, 2, Kind::overlapping);
    append_digit(recorder, value, 3, Kind::plain);
    append_digit(recorder, value, 4, Kind::overlapping);
    sx::memcpy(recorder, &spare, value, sizeof spare);
    append_digit(recorder, value, 5, Kind::overlapping);
    sx::memset(recorder, &spare, 0, sizeof spare);
    append_digit(recorder, value, 0, Kind::overlapping, {.groups = 0});
    append_digit(recorder, value, 6, Kind::overlapping);
  });
  sx::execute_graph(*queue, graph);
  queue->wait();
  EXPECT_EQ(*value, 123456);
  EXPECT_THAT(overlaps(), ElementsAre(false, true, false, true, false, false));
}

TEST_F(Graphs, MayBeDestroyedInFlight) {
  run_as_graph(*queue, [&](sycl::queue& recorder) { append_digit(recorder, value, 8); });
  queue->wait();
  EXPECT_EQ(*value, 8);
}

TEST_F(Graphs, ThatTheDriverRefusesSayWhyWhenLaunched) {
  auto graph = record(*queue, [&](sycl::queue& recorder) {
    append_digit(recorder, value, 1);
    append_digit(recorder, value, 2, Kind::plain, {.local_bytes = stand_in::local_memory_bytes});
  });
  EXPECT_THAT(error_of([&] { sx::execute_graph(*queue, graph); }), HasSubstr("cuLaunchKernelEx"));
  queue->wait();
  EXPECT_EQ(*value, 0);
}

TEST_F(Graphs, MayBeEmpty) {
  run_as_graph(*queue, [](sycl::queue&) {});
  queue->wait();
  EXPECT_THAT(driver().launches, IsEmpty());
}

// Failures

enum class Stage { allocating, enqueuing_through_a_handler, other };

// Reaches every driver function that the adapter calls once it has its devices. `stage` tells where it stopped.
void use_everything(std::vector<sycl::device> cards, Stage& stage) {
  stage = Stage::other;
  sycl::queue queue = make_queue(cards[0]);
  sycl::queue other = make_queue(queue.get_context(), cards[0]);
  EXPECT_GT(free_memory(cards[0]), 0);
  if (cards[0].ext_oneapi_can_access_peer(cards[1])) cards[0].ext_oneapi_enable_peer_access(cards[1]);

  stage = Stage::allocating;
  int* const value = sycl::malloc_device<int>(2, queue);
  int* const result = sycl::malloc_host<int>(1, queue);
  if (!value || !result) return;

  stage = Stage::other;
  sx::memset(queue, value, 1, 2 * sizeof(int));
  append_digit(queue, value + 1, 1);

  stage = Stage::enqueuing_through_a_handler;
  queue.fill(value + 1, uint16_t{1}, 1);
  sycl::event filled = queue.fill(value, uint64_t{1}, 1);
  other.ext_oneapi_submit_barrier({filled});

  stage = Stage::other;
  run_as_graph(other, [&](sycl::queue& recorder) {
    append_digit(recorder, value, 2);
    append_digit(recorder, value, 3, Kind::overlapping);
    recorder.fill(value + 1, 0, 1);
    sx::memcpy(recorder, value + 1, value, sizeof *value);
  });
  sx::memcpy(other, result, value + 1, sizeof *result);
  EXPECT_FALSE(is_complete(filled));
  filled.wait();
  EXPECT_FALSE(other.ext_oneapi_empty());
  other.wait();
  EXPECT_EQ(*result, 123);
}

using Failures = OnTwoCards;

TEST_F(Failures, OfEachDriverCallInTurnAreReportedOrHarmless) {
  const std::vector<sycl::device> cards = gpus();
  Stage stage{};
  use_everything(cards, stage);  // makes the primary contexts
  driver().calls.clear();
  use_everything(cards, stage);
  const std::vector<std::string> calls = driver().calls;
  ASSERT_EQ(driver().live_objects, 0);

  const auto position = [&](const char* name) -> size_t { return std::ranges::find(calls, name) - calls.begin(); };
  // Giving something back may fail in silence, and a graph is made again when it is launched.
  const std::set<std::string> giving_back{
      "cuCtxPushCurrent_v2", "cuCtxPopCurrent_v2", "cuStreamSynchronize", "cuStreamDestroy_v2", "cuEventDestroy_v2",
      "cuGraphDestroy",      "cuGraphExecDestroy", "cuModuleUnload",      "cuMemFree_v2",       "cuMemFreeHost"};
  const auto is_retried = [&](size_t i) {
    return i + 2 >= position("cuStreamBeginCapture_v2") && i <= position("cuGraphInstantiateWithFlags");
  };

  for (size_t i = 0; i < calls.size(); ++i) {
    SCOPED_TRACE("call " + std::to_string(i) + ", " + calls[i]);
    driver().calls.clear();
    driver().live_modules = 0;
    driver().failing_call = i;
    const std::string error = error_of([&] { use_everything(cards, stage); });
    driver().failing_call.reset();

    if (error.empty() && stage != Stage::allocating) {
      EXPECT_TRUE(giving_back.contains(calls[i]) || is_retried(i));
    } else {
      // The run-time drops the message of a handler's fill or barrier, and keeps a program whose kernel it cannot make.
      if (stage == Stage::other) EXPECT_THAT(error, HasSubstr(calls[i] + ": " + injected_message));
      EXPECT_LE(driver().live_modules, 1);
      EXPECT_EQ(driver().live_objects, driver().live_modules);
    }
    driver().live_objects = 0;
  }
}

// Company

bool is_loaded(const char* library) { return dlopen(library, RTLD_NOW | RTLD_NOLOAD) != nullptr; }

using Alone = OnTwoCards;

TEST_F(Alone, NoOtherAdapterIsLoaded) {
  EXPECT_FALSE(is_loaded("libur_adapter_opencl.so.0"));
  EXPECT_FALSE(is_loaded("libur_adapter_level_zero.so.0"));
}

using BesideOpenCl = OnTwoCards;

TEST_F(BesideOpenCl, OneKernelRunsOnTheCpuAndOnACard) {
  for (const sycl::device& device : {sycl::device(sycl::cpu_selector_v), gpus()[0]}) {
    sycl::queue queue = make_queue(device);
    int* const value = sycl::malloc_host<int>(1, queue);
    *value = 4;
    append_digit(queue, value, 2);
    queue.wait();
    EXPECT_EQ(*value, 42);
    sycl::free(value, queue);
  }
  EXPECT_EQ(driver().launches.size(), 1);
}

// Discovery and exit happen once in a process, so each of these tests starts its own.

// Expects a new process that runs the action to exit normally, having written exactly this to stderr.
template <class Action>
void expect_process(const Action& action, const testing::Matcher<const std::string&>& output) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT((action(), std::exit(0)), testing::ExitedWithCode(0), output);
}

// Writes, for each device, the image that it reports, the one that a graph runs, and whether its kernels overlap.
void report_devices(const char* adapter = MATCHING_ADAPTER) {
  open_library(adapter);
  for (const sycl::device& device : gpus()) {
    const std::string error = error_of([&] {
      sycl::queue queue = make_queue(device);
      int* const value = make_zero(queue);
      run_as_graph(queue, [&](sycl::queue& recorder) {
        for (const Kind kind : {Kind::plain, Kind::overlapping}) append_digit(recorder, value, 1, kind);
      });
      queue.wait();
      const Launch& launch = driver().launches.back();
      std::print(stderr, "{} {} {}{}", device.get_info<sycl::info::device::backend_version>(),
                 device.get_info<sycl::info::device::extensions>().back(), launch.target,
                 launch.overlaps ? " overlaps" : "");
    });
    std::println(stderr, "{}", error);
  }
}

void expect_devices(const std::vector<int>& capabilities, const char* image_setting, const std::string& report) {
  const auto action = [&] {
    driver().capabilities = capabilities;
    setenv("SICKLE_CUDA_IMAGE", image_setting, 1);
    report_devices();
  };
  expect_process(action, testing::Eq(report));
}

TEST(Discovery, EachCardGetsTheNewestImageThatItRuns) {
  expect_devices({75, 80, 86, 89, 90, 100, 120}, "",
                 "sickle: skipping CUDA device 0: Stand-in 0 has compute capability 7.5, "
                 "this build has code for sm_89 sm_90a sm_80\n"
                 "8.0 sickle_image_sm_80 sm_80\n"
                 "8.6 sickle_image_sm_80 sm_80\n"
                 "8.9 sickle_image_sm_89 sm_89\n"
                 "9.0 sickle_image_sm_90a sm_90a overlaps\n"
                 "10.0 sickle_image_sm_89 sm_89\n"
                 "12.0 sickle_image_sm_89 sm_89\n");
}

TEST(Discovery, TheSettingPicksAnOlderImageInAnyLetterCase) {
  expect_devices({90}, "Sm_80", "9.0 sickle_image_sm_80 sm_80\n");
}

TEST(Discovery, ASettingThatACardCannotFollowIsNamed) {
  const std::string refusal =
      "sickle: skipping CUDA device 0: Stand-in 0 has compute capability 12.0, "
      "this build has code for sm_89 sm_90a sm_80, and SICKLE_CUDA_IMAGE asks for ";
  expect_devices({120, 90}, "SM_90A", refusal + "SM_90A\n9.0 sickle_image_sm_90a sm_90a overlaps\n");
  expect_devices({120}, "fast %s", refusal + "fast %s\n");
}

TEST(Discovery, AnUnexpectedImageIsNotLoaded) {
  const auto action = [] {
    driver().capabilities = {90};
    report_devices(MISORDERED_ADAPTER);
  };
  expect_process(action, HasSubstr("expected the kernel's image for sm_90a but got the one for sm_80"));
}

TEST(Discovery, ADriverWithoutCardsIsPassedOverInSilence) { expect_devices({}, "", ""); }

TEST(Discovery, NoDriverIsPassedOverInSilence) {
  const auto action = [] {
    // A machine's own driver, if it has one, must show no card either.
    setenv("CUDA_VISIBLE_DEVICES", "", 1);
    report_devices();
  };
  expect_process(action, IsEmpty());
}

TEST(Discovery, ABuildWithoutNvidiaCodeLeavesTheDriverAlone) {
  const auto action = [] {
    driver();
    report_devices(IMAGELESS_ADAPTER);
    std::print(stderr, "{} calls", driver().calls.size());
  };
  expect_process(action, testing::Eq("0 calls"));
}

TEST(Discovery, ListingDevicesMakesNoContext) {
  const auto action = [] {
    driver();
    open_library(MATCHING_ADAPTER);
    for (const sycl::device& device : gpus())
      std::print(stderr, "{:d} ", device.has(sycl::aspect::ext_intel_free_memory));
    for (int time = 0; time < 2; ++time) make_queue(gpus()[1]);
    std::fputs(testing::PrintToString(driver().retained_devices).c_str(), stderr);
  };
  expect_process(action, testing::Eq("1 1 { 1 }"));
}

TEST(Discovery, AFailingDriverCallLosesCardsAndNothingElse) {
  const auto expect_when_failing = [](size_t call, const testing::Matcher<const std::string&>& output) {
    const auto action = [&] {
      driver().failing_call = call;
      report_devices();
    };
    expect_process(action, output);
  };
  // cuInit, cuDeviceGetCount and cuDeviceGet for each card; then the first card's compute capability.
  for (size_t call = 0; call < 4; ++call) expect_when_failing(call, IsEmpty());
  expect_when_failing(4, testing::Eq(std::string("sickle: skipping CUDA device 0: cuDeviceGetAttribute: ") +
                                     injected_message + "\n9.0 sickle_image_sm_90a sm_90a overlaps\n"));
}

TEST(Discovery, AContextThatCannotBeMadeIsTriedAgain) {
  const auto action = [] {
    driver().capabilities = {90};
    open_library(MATCHING_ADAPTER);
    const sycl::device device = gpus()[0];
    driver().failing_call = driver().calls.size();
    std::fputs(error_of([&] { free_memory(device); }).c_str(), stderr);
    report_devices();
  };
  expect_process(action, AllOf(HasSubstr(std::string("cuDevicePrimaryCtxRetain: ") + injected_message),
                               testing::EndsWith("sm_90a overlaps\n")));
}

// The run-time does this waiting on a thread of its own, which lets go of the queues in its own time.
TEST(Exit, IsCleanAfterAnEventOrdersWorkAcrossContexts) {
  const auto action = [] {
    driver();
    open_library(MATCHING_ADAPTER);
    sycl::queue first = make_queue(gpus()[0]);
    int* const value = make_zero(first);
    int result = 0;
    append_digit(first, value, 5);
    make_queue(gpus()[1]).memcpy(&result, value, sizeof result, first.ext_oneapi_submit_barrier()).wait();
    std::print(stderr, "{}", result);
  };
  expect_process(action, testing::Eq("5"));
}

TEST(Exit, IsCleanAfterTheDriverHasShutDown) {
  // As a host's static object would, this waits, frees and destroys while the process exits.
  struct Leftovers {
    ~Leftovers() {
      event.wait();
      queue.wait();
      sycl::free(value, queue);
      std::fputs(is_complete(event) ? "done" : "pending", stderr);
    }

    sycl::queue queue = make_queue(gpus()[0]);
    int* value = make_zero(queue);
    sx::command_graph<sx::graph_state::executable> graph =
        record(queue, [&](sycl::queue& recorder) { append_digit(recorder, value, 1); });
    sycl::event event = queue.ext_oneapi_graph(graph);
  };
  const auto action = [] {
    driver();
    open_library(MATCHING_ADAPTER);
    static Leftovers leftovers;
    driver().has_shut_down = true;
  };
  expect_process(action, testing::Eq("done"));
}

}  // namespace
