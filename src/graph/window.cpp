#include "graph/window.hpp"

#include <algorithm>

namespace sickle {
namespace {

// The same elements at the same addresses.
bool is_same_memory(const Tensor& a, const Tensor& b) {
  return a == b ||
         (a.data == b.data && a.type == b.type && a.elements() == b.elements() && a.is_dense() && b.is_dense());
}

}  // namespace

bool Window::has(Op op) const {
  return std::ranges::contains(std::span(graph_).subspan(first_, end_ - first_), op, &Node::op);
}

const GraphNode* Window::take(Op op, const GraphNode& source, int slot) {
  return peek() && peek()->op == op && flows(*peek(), slot, source) ? take() : nullptr;
}

bool Window::views(const GraphNode& reader, int slot, const GraphNode& source) const {
  return reader.producers[slot] == index_of(source);
}

bool Window::flows(const GraphNode& reader, int slot, const GraphNode& source) const {
  return views(reader, slot, source) && is_same_memory(reader.input(slot), source.output);
}

bool Window::is_read_only_as(const GraphNode& source, const Tensor& view) const {
  for (int reader = index_of(source) + 1; reader <= last_readers_[index_of(source)]; ++reader)
    for (int slot = 0; slot < Node::max_inputs; ++slot)
      if (views(graph_[reader], slot, source) && graph_[reader].input(slot) != view) return false;
  return !source.escapes;
}

const Tensor& Window::read(const GraphNode& node, int slot, const GraphNode* in_place) {
  reads_.push_back({&node.input(slot), in_place});
  return read_safely(node, slot);
}

const Tensor& Window::read_safely(const GraphNode& node, int slot) {
  reads_own_result_ |= node.producers[slot] >= first_;
  return node.input(slot);
}

const Tensor& Window::write(const GraphNode& node) {
  writers_.push_back(&node);
  return node.output;
}

bool Window::is_covered() const {
  if (next_ != end_ || reads_own_result_) return false;
  for (int index = first_; index < end_; ++index) {
    const bool is_needed = graph_[index].escapes || last_readers_[index] >= end_;
    if (is_needed && !std::ranges::contains(writers_, &graph_[index])) return false;
  }
  return std::ranges::none_of(writers_, [&](const GraphNode* writer) {
    const Tensor& output = writer->output;
    const auto clashes_with_read = [&](const Read& read) {
      return read.tensor->overlaps(output) && !(read.in_place == writer && is_same_memory(*read.tensor, output));
    };
    const auto clashes_with_write = [&](const GraphNode* other) {
      return other != writer && other->output.overlaps(output);
    };
    return std::ranges::any_of(reads_, clashes_with_read) || std::ranges::any_of(writers_, clashes_with_write);
  });
}

}  // namespace sickle
