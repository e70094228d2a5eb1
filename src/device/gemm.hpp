// A library's matrix product, which an optional module provides.
#pragma once

#include <cstddef>
#include <cstdint>

namespace sickle {

struct Queue;

// output[column][row] = the dot product of weights[row] and input[column]. Sums and output are float32.
struct GemmProblem {
  struct Rows {
    const std::byte* data;
    int64_t count, pitch;  // in values
  };

  bool is_bfloat;  // or else both operands are float32
  int64_t depth;
  Rows weights, input;
  float* output;
  int64_t output_pitch;
};

struct Gemm {
  static constexpr const char* symbol = "sickle_gemm";  // under which a module exports one

  const char* name;
  void (*enqueue)(Queue& queue, const GemmProblem& problem);
};

}  // namespace sickle
