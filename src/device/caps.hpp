#pragma once

#include <cstddef>
#include <cstdint>

#define SICKLE_API __attribute__((visibility("default")))

namespace sickle {

struct Gemm;

enum class MatrixUnits : uint8_t {
  none,
  joint,       // SYCL's joint_matrix, for Intel's XMX
  warp,        // NVIDIA's mma, from sm_80
  warp_group,  // Hopper's wgmma
};

// As many columns as a work-group has the registers to sum.
constexpr int widest_tile(MatrixUnits units) {
  return units == MatrixUnits::none ? 64 : units == MatrixUnits::joint ? 128 : 256;
}

// All that planning may know of a device, so that plans can be tested for devices we do not own.
struct DeviceCaps {
  bool is_cpu = false;
  int compute_units = 1;
  int sub_group_size = 16;
  int max_group_size = 256;
  size_t local_memory = 32 << 10;  // the most that one work-group can have
  MatrixUnits matrix_units = MatrixUnits::none;
  bool has_clock = false;          // kernels can read a nanosecond clock
  bool is_proven = true;           // the tile primitive has run on this kind of device, and needs no check at first use
  bool has_tiles = true;           // false once it has failed that check
  const Gemm* gemm = nullptr;      // a library's matrix product, where that should take the large ones
  bool overlaps_launches = false;  // a kernel can start before its predecessor ends
  bool emulates_fragments = false;  // far too slow for real work, but it lets a CPU test the kernels that use them

  [[nodiscard]] bool has_fragments() const {
    return has_tiles && (matrix_units >= MatrixUnits::warp || emulates_fragments);
  }

  void forgo_matrix_units() {
    matrix_units = MatrixUnits::none;
    has_tiles = false;
  }
};

}  // namespace sickle
