#pragma once

#include <array>
#include <cstddef>
#include <list>
#include <vector>

#include "ggml/routine.hpp"

namespace sickle::plugin {

// The programs of the graphs that a backend ran last.
class ProgramCache {
 public:
  // A model may come as one large graph or as hundreds of small ones, so both are bounded.
  static constexpr size_t max_programs = 512;
  static constexpr size_t max_tensors = 32 << 10;

  ProgramCache(HostDevice& device, Fleet& fleet) : device_(device), fleet_(fleet) {}

  // Compiles the graph unless it is just as it once was. The routine lasts until the next call.
  const Routine& routine_for(ggml_cgraph& graph);

 private:
  // All of a tensor that comes before its name: type, shape, strides, op, parameters, flags, sources and address.
  using Fields = std::array<uint64_t, offsetof(ggml_tensor, name) / sizeof(uint64_t)>;

  struct Entry {
    Entry(ggml_cgraph& graph, HostDevice& device, Fleet& fleet);
    [[nodiscard]] bool has_nodes_of(ggml_cgraph& graph) const;
    bool matches(ggml_cgraph& graph);

    size_t node_count;
    std::vector<const ggml_tensor*> tensors;  // the nodes, then their sources from outside
    std::vector<Fields> fields;
    std::vector<bool> escapes;
    uint64_t uid;
    Routine routine;
    bool has_run_again = false;
  };

  void forget_drafts_of(ggml_cgraph& graph);

  HostDevice& device_;
  Fleet& fleet_;
  std::list<Entry> entries_;  // the latest first
  size_t tensor_count_ = 0;
};

}  // namespace sickle::plugin
