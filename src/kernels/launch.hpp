// The ways in which an op adds a kernel to its plan.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string_view>

#include "device/launch.hpp"
#include "kernels/plan.hpp"

namespace sickle {

// Every device can launch a grid of this many.
constexpr int64_t max_groups = 1 << 22;

// Runs kernel(item) over a grid.
template <Bounds bounds = Bounds{}, class Kernel>
void launch(Plan& plan, std::string_view name, const Grid& grid, const Kernel& kernel) {
  if (grid.groups == 0) return;
  plan.add({name, [=](Queue& queue, uint64_t* start_time) { enqueue<bounds>(queue, grid, kernel, start_time); }});
}

// Runs kernel(item, number of its group) over a grid of any size. A huge one takes several launches: a loop in the
// kernel would cost it registers.
template <Bounds bounds = Bounds{}, class Kernel>
void for_each_group(Plan& plan, std::string_view name, const Grid& grid, const Kernel& kernel) {
  for (int64_t first = 0; first < grid.groups; first += max_groups)
    launch<bounds>(plan, name, {std::min(grid.groups - first, max_groups), grid.group_size, grid.local_bytes},
                   [=](const Item& item) { [[clang::always_inline]] kernel(item, first + item.group()); });
}

template <class Body>
struct ForEach {
  int64_t count;
  Body body;

  void operator()(const Item& item) const {
    const int64_t step = static_cast<int64_t>(item.groups()) * item.group_size();
    for (int64_t i = static_cast<int64_t>(item.group()) * item.group_size() + item.id(); i < count; i += step) body(i);
  }
};

// Runs body(i) for every i below `count`, neighbours in neighbouring lanes.
template <class Body>
void for_each(Plan& plan, std::string_view name, int64_t count, const Body& body) {
  constexpr int group_size = Bounds{}.max_group_size;
  launch(plan, name, {std::min(ceil_div(count, group_size), max_groups), group_size}, ForEach<Body>{count, body});
}

}  // namespace sickle
