#pragma once

#include <array>
#include <memory_resource>
#include <span>
#include <vector>

#include "graph/graph.hpp"

namespace sickle {

// Consecutive nodes that a fusion tries to stand for. The fusion takes them in order and declares what its kernel
// reads and writes. The window then tells whether anybody could notice the difference.
class Window {
 public:
  // `last_readers` has, for each node of the graph, the last one that reads its output.
  Window(const Graph& graph, std::span<const int> last_readers, int first, int size)
      : graph_(graph), last_readers_(last_readers), first_(first), next_(first), end_(first + size) {}

  [[nodiscard]] bool has(Op op) const;

  [[nodiscard]] const GraphNode* peek() const { return next_ < end_ ? &graph_[next_] : nullptr; }
  [[nodiscard]] int taken() const { return next_ - first_; }
  const GraphNode* take() { return &graph_[next_++]; }
  const GraphNode* take(Op op) { return peek() && peek()->op == op ? take() : nullptr; }

  // The next node, if it is this op and reads all of the source's output in that slot, perhaps reshaped.
  const GraphNode* take(Op op, const GraphNode& source, int slot = 0);

  [[nodiscard]] bool views(const GraphNode& reader, int slot, const GraphNode& source) const;
  [[nodiscard]] bool flows(const GraphNode& reader, int slot, const GraphNode& source) const;
  [[nodiscard]] bool is_read_only_as(const GraphNode& source, const Tensor& view) const;

  // An input of the kernel. It may be the very memory of the output of `in_place`, but overlap no other.
  const Tensor& read(const GraphNode& node, int slot, const GraphNode* in_place = nullptr);
  // An input of a kernel that sees to overlaps itself.
  const Tensor& read_safely(const GraphNode& node, int slot);
  const Tensor& write(const GraphNode& node);

  // All nodes were taken, no input comes from within, every result that is needed is written, and nothing clashes.
  [[nodiscard]] bool is_covered() const;

 private:
  struct Read {
    const Tensor* tensor;
    const GraphNode* in_place;
  };

  [[nodiscard]] int index_of(const GraphNode& node) const { return static_cast<int>(&node - graph_.data()); }

  const Graph& graph_;
  std::span<const int> last_readers_;
  int first_, next_, end_;
  bool reads_own_result_ = false;
  // Most windows are thrown away at once, and the heap would take longer than they do.
  std::array<std::byte, 1024> buffer_;
  std::pmr::monotonic_buffer_resource memory_{buffer_.data(), buffer_.size()};
  std::pmr::vector<Read> reads_{&memory_};
  std::pmr::vector<const GraphNode*> writers_{&memory_};
};

}  // namespace sickle
