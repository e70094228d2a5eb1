#pragma once

#include <algorithm>
#include <vector>

#include "support/host.hpp"
#include "support/values.hpp"

namespace sickle::test {

using Bytes = std::vector<uint8_t>;

inline Bytes random_bytes(Random& random, size_t count) {
  Bytes bytes(count);
  std::ranges::generate(bytes, [&] { return static_cast<uint8_t>(random()); });
  return bytes;
}

inline Bytes contents_of(const ggml_tensor* tensor) {
  Bytes bytes(ggml_nbytes(tensor));
  ggml_backend_tensor_get(tensor, bytes.data(), 0, bytes.size());
  return bytes;
}

// A tensor of bytes with a buffer to itself.
struct ByteTensor {
  ByteTensor(ggml_backend_buffer_type_t type, int64_t size)
      : tensor(ggml_new_tensor_1d(context.get(), GGML_TYPE_I8, size)),
        buffer(ggml_backend_alloc_ctx_tensors_from_buft(context.get(), type)) {}

  ByteTensor(ggml_backend_buffer_type_t type, const Bytes& contents) : ByteTensor(type, std::ssize(contents)) {
    ggml_backend_tensor_set(tensor, contents.data(), 0, contents.size());
  }

  operator ggml_tensor*() const { return tensor; }

  ggml_context_ptr context = new_context(1);
  ggml_tensor* tensor;
  ggml_backend_buffer_ptr buffer;
};

inline ggml_backend_buffer_type_t device_memory(size_t index = 0) {
  return ggml_backend_dev_buffer_type(device(index));
}
inline ggml_backend_buffer_type_t pinned_memory(size_t index = 0) {
  return ggml_backend_dev_host_buffer_type(device(index));
}

// As llama.cpp asks for it.
inline ggml_backend_buffer_type_t split_memory(int main_device, std::vector<float> proportions) {
  proportions.resize(16);
  return registered<ggml_backend_split_buffer_type_t>("ggml_backend_split_buffer_type")(main_device,
                                                                                        proportions.data());
}

inline size_t free_memory(size_t index = 0) {
  size_t free = 0;
  size_t total = 0;
  ggml_backend_dev_memory(device(index), &free, &total);
  return free;
}

}  // namespace sickle::test
