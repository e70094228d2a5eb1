#pragma once

#include <optional>

#include "kernels/plan.hpp"

namespace sickle {

// output = out_prod(first, second) + addend, which may be the output. False unless they are large F32 matrices.
bool plan_large_outer_product(Plan& plan, const Tensor& first, const Tensor& second, const Tensor& output,
                              const std::optional<Tensor>& addend = std::nullopt);

}  // namespace sickle
