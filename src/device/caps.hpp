#pragma once

#include <cstddef>
#include <cstdint>

#define SICKLE_API __attribute__((visibility("default")))

namespace sickle {

enum class MatrixUnits : uint8_t {
  none,
  warp,        // NVIDIA's mma, from sm_80
  warp_group,  // Hopper's wgmma
};

// All that planning may know of a device, so that plans can be tested for devices we do not own.
struct DeviceCaps {
  bool is_cpu = false;
  int compute_units = 1;
  int sub_group_size = 16;
  int max_group_size = 256;
  size_t local_memory = 32 << 10;  // the most that one work-group can have
  MatrixUnits matrix_units = MatrixUnits::none;
  bool has_clock = false;  // kernels can read a nanosecond clock
};

}  // namespace sickle
