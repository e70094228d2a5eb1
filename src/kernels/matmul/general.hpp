#pragma once

#include "kernels/plan.hpp"

namespace sickle {

// Plans a mul_mat or mul_mat_id node in float32 arithmetic: weights in any format, activations of any float type,
// any strides and sizes. It is the main path for F32 weights, and takes whatever the faster products decline.
bool plan_general_product(Plan& plan, const Node& node);

}  // namespace sickle
