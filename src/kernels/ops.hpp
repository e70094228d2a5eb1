#pragma once

#include <span>

#include "kernels/plan.hpp"

namespace sickle {

// The op has a row, and the node no input or parameter beyond those that the row knows.
bool is_known(const Node& node);

// Plans one node by its op's row. False if it is refused.
bool plan_node(Plan& plan, const Node& node);

// Each family of ops lists its rows.
using OpRows = std::span<const OpRow>;
OpRows attention_ops();
OpRows convolution_ops();
OpRows copy_ops();
OpRows deepseek_ops();
OpRows elementwise_ops();
OpRows indexer_ops();
OpRows layout_ops();
OpRows norm_ops();
OpRows outer_product_ops();
OpRows product_ops();
OpRows recurrent_ops();
OpRows resample_ops();
OpRows rope_ops();
OpRows sleep_ops();
OpRows sort_ops();
OpRows sum_ops();
OpRows train_ops();

}  // namespace sickle
