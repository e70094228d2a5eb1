#pragma once

#include "device/device.hpp"

namespace sickle {

// The most that the device does for Sickle's kernels.
struct Ceilings {
  double bandwidth_gb_s;  // the better of a copy, counting both directions, and a mat-vec's reads
  double matrix_tflop_s;  // a large product with F16 weights
};

// Takes about half a second, and up to 2.5 GB of free memory.
SICKLE_API Ceilings measure_ceilings(Device& device);

}  // namespace sickle
