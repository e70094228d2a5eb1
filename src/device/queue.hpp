#pragma once

#include <sycl/sycl.hpp>

namespace sickle {

// A name of our own, so that headers can speak of a queue without including SYCL.
struct Queue : sycl::queue {
  using sycl::queue::queue;
};

}  // namespace sickle
