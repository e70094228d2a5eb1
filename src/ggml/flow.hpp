#pragma once

#include <span>
#include <vector>

#include "ggml/release.hpp"

namespace sickle::plugin {

// Who reads whose values in a ggml graph, which is usually a slice of a larger one. Nodes go by their positions.
class Flow {
 public:
  static constexpr int outside = -1;

  explicit Flow(ggml_cgraph& graph);

  // The node that computed what source number `slot` of node `reader` is or views.
  [[nodiscard]] int producer(int reader, int slot) const;

  // For each node, false only if its value is read by nothing but this graph's nodes, as their `producer`.
  [[nodiscard]] const std::vector<bool>& escapes() const { return escapes_; }

  // The sources that are not among the nodes before their readers, each once.
  [[nodiscard]] std::span<const ggml_tensor* const> outsiders() const { return outsiders_; }

 private:
  struct Place {
    const ggml_tensor* tensor = nullptr;
    int position = outside;
  };

  struct Links {
    int sources[GGML_MAX_SRC];
    int origin;  // the node that a view shows; any other node itself
    int last_use = -1;
  };

  struct Use {
    int reader, previous;
  };

  Place& place_of(const ggml_tensor* tensor);
  void link(int position);
  void let_escape(int position);
  bool is_read_only_here(int position);

  ggml_cgraph& graph_;
  std::span<ggml_tensor*> nodes_;
  std::vector<Place> places_;  // a hash table
  std::vector<Links> links_;
  std::vector<Use> uses_;
  std::vector<bool> escapes_;
  std::vector<const ggml_tensor*> outsiders_;
  std::vector<int> members_;
  std::vector<ggml_op> member_ops_;
};

}  // namespace sickle::plugin
