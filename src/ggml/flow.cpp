#include "ggml/flow.hpp"

#include <algorithm>
#include <bit>

#include "ggml/tensors.hpp"

namespace sickle::plugin {

Flow::Flow(ggml_cgraph& graph)
    : graph_(graph), nodes_(nodes_of(graph)), links_(nodes_.size()), escapes_(nodes_.size()) {
  if (nodes_.empty()) return;
  size_t tensors = nodes_.size();
  for (const ggml_tensor* node : nodes_) tensors += GGML_MAX_SRC - std::ranges::count(node->src, nullptr);
  places_.resize(std::bit_ceil(tensors + tensors / 4 + 1));
  uses_.reserve(tensors);

  const int count = static_cast<int>(nodes_.size());
  for (int position = 0; position < count; ++position) link(position);

  // A host's callback may cut the graph after any node, and then look at that node's sources.
  for (const int source : links_.back().sources) let_escape(source);
  for (int position = 0; position < count; ++position) {
    const int origin = links_[position].origin;
    if (origin != outside && !escapes_[origin] && !is_read_only_here(position)) escapes_[origin] = true;
  }
}

int Flow::producer(int reader, int slot) const {
  const int source = links_[reader].sources[slot];
  return source == outside ? outside : links_[source].origin;
}

// Its place in the table, or the free one that it would take.
Flow::Place& Flow::place_of(const ggml_tensor* tensor) {
  const size_t mask = places_.size() - 1;
  size_t slot = reinterpret_cast<uintptr_t>(tensor) * 0x9e3779b97f4a7c15 >> 32 & mask;
  while (places_[slot].tensor && places_[slot].tensor != tensor) slot = (slot + 1) & mask;
  return places_[slot];
}

void Flow::link(int position) {
  const ggml_tensor& node = *nodes_[position];
  Links& links = links_[position];
  std::ranges::fill(links.sources, outside);
  for (int slot = 0; slot < GGML_MAX_SRC; ++slot) {
    const ggml_tensor* source = node.src[slot];
    if (!source) continue;
    Place& place = place_of(source);
    if (!place.tensor) outsiders_.push_back(place.tensor = source);
    links.sources[slot] = place.position;
    if (place.position == outside) {
      if (source->view_src) let_escape(place_of(source->view_src).position);  // an alias with no link to its owner
      continue;
    }
    int& last_use = links_[place.position].last_use;
    if (last_use >= 0 && uses_[last_use].reader == position) continue;
    uses_.push_back({position, last_use});
    last_use = static_cast<int>(uses_.size()) - 1;
  }
  links.origin = is_view(node) ? producer(position, 0) : position;
  place_of(&node) = {&node, position};

  // A result in another tensor's memory can be read through that tensor, and the other way round.
  if (node.view_src && !is_view(node)) {
    let_escape(position);
    let_escape(place_of(node.view_src).position);
  }
}

void Flow::let_escape(int position) {
  if (position != outside && links_[position].origin != outside) escapes_[links_[position].origin] = true;
}

// Only ggml knows a node's uses in the whole graph. It tells whether a set of nodes, results aside, is closed.
bool Flow::is_read_only_here(int position) {
  const Links& links = links_[position];
  if (links.last_use < 0) return false;  // then it was computed for the host
  members_.assign(1, position);
  for (int use = links.last_use; use >= 0; use = uses_[use].previous) members_.push_back(uses_[use].reader);
  if (links.origin != position) members_.push_back(links.origin);  // ggml wants a view's owner in the set
  member_ops_.clear();
  for (const int member : members_) member_ops_.push_back(nodes_[member]->op);
  const int count = static_cast<int>(members_.size());
  return ggml_can_fuse_subgraph_ext(&graph_, members_.data(), count, member_ops_.data(), &members_[1], count - 1);
}

}  // namespace sickle::plugin
