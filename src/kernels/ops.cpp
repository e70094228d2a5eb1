#include "kernels/ops.hpp"

#include <algorithm>
#include <array>
#include <cstring>

namespace sickle {
namespace {

constexpr std::array families{
    attention_ops, convolution_ops, copy_ops,          deepseek_ops, elementwise_ops, indexer_ops,
    layout_ops,    norm_ops,        outer_product_ops, product_ops,  recurrent_ops,   resample_ops,
    rope_ops,      sleep_ops,       sort_ops,          sum_ops,      train_ops,
};

const OpRow* row_of(Op op) {
  static const auto rows = [] {
    std::array<const OpRow*, op_names.size()> rows{};
    for (const auto family : families)
      for (const OpRow& row : family()) rows[static_cast<size_t>(row.op)] = &row;
    return rows;
  }();
  return rows[static_cast<size_t>(op)];
}

}  // namespace

bool is_known(const Node& node) {
  const OpRow* row = row_of(node.op);
  if (!row) return false;
  const auto extra_inputs = std::span(node.inputs).subspan(row->inputs);
  const auto extra_parameters = std::as_bytes(std::span(node.raw_parameters)).subspan(row->parameter_bytes);
  static constexpr decltype(node.raw_parameters) zeros{};
  return std::ranges::none_of(extra_inputs, [](const auto& input) { return input.has_value(); }) &&
         std::memcmp(extra_parameters.data(), zeros.data(), extra_parameters.size()) == 0;
}

bool plan_node(Plan& plan, const Node& node) {
  if (!is_known(node)) return false;
  return node.output.elements() == 0 || plan.attempt([&] { return row_of(node.op)->plan(plan, node); });
}

}  // namespace sickle
