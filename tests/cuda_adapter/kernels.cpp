#include "kernels.hpp"

#include "append_kernel.hpp"

void append_digit(sycl::queue& queue, int* value, int digit, Kind kind, Shape shape) {
  Append append{};
  append.value = value;
  append.digits.back() = digit;
  if (kind == Kind::overlapping)
    launch<OverlapsPredecessor>(queue, append, shape);
  else
    launch<Plain>(queue, append, shape);
}
