#pragma once

#include <array>
#include <cstddef>
#include <list>
#include <memory>
#include <vector>

#include "ggml/release.hpp"
#include "graph/engine.hpp"

namespace sickle::plugin {

// The programs of the graphs that a backend ran last.
class ProgramCache {
 public:
  // A model may come as one large graph or as hundreds of small ones, so both are bounded.
  static constexpr size_t max_programs = 512;
  static constexpr size_t max_tensors = 32 << 10;

  // Compiles the graph unless it is just as it once was. The program lasts until the next call.
  Program& program_for(ggml_cgraph& graph);

 private:
  // All of a tensor that comes before its name: type, shape, strides, op, parameters, flags, sources and address.
  using Fields = std::array<uint64_t, offsetof(ggml_tensor, name) / sizeof(uint64_t)>;

  struct Entry {
    explicit Entry(ggml_cgraph& graph);
    bool matches(ggml_cgraph& graph);

    size_t node_count;
    std::vector<const ggml_tensor*> tensors;  // the nodes, then their sources from outside
    std::vector<Fields> fields;
    std::vector<bool> escapes;
    uint64_t uid;
    std::shared_ptr<Program> program;
  };

  std::list<Entry> entries_;  // the latest first
  size_t tensor_count_ = 0;
};

}  // namespace sickle::plugin
