// What the core is told about a graph. These tests need no device.
#include <gmock/gmock.h>

#include "ggml/lower.hpp"
#include "ggml/reorder.hpp"
#include "ggml/tensors.hpp"
#include "support/builder.hpp"

namespace sickle::test {
namespace {

using testing::ElementsAre;

class Lowering : public testing::Test {
 protected:
  ggml_tensor* leaf(const Shape& shape = {64, 2}) { return g.tensor(GGML_TYPE_F32, shape); }
  ggml_tensor* product(ggml_tensor* x) { return ggml_mul_mat(g, leaf({64, 64}), x); }

  // So that `x` is neither the last node nor its input.
  void finish(ggml_tensor* x) { g.output(ggml_exp(g, ggml_neg(g, x))); }

  Graph lower() { return plugin::lower_graph(*g.graph(), plugin::Flow(*g.graph())); }

  // The ops in order, with a ! on those that escape.
  std::string summary() {
    std::string text;
    for (const GraphNode& node : lower()) text.append(name_of(node.op)).append(node.escapes ? "! " : " ");
    return text;
  }

  // Leaves the last nodes to another backend, as the scheduler does.
  void cut(int nodes) { g.graph()->node_count -= nodes; }

  Builder g{1};
};

TEST_F(Lowering, KeepsALayersValuesInside) {
  ggml_tensor* positions = g.tensor(GGML_TYPE_I32, {2});
  ggml_tensor* cache = g.tensor(GGML_TYPE_F16, {64, 256});
  ggml_tensor* x = ggml_mul(g, ggml_rms_norm(g, leaf(), 1e-5f), leaf({64}));
  ggml_tensor* q = g.compute(ggml_rope(g, ggml_reshape_3d(g, product(x), 32, 2, 2), positions, 32, 0));
  ggml_tensor* k = ggml_rope(g, ggml_reshape_3d(g, product(x), 32, 2, 2), positions, 32, 0);
  g.compute(ggml_set_rows(g, cache, ggml_view_2d(g, k, 64, 2, k->nb[2], 0), g.tensor(GGML_TYPE_I64, {2})));
  ggml_tensor* keys = ggml_permute(g, ggml_reshape_3d(g, cache, 32, 2, 256), 0, 2, 1, 3);
  q = ggml_permute(g, ggml_view_3d(g, q, 32, 2, 2, q->nb[1], q->nb[2], 0), 0, 2, 1, 3);
  finish(product(ggml_reshape_2d(g, ggml_flash_attn_ext(g, q, keys, keys, nullptr, 1, 0, 0), 64, 2)));

  EXPECT_EQ(summary(), "rms_norm mul mul_mat rope mul_mat rope set_rows! flash_attn_ext mul_mat neg! exp! ");
  plugin::gather_products(plugin::nodes_of(*g.graph()));
  EXPECT_EQ(summary(), "rms_norm mul mul_mat mul_mat rope rope set_rows! flash_attn_ext mul_mat neg! exp! ");
  const Graph graph = lower();
  EXPECT_EQ(graph[5].producers[0], 3);
  EXPECT_EQ(graph[6].producers[0], 5);
  EXPECT_THAT(std::span(graph[7].producers).first(3), ElementsAre(4, GraphNode::outside, GraphNode::outside));
}

TEST_F(Lowering, LeavesManyProductsOfOneInputWithTheirEndings) {
  ggml_tensor* x = leaf();
  for (int i = 0; i < 6; ++i) g.compute(ggml_abs(g, product(x)));
  plugin::gather_products(plugin::nodes_of(*g.graph()));
  EXPECT_THAT(summary(), testing::StartsWith("mul_mat abs! mul_mat abs! "));
}

TEST_F(Lowering, CountsAValueThatIsReadTwiceByOneNode) {
  ggml_tensor* x = ggml_abs(g, leaf());
  finish(ggml_add(g, x, x));
  EXPECT_EQ(summary(), "abs add neg! exp! ");
}

TEST_F(Lowering, LetsOutputsEscapeThroughTheirViews) {
  ggml_tensor* x = ggml_abs(g, leaf());
  ggml_tensor* view = ggml_transpose(g, ggml_sqr(g, x));
  ggml_set_output(x);
  ggml_set_output(view);
  finish(ggml_cont(g, view));
  EXPECT_EQ(summary(), "abs! sqr! cont neg! exp! ");
}

TEST_F(Lowering, LetsValuesThatNothingReadsEscape) {
  ggml_tensor* x = ggml_abs(g, leaf());
  g.compute(ggml_transpose(g, x));
  g.compute(ggml_sqr(g, x));
  finish(x);
  EXPECT_EQ(summary(), "abs! sqr! neg! exp! ");
}

TEST_F(Lowering, LetsValuesEscapeThatAreReadPastTheSlice) {
  ggml_tensor* direct = ggml_abs(g, leaf());
  ggml_tensor* viewed = ggml_reshape_2d(g, ggml_sqr(g, direct), 64, 2);
  finish(ggml_sin(g, viewed));
  g.compute(ggml_add(g, direct, viewed));
  cut(1);
  EXPECT_EQ(summary(), "abs! sqr! sin neg! exp! ");
}

TEST_F(Lowering, LetsBothSidesOfAWriteInPlaceEscape) {
  finish(ggml_sin(g, ggml_sqr_inplace(g, ggml_abs(g, leaf()))));
  EXPECT_EQ(summary(), "abs! sqr! sin neg! exp! ");
}

TEST_F(Lowering, LetsAValueWithAnUnlinkedAliasEscape) {
  ggml_tensor* x = ggml_abs(g, leaf());
  finish(ggml_add(g, ggml_sqr(g, x), ggml_view_tensor(g, x)));
  EXPECT_EQ(summary(), "abs! sqr add neg! exp! ");
}

TEST_F(Lowering, DropsNodesWithNothingToDo) {
  ggml_tensor* nothing = ggml_abs(g, leaf({64, 0}));
  g.compute(ggml_sin(g, leaf()))->flags &= ~GGML_TENSOR_FLAG_COMPUTE;
  finish(ggml_concat(g, nothing, leaf(), 1));
  EXPECT_EQ(summary(), "concat neg! exp! ");
  EXPECT_EQ(lower()[0].producers[0], GraphNode::outside);
}

TEST_F(Lowering, MakesOpsOfKinds) {
  Node node;
  ASSERT_TRUE(plugin::lower_node(*ggml_geglu_swapped(g, leaf()), node));
  EXPECT_EQ(node.op, Op::geglu);
  EXPECT_THAT(std::span(node.raw_parameters).first(2), ElementsAre(0, 1));
  for (int kind = 0; kind < GGML_UNARY_OP_COUNT; ++kind) {
    ASSERT_TRUE(plugin::lower_node(*ggml_unary(g, leaf(), static_cast<ggml_unary_op>(kind)), node));
    EXPECT_STRCASEEQ(std::string(name_of(node.op)).c_str(), ggml_unary_op_name(static_cast<ggml_unary_op>(kind)));
  }
}

TEST_F(Lowering, GivesUnplacedViewsTheirOffsets) {
  Node node;
  ASSERT_TRUE(plugin::lower_node(*ggml_abs(g, ggml_view_1d(g, ggml_view_1d(g, leaf(), 32, 8), 16, 4)), node));
  EXPECT_EQ(reinterpret_cast<uintptr_t>(node.input(0).data), 12);
}

TEST_F(Lowering, MovesNoProductPastAWriteToItsInputs) {
  ggml_tensor* x = ggml_abs(g, leaf());
  ggml_tensor* weights = leaf({64, 64});
  g.compute(product(x));
  g.compute(ggml_sqr_inplace(g, ggml_view_1d(g, weights, 8, 0)));
  g.compute(ggml_mul_mat(g, weights, x));
  g.compute(product(x));
  g.compute(ggml_sin_inplace(g, x));
  g.compute(product(x));
  plugin::gather_products(plugin::nodes_of(*g.graph()));
  EXPECT_EQ(summary(), "abs! mul_mat! mul_mat! sqr! mul_mat! sin! mul_mat! ");
}

}  // namespace
}  // namespace sickle::test
