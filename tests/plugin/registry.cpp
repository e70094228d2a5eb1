// Loading the plugin, and what it tells its host.
#include <dlfcn.h>
#include <ggml-sycl.h>
#include <gmock/gmock.h>

#include "support/byte_tensor.hpp"
#include "support/harness.hpp"
#include "support/process.hpp"

// Takes the place of ggml's own, so that a test can pose as a host of another release.
extern "C" __attribute__((visibility("default"))) const char* ggml_version() {
  const char* pretended = std::getenv("SICKLE_TEST_HOST_RELEASE");
  return pretended ? pretended : SICKLE_GGML_RELEASE;
}

extern "C" ggml_backend_reg_t ggml_backend_init();
extern "C" int ggml_backend_score();

#define EXPORTED(function) reinterpret_cast<decltype(&(function))>(plugin_function(#function))

namespace sickle::test {
namespace {

using testing::HasSubstr;
using testing::Not;

ggml_backend_dev_props properties() {
  ggml_backend_dev_props properties;
  ggml_backend_dev_get_props(device(), &properties);
  return properties;
}

TEST(Registry, HasTheNamesThatHostsKnow) {
  EXPECT_STREQ(ggml_backend_reg_name(registry()), "SYCL");
  EXPECT_STREQ(ggml_backend_dev_name(device()), "SYCL0");
  EXPECT_STREQ(ggml_backend_name(new_backend().get()), "SYCL0");
  EXPECT_STREQ(ggml_backend_buft_name(device_memory()), "SYCL0");
  EXPECT_STREQ(ggml_backend_buft_name(pinned_memory()), "SYCL_Host");
  EXPECT_EQ(ggml_backend_reg_get_proc_address(registry(), "ggml_backend_set_n_threads"), nullptr);
}

TEST(Registry, IsTheSameWhenLoadedAgain) {
  EXPECT_GT(EXPORTED(ggml_backend_score)(), 0);
  EXPECT_EQ(EXPORTED(ggml_backend_init)(), registry());
}

TEST(Registry, DescribesAnAsynchronousGpu) {
  const ggml_backend_dev_props described = properties();
  EXPECT_THAT(described.type, testing::AnyOf(GGML_BACKEND_DEVICE_TYPE_GPU, GGML_BACKEND_DEVICE_TYPE_IGPU));
  EXPECT_STRNE(described.description, "");
  EXPECT_GT(described.memory_free, 0);
  EXPECT_LE(described.memory_free, described.memory_total);
  EXPECT_TRUE(described.caps.async && described.caps.events && described.caps.host_buffer);
  EXPECT_TRUE(ggml_backend_dev_supports_buft(device(), device_memory()));
  EXPECT_FALSE(ggml_backend_dev_supports_buft(device(), pinned_memory()));
  EXPECT_FALSE(ggml_backend_dev_supports_buft(device(), ggml_backend_cpu_buffer_type()));
}

TEST(Registry, OffloadsLargeBatchesOnly) {
  Builder g(1);
  const auto offloads = [](const ggml_tensor* node) { return ggml_backend_dev_offload_op(device(), node); };
  ggml_tensor* weights = g.tensor(GGML_TYPE_Q4_0, {64, 64});
  EXPECT_FALSE(offloads(ggml_mul_mat(g, weights, g.tensor(GGML_TYPE_F32, {64, 31}))));
  EXPECT_TRUE(offloads(ggml_mul_mat(g, weights, g.tensor(GGML_TYPE_F32, {64, 32}))));
  EXPECT_FALSE(offloads(ggml_get_rows(g, weights, g.tensor(GGML_TYPE_I32, {512}))));
}

TEST(Registry, AnswersTheCallsOfTheSyclHeader) {
  const int count = EXPORTED(ggml_backend_sycl_get_device_count)();
  EXPECT_EQ(count, ggml_backend_reg_dev_count(registry()));
  EXPECT_EQ(EXPORTED(ggml_backend_sycl_buffer_type)(0), device_memory());
  EXPECT_EQ(EXPORTED(ggml_backend_sycl_host_buffer_type)(), pinned_memory());
  EXPECT_TRUE(EXPORTED(ggml_backend_is_sycl)(ggml_backend_ptr(EXPORTED(ggml_backend_sycl_init)(0)).get()));
  EXPECT_FALSE(EXPORTED(ggml_backend_is_sycl)(new_cpu_backend().get()));

  std::vector<int> ids(count + 1);
  EXPORTED(ggml_backend_sycl_get_gpu_list)(ids.data(), count + 1);
  EXPECT_EQ(ids[count - 1], count - 1);
  EXPECT_EQ(ids[count], -1);
  std::array<char, 4> start{};
  EXPORTED(ggml_backend_sycl_get_device_description)(0, start.data(), start.size());
  EXPECT_EQ(start.data(), std::string(properties().description, 3));

  const CapturedLog log;
  EXPECT_EQ(EXPORTED(ggml_backend_sycl_init)(count), nullptr);
  EXPECT_EQ(EXPORTED(ggml_backend_sycl_buffer_type)(-1), nullptr);
  EXPECT_THAT(log.text, HasSubstr("no device SYCL-1"));
}

TEST(Loading, DeclinesAnotherRelease) {
  in_new_process({{"SICKLE_TEST_HOST_RELEASE", "0.1.2"}}, [] {
    const CapturedLog log;
    EXPECT_EQ(EXPORTED(ggml_backend_score)(), 0);
    EXPECT_EQ(EXPORTED(ggml_backend_init)(), nullptr);
    EXPECT_THAT(log.text, AllOf(HasSubstr("the host has ggml 0.1.2"), HasSubstr("make plugin")));
  });
}

TEST(Loading, OffersTheCpuOnlyWhenItIsSelected) {
  in_new_process({{"ONEAPI_DEVICE_SELECTOR", nullptr}}, [] {
    for (size_t i = 0; i < ggml_backend_reg_dev_count(registry()); ++i)
      EXPECT_THAT(ggml_backend_dev_description(device(i)), Not(HasSubstr("CPU through SYCL")));
  });
}

TEST(Loading, GoesOnWithoutDevices) {
  in_new_process({{"ONEAPI_DEVICE_SELECTOR", "!*:*"}}, [] { EXPECT_EQ(ggml_backend_reg_dev_count(registry()), 0); });
}

TEST(Loading, NamesABadSelector) {
  in_new_process({{"ONEAPI_DEVICE_SELECTOR", "nonsense"}}, [] {
    const CapturedLog log;
    EXPECT_EQ(ggml_backend_reg_dev_count(registry()), 0);
    EXPECT_THAT(log.text, HasSubstr("nonsense"));
  });
}

ggml_tensor* long_chain(Builder& g) {
  ggml_tensor* x = g.tensor(GGML_TYPE_F32, {1 << 20});
  for (int i = 0; i < 200; ++i) x = ggml_scale_inplace(g, x, 0.5f);
  return x;
}

// A graph that is being replayed, and behind it an upload that has started threads.
void leave_work_in_flight() {
  static auto* const graph = new PlacedGraph(long_chain, 1);  // as a host that is interrupted leaves it
  graph->place(shared_backend());
  for (int run = 0; run < 3; ++run)
    EXPECT_EQ(ggml_backend_graph_compute_async(shared_backend(), graph->graph()), GGML_STATUS_SUCCESS);
  graph->fill_leaves(1);
}

TEST(Loading, OutlastsBeingClosedWithWorkInFlight) {
  in_new_process({}, [] {
    const ByteTensor tensor(device_memory(), Bytes{1, 2, 3});
    leave_work_in_flight();
    Dl_info plugin{};
    ASSERT_TRUE(dladdr(plugin_function("ggml_backend_init"), &plugin));
    void* library = dlopen(plugin.dli_fname, RTLD_NOW);
    EXPECT_EQ(dlclose(library) + dlclose(library), 0);  // the harness's handle too
    EXPECT_EQ(contents_of(tensor), (Bytes{1, 2, 3}));
  });
}

TEST(Exiting, IsCleanWithWorkInFlight) { in_new_process({}, leave_work_in_flight); }

TEST(Exiting, IsCleanWhenStaticObjectsHoldTheDevice) {
  in_new_process({}, [] {
    // Older than the plugin, so they are destroyed after all of its own.
    static ggml_backend_ptr backend;
    static PlacedGraph graph(long_chain, 1);
    backend = new_backend();
    graph.place(backend.get());
    for (int run = 0; run < 3; ++run)
      EXPECT_EQ(ggml_backend_graph_compute_async(backend.get(), graph.graph()), GGML_STATUS_SUCCESS);
  });
}

TEST(Settings, TakeAnyLetterCase) {
  in_new_process({{"GGML_SYCL_NO_PINNED", "YeS"}}, [] {
    EXPECT_EQ(pinned_memory(), nullptr);
    EXPECT_FALSE(properties().caps.host_buffer);
  });
}

TEST(Settings, NameBadValuesAndKeepTheirDefaults) {
  in_new_process({{"GGML_SYCL_NO_PINNED", "perhaps"}, {"SICKLE_VIRTUAL_DEVICES", "2%s"}}, [] {
    const CapturedLog log;
    EXPECT_NE(pinned_memory(), nullptr);
    EXPECT_THAT(log.text, AllOf(HasSubstr("GGML_SYCL_NO_PINNED=perhaps"), HasSubstr("SICKLE_VIRTUAL_DEVICES=2%s")));
  });
}

}  // namespace
}  // namespace sickle::test
