#include "kernels/plan.hpp"

#include <algorithm>

namespace sickle {

Plan::Plan(const DeviceCaps& caps, const Workspace& workspace, std::span<const Tensor> written)
    : caps_(caps), workspace_(workspace) {
  decltype(written_) ranges;
  for (const Tensor& tensor : written) ranges.emplace_back(tensor.data, tensor.data + tensor.span_bytes());
  std::ranges::sort(ranges);
  for (const auto& [start, end] : ranges) {
    if (written_.empty() || written_.back().second < start) written_.emplace_back(start, end);
    written_.back().second = std::max(written_.back().second, end);
  }
}

bool Plan::is_constant(const Tensor& tensor) const {
  if (tensor.data >= workspace_.scratch && tensor.data < workspace_.scratch + step_scratch_) return false;
  const auto range = std::ranges::partition_point(written_, [&](const auto& at) { return at.second <= tensor.data; });
  return range == written_.end() || tensor.data + tensor.span_bytes() <= range->first;
}

void Plan::wrote(const Tensor& tensor) {
  scratch_bytes_ = std::max(scratch_bytes_, std::exchange(step_scratch_, 0));
  if (settled_ && settled_->overlaps(tensor)) settled_.reset();
  std::erase_if(tables_, [&](const Table& table) {
    return std::ranges::any_of(table.key.sources,
                               [&](const auto& source) { return source && source->overlaps(tensor); });
  });
}

const std::byte* Plan::find_table(const TableKey& key) const {
  const auto found = std::ranges::find(tables_, key, &Table::key);
  return found == tables_.end() ? nullptr : workspace_.tables + found->start;
}

std::byte* Plan::add_table(const TableKey& key, size_t bytes) {
  const size_t start = tables_.empty() ? 0 : round_up(tables_.back().end, Device::alignment);
  if (start + bytes > Workspace::table_bytes) return scratch<std::byte>(static_cast<int64_t>(bytes));
  tables_.push_back({key, start, start + bytes});
  return workspace_.tables + start;
}

}  // namespace sickle
