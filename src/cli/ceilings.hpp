#pragma once

#include "graph/engine.hpp"

namespace sickle::cli {

// The most that the device does for Sickle's kernels.
struct Ceilings {
  double bandwidth_gb_s;  // the better of a copy, counting both directions, and a mat-vec's reads
  double matrix_tflop_s;  // a large product with F16 weights
};

Ceilings measure_ceilings(Device& device, Engine& engine);

}  // namespace sickle::cli
