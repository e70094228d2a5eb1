#pragma once

#include <map>
#include <vector>

#include "support/host.hpp"
#include "support/values.hpp"

namespace sickle::test {

// What a test builds its graph with. It stands in for the ggml_context: ggml_add(g, a, b).
class Builder {
 public:
  explicit Builder(uint64_t seed);

  operator ggml_context*() const { return context_.get(); }

  // A leaf. Without a fill, or if ggml made it, it holds numbers from -1 to 1, or zeros if they are integers.
  ggml_tensor* tensor(ggml_type type, const Shape& shape, Fill fill = {});

  // The same with numbers from -limit to limit, cut from a stock that is quantized only once: for tests of many graphs.
  ggml_tensor* stock_tensor(ggml_type type, const Shape& shape, double limit);

  // A view of that shape at a random offset in a larger leaf: dense rows, with random gaps after each dimension.
  ggml_tensor* strided(ggml_type type, const Shape& shape, Fill fill = {});

  // A view of that shape whose dimensions lie in memory in the given order, the innermost first.
  ggml_tensor* permuted(ggml_type type, const Shape& shape, std::array<int, 4> order, Fill fill = {});

  // One of the three above, at random. Its rows are dense unless `dense_rows` is false.
  ggml_tensor* any_layout(ggml_type type, const Shape& shape, Fill fill = {}, bool dense_rows = true);

  // Puts a tensor into the graph now, after all that it needs.
  ggml_tensor* compute(ggml_tensor* tensor);

  // The same, and its values are compared. So are those of the tensor that the test's function returns.
  ggml_tensor* output(ggml_tensor* tensor);

  [[nodiscard]] ggml_cgraph* graph() const { return graph_; }
  [[nodiscard]] const std::vector<ggml_tensor*>& outputs() const { return outputs_; }
  [[nodiscard]] std::vector<ggml_tensor*> tensors() const;
  void fill_leaves(uint64_t seed) const;

  // Gives the same numbers each time that the test's function builds its graph.
  Random random;

 private:
  ggml_context_ptr context_;
  ggml_cgraph* graph_;
  std::map<const ggml_tensor*, Fill> fills_;
  std::map<const ggml_tensor*, double> stock_limits_;
  std::vector<ggml_tensor*> outputs_;
};

inline bool is_leaf(const ggml_tensor* tensor) { return tensor->op == GGML_OP_NONE && !tensor->view_src; }

}  // namespace sickle::test
