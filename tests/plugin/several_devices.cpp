// Virtual devices, which share nothing but the hardware.
#include <gmock/gmock.h>

#include <cmath>
#include <deque>

#include "support/byte_tensor.hpp"
#include "support/harness.hpp"
#include "support/process.hpp"

namespace sickle::test {
namespace {

constexpr size_t mebibyte = 1 << 20;

void with_devices(const std::function<void()>& body) { in_new_process({{"SICKLE_VIRTUAL_DEVICES", "4"}}, body); }

TEST(SeveralDevices, HaveTheirOwnMemory) {
  with_devices([] {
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
  with_devices([] {
    Random random(1);
    for (const int64_t size : {100, 17 << 20}) {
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
  with_devices([] {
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

// Weights in a buffer of their own.
struct Matrix {
  Matrix(ggml_backend_buffer_type_t memory, ggml_type type, int64_t width, int64_t rows)
      : tensor(ggml_new_tensor_2d(context.get(), type, width, rows)),
        buffer(ggml_backend_alloc_ctx_tensors_from_buft(context.get(), memory)) {}

  ggml_context_ptr context = new_context(1);
  ggml_tensor* tensor;
  ggml_backend_buffer_ptr buffer;
};

// How many of a matrix's 1,000 rows each device takes.
std::vector<size_t> rows_taken(ggml_backend_buffer_type_t memory) {
  constexpr size_t row_bytes = 4096;
  std::vector<size_t> rows(4);
  for (size_t i = 0; i < rows.size(); ++i) rows[i] = free_memory(i);
  const Matrix matrix(memory, GGML_TYPE_I8, row_bytes, 1000);
  for (size_t i = 0; i < rows.size(); ++i) rows[i] = (rows[i] - free_memory(i)) / row_bytes;
  return rows;
}

TEST(RowSplit, FollowsTheProportionsInWholeTiles) {
  with_devices([] {
    using testing::ElementsAre;
    EXPECT_THAT(rows_taken(split_memory(0, {1, 0, 3})), ElementsAre(256, 0, 744, 0));
    EXPECT_THAT(rows_taken(split_memory(3, {1, 1000})), ElementsAre(0, 1000, 0, 0));
    // As llama.cpp asks under --device SYCL3,SYCL1.
    split_memory(3, {1, 7});
    EXPECT_THAT(rows_taken(split_memory(1, {1, 7})), ElementsAre(0, 872, 0, 128));
    split_memory(1, {});
    EXPECT_THAT(rows_taken(split_memory(2, {})), ElementsAre(0, 512, 488, 0));

    const CapturedLog log;
    EXPECT_EQ(split_memory(0, {1, -2}), nullptr);
    EXPECT_EQ(split_memory(0, {NAN}), nullptr);
    EXPECT_EQ(split_memory(4, {}), nullptr);
    EXPECT_EQ(ggml_backend_buft_alloc_buffer(split_memory(0, {1, 1}), SIZE_MAX), nullptr);
    EXPECT_THAT(log.text, AllOf(testing::HasSubstr("proportion of -2"), testing::HasSubstr("no device SYCL4")));
  });
}

TEST(RowSplit, KeepsItsBytesInAnyPieces) {
  with_devices([] {
    Random random(1);
    const Matrix matrix(split_memory(1, {1, 1, 1}), GGML_TYPE_Q4_0, 64, 500);
    Bytes expected(ggml_nbytes(matrix.tensor), 3);
    ggml_backend_buffer_clear(matrix.buffer.get(), 3);
    for (int step = 0; step < 40; ++step) {
      const int64_t offset = random.between(0, std::ssize(expected) - 1);
      Bytes piece = random_bytes(random, random.between(1, std::ssize(expected) - offset));
      if (step % 4 == 0) {
        std::ranges::fill(piece, step);
        ggml_backend_tensor_memset(matrix.tensor, step, offset, piece.size());
      } else {
        ggml_backend_tensor_set_async(shared_backend(), matrix.tensor, piece.data(), offset, piece.size());
      }
      std::ranges::copy(piece, &expected[offset]);
      ASSERT_TRUE(contents_of(matrix.tensor) == expected) << "step " << step;
    }
  });
}

TEST(RowSplit, OffersOnlyProductsOfWholeMatricesOnItsMainDevice) {
  with_devices([] {
    const Matrix matrix(split_memory(1, {1, 1}), GGML_TYPE_F32, 64, 256);
    Builder g(1);
    ggml_tensor* x = g.tensor(GGML_TYPE_F32, {64, 3});
    EXPECT_TRUE(ggml_backend_dev_supports_op(device(1), ggml_mul_mat(g, matrix.tensor, x)));
    EXPECT_FALSE(ggml_backend_dev_supports_op(device(0), ggml_mul_mat(g, matrix.tensor, x)));
    for (ggml_tensor* node : {ggml_mul_mat(g, x, matrix.tensor), ggml_neg(g, matrix.tensor),
                              ggml_mul_mat(g, ggml_view_2d(g, matrix.tensor, 64, 9, 256, 0), x)})
      EXPECT_FALSE(ggml_backend_dev_supports_op(device(1), node));

    const CapturedLog log;
    g.compute(ggml_neg_inplace(g, matrix.tensor));
    EXPECT_EQ(ggml_backend_graph_compute(new_backend(1).get(), g.graph()), GGML_STATUS_FAILED);
    EXPECT_THAT(log.text, testing::HasSubstr("NEG cannot use a tensor that is split"));
  });
}

// A gated layer whose weights are in `memory`. Its norm is read on both sides of a cut.
Values layer_with(ggml_backend_buffer_type_t memory, int64_t hidden, const Shape& tokens, bool is_strided) {
  constexpr int64_t width = 256;
  std::deque<Matrix> matrices;
  Random random(1);
  const auto weights = [&](int64_t depth, int64_t rows) {
    ggml_tensor* matrix = matrices.emplace_back(memory, GGML_TYPE_Q8_0, depth, rows).tensor;
    set_values(matrix, uniform(-0.1, 0.1)(shape_of(matrix), random));
    return matrix;
  };
  const auto build = [&](Builder& g) {
    const Shape shape{width, tokens[0], tokens[1]};
    ggml_tensor* x = g.strided(GGML_TYPE_F32, shape);
    ggml_tensor* normed = ggml_mul(g, ggml_rms_norm(g, x, 1e-5f), g.tensor(GGML_TYPE_F32, {width}));
    ggml_tensor* gate = ggml_mul_mat(g, weights(width, hidden), is_strided ? x : normed);
    ggml_tensor* gated = ggml_swiglu_split(g, gate, ggml_mul_mat(g, weights(width, hidden), normed));
    return ggml_add(g, ggml_mul_mat(g, weights(hidden, width), gated), normed);
  };
  return result_of(build, {.placement = Placement::allocator, .runs = 3});
}

TEST(RowSplit, GivesWhatOneDeviceGives) {
  with_devices([] {
    for (const auto& [tokens, is_strided] : {std::pair{Shape{1}, false}, {Shape{5, 2}, true}}) {
      const Values expected = layer_with(device_memory(), 416, tokens, is_strided);
      for (const std::vector<float>& proportions : {std::vector<float>{1, 2}, {1}})
        EXPECT_LT(nmse(layer_with(split_memory(0, proportions), 416, tokens, is_strided), expected), 2e-4);
    }

    // More than the exchange memory holds at once.
    const auto logits_with = [](ggml_backend_buffer_type_t memory) {
      const Matrix head(memory, GGML_TYPE_Q8_0, 32, 30'000);
      Random random(1);
      set_values(head.tensor, uniform()(shape_of(head.tensor), random));
      return result_of([&](Builder& g) {
        return ggml_sum_rows(g, ggml_mul_mat(g, head.tensor, g.tensor(GGML_TYPE_F32, {32, 290})));
      });
    };
    EXPECT_LT(nmse(logits_with(split_memory(0, {0, 1})), logits_with(device_memory())), 1e-7);
  });
}

// A float tensor on each of some devices, and their communicator.
struct Terms {
  Terms(size_t count, int64_t size) {
    std::vector<ggml_backend_t> handles;
    for (size_t i = 0; i < count; ++i) {
      handles.push_back(backends.emplace_back(new_backend(i)).get());
      tensors.push_back(matrices.emplace_back(device_memory(i), GGML_TYPE_F32, size, 1).tensor);
      tensors.back()->flags |= GGML_TENSOR_FLAG_COMPUTE;
    }
    communicator.reset(registered<ggml_backend_comm_init_t>("ggml_backend_comm_init")(handles.data(), count));
  }

  bool sum() {
    return registered<ggml_backend_comm_allreduce_tensor_t>("ggml_backend_comm_allreduce_tensor")(communicator.get(),
                                                                                                  tensors.data());
  }

  std::vector<ggml_backend_ptr> backends;
  std::deque<Matrix> matrices;
  std::vector<ggml_tensor*> tensors;
  std::unique_ptr<void, ggml_backend_comm_free_t> communicator{
      nullptr, registered<ggml_backend_comm_free_t>("ggml_backend_comm_free")};
};

TEST(AllReduce, GivesEveryDeviceTheSumOfTheComputedTerms) {
  with_devices([] {
    Random random(1);
    for (const auto& [count, size] : {std::pair<size_t, int64_t>{1, 5}, {2, 1001}, {3, 4 * mebibyte + 3}}) {
      Terms terms(count, size);
      Values expected(size);
      for (ggml_tensor* term : terms.tensors) {
        Values values(size);
        for (int64_t i = 0; i < size; i += 1 + i / 99) expected[i] += values[i] = random.between(-999, 999);
        set_values(term, values);
      }
      ASSERT_TRUE(terms.sum());
      for (const ggml_tensor* term : terms.tensors) EXPECT_TRUE(values_of(term) == expected) << count << " terms";

      terms.tensors[0]->flags = 0;
      ggml_backend_buffer_clear(terms.tensors[0]->buffer, 0xff);
      for (double& value : expected) value *= static_cast<double>(count - 1);
      ASSERT_TRUE(terms.sum());
      for (const ggml_tensor* term : terms.tensors) EXPECT_TRUE(values_of(term) == expected) << count << " terms";
    }

    Terms terms(2, 8);
    terms.tensors[1]->type = GGML_TYPE_I32;
    EXPECT_FALSE(terms.sum());
    const ggml_backend_ptr cpu = new_cpu_backend();
    for (auto pair : {std::array{shared_backend(), cpu.get()}, std::array{shared_backend(), terms.backends[0].get()}})
      EXPECT_EQ(registered<ggml_backend_comm_init_t>("ggml_backend_comm_init")(pair.data(), 2), nullptr);
  });
}

}  // namespace
}  // namespace sickle::test
