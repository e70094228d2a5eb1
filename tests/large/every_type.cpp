// Each type in turn. The CPU device would take many minutes to compile all their kernels.
#include <deque>

#include "plugin/state.hpp"

namespace sickle::test {
namespace {

std::vector<ggml_type> types_with(bool (*property)(const ggml_type_traits&)) {
  std::vector<ggml_type> types;
  for (int number = 0; number < GGML_TYPE_COUNT; ++number)
    if (property(*ggml_get_type_traits(static_cast<ggml_type>(number))))
      types.push_back(static_cast<ggml_type>(number));
  return types;
}

std::string name_of(const testing::TestParamInfo<ggml_type>& info) { return ggml_type_name(info.param); }

using Weights = testing::TestWithParam<ggml_type>;

TEST_P(Weights, AndTheirProductsStayAsTheyWere) { expect_unchanging_weights(GetParam()); }

INSTANTIATE_TEST_SUITE_P(OfEachType, Weights, testing::ValuesIn(types_with([](const ggml_type_traits& type) {
                           return type.to_float != nullptr;
                         })),
                         name_of);

using AcceptedOps = testing::TestWithParam<ggml_type>;

// Tensors hold whatever bytes were there, which for indices means -1.
TEST_P(AcceptedOps, Run) {
  const ggml_type type = GetParam();
  const Shape shape{256, 6, 2};
  const auto floats = [](Builder& g, const Shape& extents) { return g.any_layout(GGML_TYPE_F32, extents); };
  const auto indices = [](Builder& g, const Shape& extents) { return g.tensor(GGML_TYPE_I32, extents); };
  const std::function<ggml_tensor*(Builder&, ggml_tensor*)> ops[] = {
      [](Builder& g, ggml_tensor* x) { return ggml_cont(g, x); },
      [](Builder& g, ggml_tensor* x) { return ggml_cast(g, x, GGML_TYPE_F32); },
      [](Builder& g, ggml_tensor* x) { return ggml_sqr(g, x); },
      [](Builder& g, ggml_tensor* x) { return ggml_mul(g, x, x); },
      [](Builder& g, ggml_tensor* x) { return ggml_sum_rows(g, x); },
      [](Builder& g, ggml_tensor* x) { return ggml_rms_norm(g, x, 1e-5f); },
      [](Builder& g, ggml_tensor* x) { return ggml_concat(g, x, x, 1); },
      [](Builder& g, ggml_tensor* x) { return ggml_repeat_4d(g, x, 256, 12, 2, 3); },
      [&](Builder& g, ggml_tensor* x) { return ggml_cpy(g, floats(g, shape), x); },
      [&](Builder& g, ggml_tensor* x) { return ggml_add(g, x, floats(g, shape)); },
      [&](Builder& g, ggml_tensor* x) { return ggml_get_rows(g, x, indices(g, {3, 2})); },
      [&](Builder& g, ggml_tensor* x) { return ggml_set_rows(g, x, floats(g, {256, 3, 2}), indices(g, {3, 2})); },
      [&](Builder& g, ggml_tensor* x) { return ggml_mul_mat(g, x, floats(g, {256, g.random.pick({1, 20}), 4})); },
      [&](Builder& g, ggml_tensor* x) { return ggml_mul_mat(g, floats(g, shape), x); },
      [&](Builder& g, ggml_tensor* x) { return ggml_mul_mat_id(g, x, floats(g, {256, 1, 9}), indices(g, {2, 9})); },
      [&](Builder& g, ggml_tensor* x) { return ggml_out_prod(g, x, floats(g, {5, 6, 2})); },
      [&](Builder& g, ggml_tensor* x) {
        return ggml_flash_attn_ext(g, floats(g, {256, g.random.pick({1, 20}), 4}), x, x, nullptr, 1, 0, 0);
      },
  };
  std::deque<PlacedGraph> graphs;
  uint64_t seed = 0;
  for (const auto& op : ops) {
    for (int layout = 0; layout < 6; ++layout) {
      PlacedGraph& graph = graphs.emplace_back([&](Builder& g) { return op(g, g.any_layout(type, shape)); }, ++seed);
      if (graph.refused_by(shared_backend())) continue;
      graph.place(shared_backend());
      EXPECT_EQ(ggml_backend_graph_compute_async(shared_backend(), graph.graph()), GGML_STATUS_SUCCESS)
          << describe(graph.graph());
    }
  }
  // A kernel's fault shows in the graph after the wait.
  ggml_backend_synchronize(shared_backend());
  EXPECT_EQ(ggml_backend_graph_compute(shared_backend(), Builder(1).graph()), GGML_STATUS_SUCCESS);
}

INSTANTIATE_TEST_SUITE_P(OnEachType, AcceptedOps,
                         testing::ValuesIn(types_with([](const ggml_type_traits& type) { return type.blck_size > 0; })),
                         name_of);

}  // namespace
}  // namespace sickle::test
