#pragma once

#include "support/byte_tensor.hpp"
#include "support/harness.hpp"

namespace sickle::test {

// Computes `node` alone, until it is replayed, and gives the last result.
inline Values replayed(ggml_tensor* node, ggml_backend_t backend = shared_backend()) {
  const Builder scrap(1);
  ggml_build_forward_expand(scrap.graph(), node);
  for (int run = 0; run < 3; ++run) EXPECT_EQ(ggml_backend_graph_compute(backend, scrap.graph()), GGML_STATUS_SUCCESS);
  return values_of(node);
}

// Whatever is done with weights, in whatever order, they keep their bytes and give the same results.
inline void expect_unchanging_weights(ggml_type type) {
  SCOPED_TRACE(ggml_type_name(type));
  const auto build = [&](Builder& g) {
    ggml_tensor* weights = g.tensor(type, {256, 48});
    for (const int tokens : {512, 1, 4}) g.output(ggml_mul_mat(g, weights, g.tensor(GGML_TYPE_F32, {256, tokens})));
    return ggml_get_rows(g, weights, g.tensor(GGML_TYPE_I32, {5}, integers(0, 47)));
  };
  PlacedGraph graph(build, 1);
  graph.place(shared_backend());
  graph.fill_leaves(1);
  ggml_tensor* weights = graph.tensors().front();
  const Bytes bytes = contents_of(weights);
  const std::vector<Values> first = graph.run(true);
  for (const int output : {0, 1, 0, 2, 0, 3}) EXPECT_TRUE(replayed(graph.outputs()[output]) == first[output]);
  EXPECT_TRUE(contents_of(weights) == bytes);

  ggml_backend_tensor_set(weights, bytes.data(), 7 * weights->nb[1], weights->nb[1]);
  const Values after = replayed(graph.outputs()[1]);
  EXPECT_NEAR(after[7], first[1][0], 1e-5);
  EXPECT_EQ(after[8], first[1][8]);
}

}  // namespace sickle::test
