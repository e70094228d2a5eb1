#pragma once

#include "kernels/plan.hpp"

namespace sickle {

// output = norm * weight + bias in one launch, for an RMS_NORM, NORM or L2_NORM node, whose own output is not written.
// The weight and the bias are broadcast, and either may be null. False if a row of theirs would have to repeat
// within a row, or if the output overlaps an input without being it.
bool plan_norm(Plan& plan, const Node& norm, const Tensor* weight, const Tensor* bias, const Tensor& output);

}  // namespace sickle
