// Buffers that divide each matrix's rows between devices: llama.cpp's -sm row.
#pragma once

#include <memory>
#include <span>

#include "ggml/host_device.hpp"

namespace sickle::plugin {

struct RowShare {
  HostDevice* device;
  int64_t first_row, rows;
  std::shared_ptr<std::byte> memory;
};

// What the places in a list of proportions stand for.
enum class ShareOrder : uint8_t {
  device_numbers,
  // llama.cpp counts its own list of devices, and shows that list only by asking for each one's type in turn.
  requests,
};

// For the weights of products that run on `main`. Null or zero proportions divide by the devices' memory.
// Gives null, and logs why, if a proportion is negative or not a number.
ggml_backend_buffer_type* split_memory(HostDevice& main, const float* proportions, ShareOrder order);

// Most hosts never ask for it, and then no graph needs searching for split tensors.
bool has_given_split_memory();

bool is_split(const ggml_backend_buffer_type* type);
bool is_split(const ggml_tensor* tensor);  // which may be null

// Of a split tensor that has its memory. None is empty.
std::span<const RowShare> shares_of(const ggml_tensor& tensor);

}  // namespace sickle::plugin
