#pragma once

#include "kernels/plan.hpp"

namespace sickle {

// For a flash_attn_ext node whose sequences each list their rows of one cache. Gathers those rows, so that the fast
// kernels serve it. False if they cannot be gathered in parts that fit the scratch.
bool plan_attention_on_gathered_rows(Plan& plan, const Node& node);

}  // namespace sickle
