#include "ggml/program_cache.hpp"

#include <algorithm>
#include <cstring>

#include "ggml/flow.hpp"
#include "ggml/tensors.hpp"

namespace sickle::plugin {

ProgramCache::Entry::Entry(ggml_cgraph& graph, HostDevice& device, Fleet& fleet)
    : node_count(nodes_of(graph).size()), uid(uid_of(graph)) {
  const Flow flow(graph);
  routine = compile_routine(graph, flow, device, fleet);
  escapes = flow.escapes();
  tensors.assign(nodes_of(graph).begin(), nodes_of(graph).end());
  tensors.insert(tensors.end(), flow.outsiders().begin(), flow.outsiders().end());
  fields.resize(tensors.size());
  for (size_t i = 0; i < tensors.size(); ++i) std::memcpy(fields[i].data(), tensors[i], sizeof(Fields));
}

bool ProgramCache::Entry::has_nodes_of(ggml_cgraph& graph) const {
  return std::ranges::equal(nodes_of(graph), std::span(tensors).first(node_count));
}

bool ProgramCache::Entry::matches(ggml_cgraph& graph) {
  if (!has_nodes_of(graph)) return false;
  // The nodes come first: once they are unchanged, the sources that they point to are known to be alive.
  for (size_t i = 0; i < tensors.size(); ++i)
    if (std::memcmp(fields[i].data(), tensors[i], sizeof(Fields)) != 0) return false;
  // The same nodes may be a slice of another graph now, which reads other values of theirs.
  if ((uid_of(graph) == 0 || uid_of(graph) != uid) && Flow(graph).escapes() != escapes) return false;
  uid = uid_of(graph);
  return true;
}

// A host that builds its graph anew in the same memory for each token would push out all others.
void ProgramCache::forget_drafts_of(ggml_cgraph& graph) {
  constexpr int kept_drafts = 3;
  int drafts = 0;
  std::erase_if(entries_, [&](const Entry& entry) {
    if (entry.has_run_again || !entry.has_nodes_of(graph) || ++drafts <= kept_drafts) return false;
    tensor_count_ -= entry.tensors.size();
    return true;
  });
}

const Routine& ProgramCache::routine_for(ggml_cgraph& graph) {
  const auto match = std::ranges::find_if(entries_, [&](Entry& entry) { return entry.matches(graph); });
  if (match != entries_.end()) {
    entries_.splice(entries_.begin(), entries_, match);
    match->has_run_again = true;
    return match->routine;
  }
  forget_drafts_of(graph);
  tensor_count_ += entries_.emplace_front(graph, device_, fleet_).tensors.size();
  while (entries_.size() > max_programs || (tensor_count_ > max_tensors && entries_.size() > 1)) {
    tensor_count_ -= entries_.back().tensors.size();
    entries_.pop_back();
  }
  return entries_.front().routine;
}

}  // namespace sickle::plugin
