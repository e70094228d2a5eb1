// Copies and fills on a stream, for queues and command buffers alike. The stream's device must be current.
#pragma once

#include <cuda.h>

#include <cstddef>
#include <cstdint>
#include <span>

namespace sickle::cuda_adapter {

// Either side may be host memory, pinned or not, or the memory of any device.
void copy(CUstream stream, void* to, const void* from, size_t bytes);

void fill(CUstream stream, void* to, std::span<const uint8_t> pattern, size_t bytes);

}  // namespace sickle::cuda_adapter
