#pragma once

#include <functional>
#include <string>

#include "support/builder.hpp"

namespace sickle::test {

// Builds a graph, the same one every time, and returns its result. Null will do after Builder::output.
using Build = std::function<ggml_tensor*(Builder&)>;

// Leaves always have memory of their own, as weights do, unless ggml_set_input hands them to ggml's allocator.
enum class Placement : uint8_t {
  separate,   // so has every other tensor, starting out as NaNs, with guard bytes around it
  allocator,  // by ggml_gallocr, which reuses memory and puts ops in place
  scheduler,  // the same through ggml_backend_sched, which also lets the backend reorder the nodes
};

// A graph with its memory on one backend. Failures are thrown.
class PlacedGraph : public Builder {
 public:
  PlacedGraph(const Build& build, uint64_t seed);

  // The first node that the backend does not support, or null.
  [[nodiscard]] const ggml_tensor* refused_by(ggml_backend_t backend) const;

  void place(ggml_backend_t backend, Placement placement = Placement::separate);

  // Computes the graph on the leaves as they are, and gives the outputs' values.
  std::vector<Values> run(bool node_by_node = false);

  // The same in two steps, for many graphs in flight. The first waits for nothing, and takes pinned memory from `room`
  // for the results. The backend must be synchronized before the second.
  void start(ggml_tallocr& room);
  std::vector<Values> finish();

 private:
  void place_apart(bool leaves_only);
  ggml_status enqueue();
  static std::vector<Values> results(std::span<ggml_tensor* const> outputs, std::span<ggml_tensor* const> guards);

  ggml_backend_t backend_ = nullptr;
  ggml_context_ptr guard_context_;
  std::vector<ggml_tensor*> guards_;
  std::vector<ggml_tensor> copies_;  // of the outputs, then the guards
  ggml_backend_buffer_ptr buffer_;
  ggml_gallocr_ptr allocator_;
  ggml_backend_ptr fallback_;
  ggml_backend_sched_ptr scheduler_;
};

std::string describe(const ggml_tensor* node);
std::string describe(ggml_cgraph* graph);

}  // namespace sickle::test
