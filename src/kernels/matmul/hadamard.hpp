#pragma once

#include "kernels/plan.hpp"

namespace sickle {

// The normalized Walsh-Hadamard transform of each row, whose length is a power of two.
bool plan_hadamard(Plan& plan, const Tensor& input, const Tensor& output);

}  // namespace sickle
