// Moving bytes. Small writes are staged and delivered later, which nothing may be able to tell.
#include <gtest/gtest.h>

#include <cstring>

#include "support/byte_tensor.hpp"

namespace sickle::test {
namespace {

class Transfers : public testing::Test {
 protected:
  Random random{1};
  ggml_backend_ptr backend = new_backend();
};

TEST_F(Transfers, WriteJustTheirOwnBytesAtEveryAlignment) {
  const ByteTensor tensor(device_memory(), 96);
  for (size_t offset = 0; offset < 18; ++offset) {
    for (const size_t size : {1, 2, 15, 16, 17, 31, 32, 33, 64}) {
      Bytes expected(96, 7);
      ggml_backend_buffer_clear(tensor.buffer.get(), 7);
      std::ranges::copy(random_bytes(random, size), &expected[offset]);
      ggml_backend_tensor_set(tensor, &expected[offset], offset, size);
      ASSERT_EQ(contents_of(tensor), expected) << size << " bytes from " << offset;
    }
  }
}

TEST_F(Transfers, KeepTheirOrderInAnyMixture) {
  for (const int64_t size : {200, 20'000, 1'000'000}) {
    Bytes expected = random_bytes(random, size);
    const ByteTensor tensor(device_memory(), expected);
    const ByteTensor twin(device_memory(), size);
    int64_t end = 0;
    for (int step = 0; step < 1500; ++step) {
      const int64_t offset = random.chance(0.3) ? end % size : random.between(0, size - 1);
      const int64_t count = random.between(1, std::min(size - offset, random.pick<int64_t>({40, 40, 4000, size})));
      end = offset + count;
      if (random.chance(0.9)) {
        const Bytes bytes = random_bytes(random, count);  // gone before anything is read
        ggml_backend_tensor_set(tensor, bytes.data(), offset, count);
        std::ranges::copy(bytes, &expected[offset]);
      } else if (random.chance(0.3)) {
        ggml_backend_tensor_memset(tensor, static_cast<uint8_t>(step), offset, count);
        std::memset(&expected[offset], step, count);
      } else if (random.chance(0.3)) {
        ggml_backend_synchronize(backend.get());
      } else {
        ggml_backend_tensor_copy(tensor, twin);
        ASSERT_TRUE(contents_of(twin) == expected) << "step " << step << " on " << size << " bytes";
      }
    }
    EXPECT_TRUE(contents_of(tensor) == expected);
  }
}

TEST_F(Transfers, OutgrowTheStagingMemory) {
  constexpr size_t piece = 100'003;
  const Bytes expected = random_bytes(random, 150 * piece);
  const ByteTensor tensor(device_memory(), std::ssize(expected));
  for (size_t offset = expected.size(); offset > 0; offset -= piece)
    ggml_backend_tensor_set_async(backend.get(), tensor, &expected[offset - piece], offset - piece, piece);
  EXPECT_TRUE(contents_of(tensor) == expected);
}

TEST_F(Transfers, OutgrowTheBounceBuffer) {
  constexpr size_t size = 45'000'001;
  Bytes expected(size);
  for (size_t i = 0; i < size; i += 251) expected[i] = static_cast<uint8_t>(random());
  const ByteTensor tensor(device_memory(), expected);
  for (const size_t offset : {1, 20'000'000, 3}) {
    const Bytes part(expected.end() - 9'000'000, expected.end());  // gone before anything is read
    ggml_backend_tensor_set_async(backend.get(), tensor, part.data(), offset, part.size());
    std::ranges::copy(part, &expected[offset]);
  }
  EXPECT_TRUE(contents_of(tensor) == expected);
}

TEST_F(Transfers, ToAFreedBufferNeverReachItsSuccessor) {
  for (int round = 0; round < 20; ++round) {
    ByteTensor(device_memory(), Bytes(4096, 1)).buffer.reset();
    const ByteTensor successor(device_memory(), 4096);
    ggml_backend_buffer_clear(successor.buffer.get(), 2);
    ASSERT_EQ(contents_of(successor), Bytes(4096, 2));
  }
}

TEST_F(Transfers, MoveRowsWithGaps) {
  constexpr size_t rows = 50;
  const Bytes source = random_bytes(random, rows * 9);
  const ByteTensor tensor(device_memory(), Bytes(3 + rows * 11));
  Bytes expected(rows * 8);
  for (size_t row = 0; row < rows; ++row) std::copy_n(&source[row * 9], 7, &expected[row * 8]);

  Bytes actual(rows * 8);
  ggml_backend_tensor_set_2d_async(backend.get(), tensor, source.data(), 3, 7, rows, 11, 9);
  ggml_backend_tensor_get_2d(tensor, actual.data(), 3, 7, rows, 11, 8);
  EXPECT_EQ(actual, expected);
  EXPECT_EQ(contents_of(tensor)[3 + 11], source[9]);
}

TEST_F(Transfers, OfOneBackendAreOrderedThroughHostMemory) {
  const Bytes expected = random_bytes(random, 1000);
  const ByteTensor from(device_memory(), expected);
  const ByteTensor between(pinned_memory(), Bytes(1000));
  const ByteTensor to(device_memory(), 1000);
  const ByteTensor busy(device_memory(), 64 << 20);
  ggml_backend_buffer_clear(busy.buffer.get(), 0);
  ggml_backend_tensor_get_async(backend.get(), from, between.tensor->data, 0, 1000);
  ggml_backend_tensor_set_async(backend.get(), to, between.tensor->data, 0, 1000);
  EXPECT_EQ(contents_of(to), expected);
}

TEST_F(Transfers, AreOverWhenTheirEventIs) {
  const ggml_backend_event_ptr event(ggml_backend_event_new(device()));
  ggml_backend_event_synchronize(event.get());  // hosts wait before they first record
  ggml_backend_event_wait(backend.get(), event.get());

  const ByteTensor tensor(device_memory(), 8 << 20);
  const ByteTensor pinned(pinned_memory(), 8 << 20);
  ASSERT_TRUE(ggml_backend_buffer_is_host(pinned.buffer.get()));
  for (uint8_t value = 1; value < 4; ++value) {
    ggml_backend_buffer_clear(tensor.buffer.get(), value);
    ggml_backend_tensor_get_async(backend.get(), tensor, pinned.tensor->data, 0, 8 << 20);
    ggml_backend_event_record(event.get(), backend.get());
    ggml_backend_event_synchronize(event.get());
    EXPECT_TRUE(contents_of(pinned) == Bytes(8 << 20, value));
  }
}

TEST_F(Transfers, CopyBetweenAllKindsOfMemory) {
  const ggml_backend_ptr other = new_backend();
  const ggml_backend_ptr cpu = new_cpu_backend();
  const std::pair<ggml_backend_t, ggml_backend_buffer_type_t> places[] = {{backend.get(), device_memory()},
                                                                          {other.get(), device_memory()},
                                                                          {cpu.get(), pinned_memory()},
                                                                          {cpu.get(), ggml_backend_cpu_buffer_type()}};
  for (const auto& [source, source_memory] : places) {
    for (const auto& [destination, destination_memory] : places) {
      const Bytes expected = random_bytes(random, 777);
      const ByteTensor from(source_memory, expected);
      const ByteTensor to(destination_memory, 777);
      ggml_backend_tensor_copy_async(source, destination, from, to);
      ggml_backend_synchronize(destination);
      EXPECT_EQ(contents_of(to), expected);
    }
  }
}

}  // namespace
}  // namespace sickle::test
