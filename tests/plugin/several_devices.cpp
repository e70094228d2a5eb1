// Two virtual devices, which share nothing but the hardware.
#include "support/byte_tensor.hpp"
#include "support/harness.hpp"
#include "support/process.hpp"

namespace sickle::test {
namespace {

void with_two_devices(const std::function<void()>& body) { in_new_process({{"SICKLE_VIRTUAL_DEVICES", "2"}}, body); }

TEST(SeveralDevices, HaveTheirOwnMemory) {
  with_two_devices([] {
    EXPECT_STREQ(ggml_backend_dev_name(device(1)), "SYCL1");
    EXPECT_FALSE(ggml_backend_dev_supports_buft(device(0), device_memory(1)));
    EXPECT_EQ(ggml_backend_buft_get_device(pinned_memory(1)), device(1));
    const size_t untouched = free_memory(0);
    const size_t before = free_memory(1);
    const ByteTensor tensor(device_memory(1), 64 << 20);
    EXPECT_EQ(free_memory(0), untouched);
    EXPECT_LE(free_memory(1), before - (64 << 20));
  });
}

TEST(SeveralDevices, CopyToEachOtherAndFromEachOthersPinnedMemory) {
  with_two_devices([] {
    Random random(1);
    for (const int64_t size : {100, 1 << 20}) {
      const Bytes expected = random_bytes(random, size);
      const ByteTensor pinned(pinned_memory(1), expected);
      const ByteTensor first(device_memory(0), size);
      const ByteTensor second(device_memory(1), size);
      ggml_backend_tensor_copy(pinned, first);
      ggml_backend_tensor_copy_async(new_backend(0).get(), new_backend(1).get(), first, second);
      EXPECT_TRUE(contents_of(second) == expected);
    }
  });
}

TEST(SeveralDevices, WaitForEachOthersEvents) {
  with_two_devices([] {
    constexpr int64_t size = 16 << 20;
    const ggml_backend_ptr producer = new_backend(0);
    const ggml_backend_ptr consumer = new_backend(1);
    const ggml_backend_event_ptr event(ggml_backend_event_new(device(0)));
    const ByteTensor from(device_memory(0), size);
    const ByteTensor between(pinned_memory(0), Bytes(size));
    const ByteTensor to(device_memory(1), 100);
    ggml_backend_buffer_clear(from.buffer.get(), 9);
    ggml_backend_tensor_get_async(producer.get(), from, between.tensor->data, 0, size);
    ggml_backend_event_record(event.get(), producer.get());
    ggml_backend_event_wait(consumer.get(), event.get());
    ggml_backend_tensor_set_async(consumer.get(), to, static_cast<char*>(between.tensor->data) + size - 100, 0, 100);
    EXPECT_EQ(contents_of(to), Bytes(100, 9));
  });
}

}  // namespace
}  // namespace sickle::test
