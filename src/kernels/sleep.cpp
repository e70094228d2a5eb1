// The op that only takes time, with which hosts test their scheduling. Its output is its input.
#include <chrono>
#include <thread>

#include "kernels/launch.hpp"
#include "kernels/ops.hpp"

namespace sickle {
namespace {

bool plan_sleep(Plan& plan, const Node& node) {
  const std::chrono::nanoseconds delay = std::chrono::microseconds(node.parameters<int32_t>());
  if (plan.caps().has_clock) {
    for_each(plan, "sleep", 1, [nanoseconds = delay.count()](int64_t /*index*/) {
      for (const uint64_t end = device_clock() + nanoseconds; device_clock() < end;) continue;
    });
  } else {
    plan.add({"sleep", [=](Queue& queue, uint64_t* /*start_time*/) {
                queue.submit(
                    [&](sycl::handler& handler) { handler.host_task([=] { std::this_thread::sleep_for(delay); }); });
              }});
  }
  return true;
}

constexpr OpRow rows[] = {{Op::sleep, 1, sizeof(int32_t), plan_sleep}};

}  // namespace

OpRows sleep_ops() { return rows; }

}  // namespace sickle
