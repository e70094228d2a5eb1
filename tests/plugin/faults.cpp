// Whichever call fails, the host gets a null or an error status and a line with the cause, and can go on afterwards.
#include <dlfcn.h>
#include <gmock/gmock.h>

#include <optional>
#include <set>

#include "cuda_adapter/stand_in_driver.hpp"
#include "support/byte_tensor.hpp"
#include "support/fault.hpp"
#include "support/harness.hpp"
#include "support/process.hpp"

namespace sickle::test {
namespace {

using testing::Contains;
using testing::HasSubstr;
using testing::Not;

// Transfers have no status, so a host learns of their failure from its next graph.
bool all_is_well(const ggml_backend_ptr& backend) {
  static const Builder empty(1);
  return ggml_backend_graph_compute(backend.get(), empty.graph()) == GGML_STATUS_SUCCESS;
}

int count_of(std::string_view part, std::string_view text) {
  int count = 0;
  for (size_t at = text.find(part); at != std::string_view::npos; at = text.find(part, at + 1)) ++count;
  return count;
}

// Two products in a row, the second with its rows on two devices.
class Model {
 public:
  static constexpr int64_t width = 256, tokens = 2;

  Model() {
    ggml_build_forward_expand(graph_, output_);
    allocate(split_context_, split_memory(0, {1, 1}), GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
    allocate(weight_context_, device_memory(), GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
    allocate(context_, device_memory(), GGML_BACKEND_BUFFER_USAGE_COMPUTE);
  }

  [[nodiscard]] bool is_allocated() const { return std::count(buffers_.begin(), buffers_.end(), nullptr) == 0; }

  // The first matrix is too large for a small write.
  void upload() const {
    for (const auto& buffer : buffers_) ggml_backend_buffer_clear(buffer.get(), 0);
    static const Values first(ggml_nelements(first_), 0x1p-8), second(ggml_nelements(second_), 0x1p-8);
    set_values(first_, first);
    set_values(second_, second);
  }

  // Nothing if the host is told of a failure.
  [[nodiscard]] std::optional<Values> decode(double input) const {
    const ggml_backend_event_ptr event(ggml_backend_event_new(device()));
    set_values(input_, Values(width * tokens, input));
    if (ggml_backend_graph_compute_async(backend.get(), graph_) != GGML_STATUS_SUCCESS) return std::nullopt;
    ggml_backend_event_record(event.get(), backend.get());
    ggml_backend_event_synchronize(event.get());
    Values output = values_of(output_);
    return all_is_well(backend) ? std::optional(std::move(output)) : std::nullopt;
  }

  static Values expected(double input) { return Values(width * tokens, -6 * input); }

  const ggml_backend_ptr backend = new_backend();

 private:
  void allocate(const ggml_context_ptr& context, ggml_backend_buffer_type_t type, ggml_backend_buffer_usage usage) {
    if (auto* buffer = buffers_.emplace_back(ggml_backend_alloc_ctx_tensors_from_buft(context.get(), type)).get())
      ggml_backend_buffer_set_usage(buffer, usage);
  }

  ggml_tensor* build() {
    ggml_context* context = context_.get();
    ggml_tensor* hidden = ggml_scale(context, ggml_mul_mat(context, first_, input_), 3);
    return ggml_scale(context, ggml_mul_mat(context, second_, hidden), -1);
  }

  ggml_context_ptr split_context_ = new_context(), weight_context_ = new_context(), context_ = new_context();
  ggml_tensor* first_ = ggml_new_tensor_2d(weight_context_.get(), GGML_TYPE_F32, width, 2 * width);
  ggml_tensor* second_ = ggml_new_tensor_2d(split_context_.get(), GGML_TYPE_F32, 2 * width, width);
  ggml_tensor* input_ = ggml_new_tensor_2d(context_.get(), GGML_TYPE_F32, width, tokens);
  ggml_tensor* output_ = build();
  ggml_cgraph* graph_ = ggml_new_graph(context_.get());
  std::vector<ggml_backend_buffer_ptr> buffers_;
};

// Loads a model, runs it until it is replayed, and frees it. Stops at the fault. Gives the number of failures seen.
int serve(std::optional<Model>& model) {
  if (!model.emplace().is_allocated()) {
    model.reset();
    return 1;
  }
  model->upload();
  int failures = 0;
  for (const double input : {1, 2, 4, 16}) {
    const std::optional<Values> output = model->decode(input);
    failures += output ? 0 : 1;
    if (output) EXPECT_TRUE(*output == Model::expected(input)) << output->front() << " for " << input;
  }
  if (Fault::victim().empty()) model.reset();
  return failures;
}

void expect_recovery(std::optional<Model>& model) {
  if (!model) model.emplace();
  ASSERT_TRUE(model->is_allocated());
  all_is_well(model->backend);  // the last failure may not have been answered for
  model->upload();
  EXPECT_TRUE(model->decode(8) == Model::expected(8));
}

// Gives the functions that it made fail.
std::set<std::string_view> fail_each_call_in_turn(bool lasts) {
  std::set<std::string_view> victims;
  for (int after = 0; !testing::Test::HasFailure(); ++after) {
    const CapturedLog log;
    std::optional<Model> model;
    int failures = 0;
    {
      const Fault fault({.after = after, .lasts = lasts});
      failures = serve(model);
    }
    if (Fault::victim().empty()) break;
    victims.insert(Fault::victim());
    SCOPED_TRACE(testing::Message() << "call " << after << ", " << Fault::victim() << ", logged:\n" << log.text);
    const std::string_view cause = Fault::victim().ends_with("Alloc") ? "out of device memory" : Fault::cause;
    if (failures > 0 && !lasts) EXPECT_EQ(count_of(cause, log.text), 1);
    if (failures > 0) EXPECT_THAT(log.text, HasSubstr("sickle: SYCL"));
    expect_recovery(model);
  }
  return victims;
}

TEST(Faults, InEachCallOfTheRunTimeAreReportedAndOvercome) {
  in_new_process({{"SICKLE_VIRTUAL_DEVICES", "8"}}, [] {
    std::optional<Model> warm_up;
    ASSERT_EQ(serve(warm_up), 0);
    const std::array before{free_memory(0), free_memory(1)};
    for (const bool lasts : {false, true})
      EXPECT_THAT(fail_each_call_in_turn(lasts),
                  testing::IsSupersetOf<std::string_view>({"urUSMDeviceAlloc", "urUSMFree", "urEnqueueUSMMemcpy",
                                                           "urEnqueueUSMFill", "urQueueFinish", "urEnqueueKernelLaunch",
                                                           "urCommandBufferFinalizeExp", "urEnqueueCommandBufferExp"}));
    EXPECT_EQ((std::array{free_memory(0), free_memory(1)}), before);
  });
}

TEST(Faults, WhileADeviceIsOpenedAreOvercome) {
  in_new_process({}, [] {
    for (const std::string_view function : {"urContextCreate", "urQueueCreate"}) {
      const CapturedLog log;
      const Fault fault({.function = function});
      EXPECT_EQ(ggml_backend_buft_alloc_buffer(device_memory(), 100), nullptr);
      EXPECT_EQ(count_of(Fault::cause, log.text), 1) << log.text;
    }
    // Without any pinned memory, transfers are only slower.
    const Fault fault({.lasts = true, .function = "urUSMHostAlloc"});
    Random random(1);
    for (auto* memory : {device_memory(), pinned_memory()})
      for (const size_t size : {100, 1 << 20}) {
        const Bytes expected = random_bytes(random, size);
        EXPECT_TRUE(contents_of(ByteTensor(memory, expected)) == expected);
      }
    EXPECT_TRUE(all_is_well(new_backend()));
  });
}

TEST(Faults, InATransferFailTheNextGraphOfEveryBackendThatMayRelyOnIt) {
  in_new_process({}, [] {
    const ggml_backend_ptr older = new_backend();
    const CapturedLog log;
    const Fault fault({.function = "urEnqueueUSMMemcpy"});
    contents_of(ByteTensor(device_memory(), 100));
    EXPECT_THAT(log.text, testing::StartsWith("sickle: SYCL0: "));

    EXPECT_FALSE(all_is_well(new_backend()));
    EXPECT_FALSE(all_is_well(older));
    EXPECT_TRUE(all_is_well(older));
    EXPECT_TRUE(all_is_well(new_backend()));
  });
}

// The plugin over the CUDA adapter and the stand-in for its driver, which runs work only when something waits for it.
void on_two_cards(const char* peer_copies, const std::function<void(stand_in::Control&)>& body) {
  const std::initializer_list<std::pair<const char*, const char*>> environment = {
      {"ONEAPI_DEVICE_SELECTOR", "cuda:*"}, {"SICKLE_PEER_COPIES", peer_copies}, {"SICKLE_VIRTUAL_DEVICES", nullptr}};
  in_new_process(environment, [&] {
    void* driver = dlopen(STAND_IN_DRIVER, RTLD_NOW);
    ASSERT_TRUE(driver && dlopen(MATCHING_ADAPTER, RTLD_NOW)) << dlerror();
    stand_in::Control& control = *reinterpret_cast<decltype(&stand_in_control)>(dlsym(driver, "stand_in_control"))();
    ASSERT_EQ(ggml_backend_reg_dev_count(registry()), 2);
    body(control);
    EXPECT_THAT(control.misuses, testing::IsEmpty());
  });
}

// Each tensor is overwritten at the first moment that the order of the calls allows.
struct Relay {
  static constexpr int64_t size = 300 << 10;

  void send(uint8_t value) const {
    ggml_backend_buffer_clear(second.buffer.get(), 0);
    ggml_backend_tensor_set(first, Bytes(size, value).data(), 0, size);
    ggml_backend_tensor_copy_async(sender.get(), receiver.get(), first, second);
    ggml_backend_buffer_clear(first.buffer.get(), 0);
  }

  // Nothing if the host is told of a failure.
  [[nodiscard]] std::optional<Bytes> receive(bool sender_first) const {
    if (sender_first) ggml_backend_synchronize(sender.get());
    Bytes bytes = contents_of(second);
    const bool was_sent = all_is_well(sender);
    return all_is_well(receiver) && was_sent ? std::optional(std::move(bytes)) : std::nullopt;
  }

  ggml_backend_ptr sender = new_backend(0), receiver = new_backend(1);
  ByteTensor first{device_memory(0), size}, second{device_memory(1), size};
};

void expect_copies_in_order(stand_in::Control& driver, bool are_direct) {
  const Relay relay;
  for (const bool sender_first : {false, true}) {
    relay.send(1 + sender_first);
    const auto waits = testing::AnyOf("cuStreamSynchronize", "cuEventSynchronize");
    EXPECT_EQ(testing::Value(driver.calls, Not(Contains(waits))), are_direct);
    EXPECT_EQ(testing::Value(driver.calls, Contains("cuCtxEnablePeerAccess")), are_direct && !sender_first);
    EXPECT_TRUE(relay.receive(sender_first) == Bytes(Relay::size, 1 + sender_first));
    driver.calls.clear();
  }

  // Between idle queues.
  ggml_backend_tensor_copy(relay.first, relay.second);
  EXPECT_TRUE(relay.receive(false) == Bytes(Relay::size, 0));
}

TEST(TwoCards, CopyToEachOtherWhileTheHostGoesOn) {
  on_two_cards(nullptr, [](stand_in::Control& driver) { expect_copies_in_order(driver, true); });
}

TEST(TwoCards, CopyThroughTheHostIfTheyAreNoPeers) {
  on_two_cards("Off", [](stand_in::Control& driver) { expect_copies_in_order(driver, false); });
}

TEST(TwoCards, TheSecondAloneLeavesTheFirstAlone) {
  on_two_cards(nullptr, [](stand_in::Control& driver) {
    const ByteTensor pinned(pinned_memory(1), Bytes(1 << 20, 7));
    const ByteTensor tensor(device_memory(1), 1 << 20);
    ggml_backend_tensor_copy(pinned, tensor);
    EXPECT_TRUE(contents_of(tensor) == Bytes(1 << 20, 7));
    EXPECT_THAT(driver.retained_devices, testing::ElementsAre(1));
  });
}

TEST(TwoCards, ReportAndOvercomeAFaultInEachCallOfTheDriver) {
  on_two_cards(nullptr, [](stand_in::Control& driver) {
    const Relay relay;
    relay.send(1);
    for (size_t call = 0; !testing::Test::HasFailure(); ++call) {
      ASSERT_TRUE(relay.receive(true) == Bytes(Relay::size, 1));
      const CapturedLog log;
      driver.calls.clear();
      driver.failing_call = call;
      relay.send(2);
      const std::optional<Bytes> received = relay.receive(true);
      driver.failing_call.reset();
      if (call >= driver.calls.size()) break;
      SCOPED_TRACE(testing::Message() << "call " << call << ", " << driver.calls[call] << ", logged:\n" << log.text);
      EXPECT_TRUE(received ? received == Bytes(Relay::size, 2) : count_of("CUDA_ERROR_ECC", log.text) == 1);
      for (const auto* backend : {&relay.sender, &relay.receiver}) all_is_well(*backend);
      relay.send(1);
    }
  });
}

}  // namespace
}  // namespace sickle::test
