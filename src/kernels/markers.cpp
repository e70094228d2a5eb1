#include "kernels/markers.hpp"

#include "kernels/launch.hpp"

namespace sickle {

void plan_marker(Plan& plan) {
  for_each(plan, "marker", 1, [](int64_t /*index*/) {});
}

void enqueue_fence(Queue& queue) {
  // NOLINTNEXTLINE(misc-use-internal-linkage): said of the function that the compiler generates
  sycl::ext::oneapi::experimental::single_task(queue, [] {});
}

}  // namespace sickle
