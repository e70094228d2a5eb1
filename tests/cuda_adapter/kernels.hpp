// The tests' way to their kernel, which spares them the device compilers.
#pragma once

#include <array>
#include <cstddef>
#include <sycl/queue.hpp>

// A kernel's one argument besides its local memory: *value = 10 * *value + digits.back(). The digits make it large.
struct Append {
  int* value;
  std::array<int, 500> digits;

  void operator()() const { *value = 10 * *value + digits.back(); }
};

struct Shape {
  size_t groups = 1;
  size_t group_size = 32;
  size_t local_bytes = 128;
};

enum class Kind { plain, overlapping };

// After kernels have run, the digits of *value tell which, and in what order.
void append_digit(sycl::queue& queue, int* value, int digit, Kind kind = Kind::plain, Shape shape = {});
