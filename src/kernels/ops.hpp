#pragma once

#include <span>

#include "kernels/plan.hpp"

namespace sickle {

// Plans one node by its op's row. False if it is refused.
bool plan_node(Plan& plan, const Node& node);

// Each family of ops lists its rows.
using OpRows = std::span<const OpRow>;
OpRows elementwise_ops();
OpRows norm_ops();
OpRows sort_ops();
OpRows sum_ops();
OpRows copy_ops();
OpRows outer_product_ops();

}  // namespace sickle
