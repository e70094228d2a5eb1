// Kernels shaped for a CPU: a few large tasks, each a single work-item that does its own vector arithmetic.
#pragma once

#include <cstdint>
#include <string_view>
#include <sycl/sycl.hpp>

#include "device/queue.hpp"
#include "device/target.hpp"
#include "kernels/plan.hpp"

namespace sickle {

// A work-group of one keeps the compiler from vectorizing across work-items, which would turn loads into gathers.
template <class Body>
struct Task {
  Body body;

  [[sycl::reqd_work_group_size(1)]] void operator()([[maybe_unused]] sycl::nd_item<1> position) const {
#if !SICKLE_GPU_ONLY
    body(static_cast<int64_t>(position.get_group(0)));
#endif
  }
};

// Runs body(i) for every i below `count`. Only for a device whose caps say that it is a CPU.
template <class Body>
void for_each_task(Plan& plan, std::string_view name, int64_t count, const Body& body) {
  plan.add({name, [=](Queue& queue, uint64_t* /*start_time*/) {
              sycl::ext::oneapi::experimental::nd_launch(queue, sycl::nd_range<1>(count, 1), Task<Body>{body});
            }});
}

}  // namespace sickle
