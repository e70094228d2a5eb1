#include "ops/cases.hpp"

namespace sickle::test {
namespace {

TEST(Layout, RepeatAndConcatMoveAnyType) {
  const auto build = [](Builder& g) {
    const ggml_type type = g.random.pick({GGML_TYPE_F32, GGML_TYPE_F16, GGML_TYPE_I32, GGML_TYPE_I16});
    const auto input = [&](const Shape& shape) { return g.any_layout(type, shape, integers(-999, 999)); };
    const Shape shape = ragged_shape(g);
    g.output(ggml_repeat_4d(g, input(divisor_of(g, shape)), shape[0], shape[1], shape[2], shape[3]));
    const int dimension = small(g, 0, 3);
    Shape other = shape;
    other[dimension] = g.random.pick({1, 3, 8});
    ggml_tensor* first = input(shape);
    return ggml_concat(g, first, g.any_layout(type, other, integers(-999, 999), false), dimension);
  };
  EXPECT_TRUE(always_matches_cpu(40, build, exactly));
}

TEST(Layout, PadsAndRolls) {
  const auto build = [](Builder& g) {
    const Shape shape = ragged_shape(g, {20, 5, 4, 3});
    const auto within = [&](int d) { return small(g, 0, static_cast<int>(shape[d]) - 1); };
    const auto either_way = [&](int d) { return within(d) * g.random.pick({-1, 1}); };
    ggml_tensor* x = g.any_layout(GGML_TYPE_F32, shape);
    for (const auto pad : {ggml_pad_ext, ggml_pad_ext_circular})
      g.output(pad(g, x, within(0), within(0), within(1), within(1), within(2), within(2), within(3), within(3)));
    g.output(ggml_pad_reflect_1d(g, g.tensor(GGML_TYPE_F32, shape), within(0), within(0)));
    return ggml_roll(g, g.strided(GGML_TYPE_F32, shape), either_way(0), either_way(1), either_way(2), either_way(3));
  };
  EXPECT_TRUE(always_matches_cpu(20, build, exactly));
}

TEST(Layout, TrianglesAndDiagonals) {
  const auto build = [](Builder& g) {
    const int side = small(g, 1, 40);
    ggml_tensor* x = g.tensor(GGML_TYPE_F32, {side, side, 3, 2});
    g.output(ggml_tri(g, x, static_cast<ggml_tri_type>(small(g, 0, 3))));
    g.output(ggml_diag_mask_inf(g, x, small(g, 0, 5)));
    g.output(ggml_diag_mask_zero(g, x, small(g, 0, 5)));
    return ggml_diag(g, g.tensor(GGML_TYPE_F32, {side, 1, 3, 2}));
  };
  EXPECT_TRUE(always_matches_cpu(16, build, exactly));
}

TEST(Layout, AccAndSetChangeOnlyTheirPart) {
  for (const auto op : {ggml_acc, ggml_acc_inplace, ggml_set, ggml_set_inplace}) {
    const auto build = [&](Builder& g) {
      const Shape shape = ragged_shape(g);
      const Shape part = g.random.shape(shape);
      ggml_tensor* whole = g.tensor(GGML_TYPE_F32, shape);
      size_t offset = 0;
      for (int d = 0; d < GGML_MAX_DIMS; ++d) offset += g.random.between(0, shape[d] - part[d]) * whole->nb[d];
      return op(g, whole, g.tensor(GGML_TYPE_F32, part), whole->nb[1], whole->nb[2], whole->nb[3], offset);
    };
    EXPECT_TRUE(always_matches_cpu(10, build, exactly));
  }
}

TEST(Layout, PartsOutsideTheTensorOrOverThemselvesAreRefused) {
  for (const size_t row_stride : {4, 64}) {
    EXPECT_TRUE(is_refused([&](Builder& g) {
      return ggml_acc(g, g.tensor(GGML_TYPE_F32, {16}), g.tensor(GGML_TYPE_F32, {4, 2}), row_stride, 0, 0, 0);
    }));
  }
}

TEST(Layout, WindowsAndRelativePositions) {
  EXPECT_TRUE(always_matches_cpu(8, [](Builder& g) {
    const int width = small(g, 1, 15);
    const int height = small(g, 1, 15);
    const int side = small(g, 1, 6);
    ggml_tensor* windows = g.output(ggml_win_part(g, g.tensor(GGML_TYPE_F32, {5, width, height}), side));
    g.output(ggml_win_unpart(g, windows, width, height, side));
    g.output(ggml_get_rel_pos(g, g.tensor(GGML_TYPE_F16, {7, 2 * side - 1}), side, side));
    const auto terms = [&] { return g.tensor(GGML_TYPE_F32, {side, width, height, 3}); };
    return ggml_add_rel_pos(g, g.tensor(GGML_TYPE_F32, {side * side, width * height, 3}), terms(), terms());
  }));
}

TEST(Layout, RangesAndTimesteps) {
  EXPECT_TRUE(always_matches_cpu(6, [](Builder& g) {
    g.output(ggml_arange(g, -3, static_cast<float>(small(g, 1, 90000)), 0.75f));
    return ggml_timestep_embedding(g, g.tensor(GGML_TYPE_F32, {3}, uniform(0, 100)), small(g, 2, 321), 10000);
  }));
}

}  // namespace
}  // namespace sickle::test
