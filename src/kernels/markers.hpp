// Empty kernels, which mark a place among others.
#pragma once

#include "kernels/plan.hpp"

namespace sickle {

// A launch whose start is the end of the one before.
void plan_marker(Plan& plan);

// No later kernel starts before all earlier ones have ended. A graph's kernels load its inputs early, so one must
// stand between it and whatever wrote them.
void enqueue_fence(Queue& queue);

}  // namespace sickle
