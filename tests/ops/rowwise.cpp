// Norms, softmax, sums and sorting, against float64.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "ops/cases.hpp"

namespace sickle::test {
namespace {

constexpr float epsilon = 1e-5f;

// Each side of every change of team and of run length.
constexpr int64_t widths[] = {1, 9, 33, 64, 260, 1025, 4096, 8196, 100000};

double sum_of(const Values& row) { return std::accumulate(row.begin(), row.end(), 0.); }
double mean_of(const Values& row) { return sum_of(row) / static_cast<double>(row.size()); }
double length_of(const Values& row) { return std::sqrt(std::inner_product(row.begin(), row.end(), row.begin(), 0.)); }

Values divided(Values row, double by) {
  for (double& x : row) x /= by;
  return row;
}

Values rms_normalized(const Values& row) {
  return divided(row, std::sqrt(std::pow(length_of(row), 2) / static_cast<double>(row.size()) + epsilon));
}

Values standardized(Values row) {
  const double mean = mean_of(row);
  for (double& x : row) x -= mean;
  return rms_normalized(row);
}

Values softmax_of(Values row) {
  const double peak = std::ranges::max(row);
  for (double& x : row) x = std::exp(x - peak);
  return divided(row, sum_of(row));
}

// Equal values keep the order of their columns.
Values columns_in_order(const Values& row, bool descending, size_t count) {
  std::vector<size_t> columns(row.size());
  std::ranges::iota(columns, 0);
  std::ranges::stable_sort(columns, {}, [&](size_t i) { return descending ? -row[i] : row[i]; });
  return {columns.begin(), columns.begin() + static_cast<ptrdiff_t>(count)};
}

using RowOp = std::function<ggml_tensor*(ggml_context*, ggml_tensor*)>;
enum class Layout : uint8_t { dense, dense_rows, any };

void expect_at_every_width(const RowOp& op, const std::function<Values(Values)>& reference, Layout layout,
                           const Fill& fill, double max_error = 1e-11) {
  for (const int64_t width : widths) {
    for (const Shape& shape : {Shape{width}, width > 5000 ? Shape{width, 3} : Shape{width, 5, 3, 2}}) {
      const auto build = [&](Builder& g) {
        if (layout == Layout::dense) return op(g, g.tensor(GGML_TYPE_F32, shape, fill));
        return op(g, g.any_layout(GGML_TYPE_F32, shape, fill, layout == Layout::dense_rows));
      };
      EXPECT_TRUE(matches_by_row(build, reference, {.max_error = max_error, .seed = static_cast<uint64_t>(width)}));
    }
  }
}

TEST(Norms, TakeAnyWidthAndValuesPastFp16) {
  for (const Fill& fill : {uniform(), uniform(-1e6, 3e6)}) {
    expect_at_every_width([](auto* c, auto* x) { return ggml_rms_norm(c, x, epsilon); }, rms_normalized, Layout::any,
                          fill);
    expect_at_every_width([](auto* c, auto* x) { return ggml_norm_inplace(c, x, epsilon); }, standardized,
                          Layout::dense_rows, fill);
    expect_at_every_width([](auto* c, auto* x) { return ggml_l2_norm(c, x, epsilon); },
                          [](const Values& row) { return divided(row, length_of(row)); }, Layout::any, fill);
  }
}

TEST(Norms, VarianceSurvivesALargeMean) {
  expect_at_every_width([](auto* c, auto* x) { return ggml_norm(c, x, epsilon); }, standardized, Layout::dense,
                        uniform(999, 1001), 1e-6);
}

TEST(Norms, TakeBroadcastWeightsAndBiases) {
  const auto build = [](Builder& g) {
    const Shape shape = ragged_shape(g, {g.random.pick({40, 3000}), 4, 2, 2});
    ggml_tensor* x = ggml_neg(g, g.tensor(GGML_TYPE_F32, shape));
    x = g.random.chance() ? ggml_norm(g, x, epsilon) : ggml_rms_norm(g, x, epsilon);
    x = ggml_mul(g, x, g.any_layout(GGML_TYPE_F32, divisor_of(g, shape)));
    return g.random.chance() ? x : ggml_add(g, x, g.any_layout(GGML_TYPE_F32, divisor_of(g, shape)));
  };
  EXPECT_TRUE(always_matches_cpu(30, build, {.placement = Placement::allocator}));
}

TEST(Norms, GroupsNeedNotDivideTheChannels) {
  EXPECT_TRUE(always_matches_cpu(15, [](Builder& g) {
    return ggml_group_norm(g, g.tensor(GGML_TYPE_F32, ragged_shape(g, {12, 9, 20, 3})), small(g, 1, 8), epsilon);
  }));
}

TEST(Softmax, TakesAnyWidthAndLargeLogits) {
  for (const Fill& fill : {uniform(-8, 8), uniform(-1e6, 1e6)})
    expect_at_every_width(ggml_soft_max_inplace, softmax_of, Layout::dense, fill);
}

TEST(Softmax, TakesMasksSlopesAndSinks) {
  EXPECT_TRUE(always_matches_cpu(30, [](Builder& g) {
    const Shape shape = ragged_shape(g, {g.random.pick({40, 600}), 5, 12, 2});
    const Shape shared = divisor_of(g, shape);
    ggml_tensor* mask = g.tensor(g.random.pick({GGML_TYPE_F16, GGML_TYPE_F32}),
                                 {shape[0], shape[1] + small(g, 0, 3), shared[2], shared[3]});
    ggml_tensor* result = ggml_soft_max_ext(g, g.tensor(GGML_TYPE_F32, shape), mask, 1.5f, g.random.pick({0.f, 8.f}));
    if (g.random.chance()) ggml_soft_max_add_sinks(result, g.tensor(GGML_TYPE_F32, {shape[2]}));
    return result;
  }));
}

TEST(Softmax, FullyMaskedRowsAreZero) {
  for (const int64_t width : {1, 64, 1025}) {
    for (const bool has_sink : {false, true}) {
      const auto build = [&](Builder& g) {
        const Fill first_row = generated([&](int64_t i, Random&) { return i < width ? -INFINITY : 0; });
        ggml_tensor* result = ggml_soft_max_ext(g, g.tensor(GGML_TYPE_F32, {width, 2}, constant(0)),
                                                g.tensor(GGML_TYPE_F16, {width, 2}, first_row), 1, 0);
        if (has_sink) ggml_soft_max_add_sinks(result, g.tensor(GGML_TYPE_F32, {1}, constant(0)));
        return result;
      };
      EXPECT_TRUE(matches(build, [&] {
        Values expected(width, 0);
        expected.resize(2 * width, 1. / static_cast<double>(width + has_sink));
        return expected;
      }));
    }
  }
}

TEST(Sums, TakeAnyWidthAndPassFp16) {
  const Fill fill = uniform(0, 1e5);
  expect_at_every_width(ggml_sum_rows, [](const Values& row) { return Values{sum_of(row)}; }, Layout::any, fill);
  expect_at_every_width(ggml_mean, [](const Values& row) { return Values{mean_of(row)}; }, Layout::any, fill);
  const auto running = [](Values row) {
    std::partial_sum(row.begin(), row.end(), row.begin());
    return row;
  };
  expect_at_every_width(ggml_cumsum, running, Layout::any, fill);
}

TEST(Sums, OfWholeTensors) {
  EXPECT_TRUE(always_matches_cpu(12, [](Builder& g) {
    const Shape shape = ragged_shape(g, {g.random.pick({5, 900}), 60, 3, 2});
    g.output(ggml_sum(g, g.any_layout(GGML_TYPE_F32, shape, uniform(0, 1))));
    return ggml_repeat_back(g, g.any_layout(GGML_TYPE_F32, shape, uniform(0, 1)),
                            g.tensor(GGML_TYPE_F32, divisor_of(g, shape)));
  }));
  for (const int64_t rows : {1, 100000}) {
    const auto build = [&](Builder& g) {
      return ggml_count_equal(g, g.tensor(GGML_TYPE_I32, {3, rows}, repeating({1, 2, 1})),
                              g.tensor(GGML_TYPE_I32, {3, rows}, constant(1)));
    };
    EXPECT_EQ(result_of(build), Values{2. * static_cast<double>(rows)});
  }
}

// The CPU backend takes rows to be dense here, and sums the wrong values.
TEST(Sums, OfATransposedTensor) {
  const auto build = [](Builder& g) {
    const Fill counting = generated([](int64_t i, Random&) { return static_cast<double>(i); });
    return ggml_sum(g, ggml_transpose(g, g.tensor(GGML_TYPE_F32, {33, 100}, counting)));
  };
  EXPECT_EQ(result_of(build), Values{3299. * 3300 / 2});
}

TEST(Sorting, IsStableAtAnyWidth) {
  for (const Fill& fill : {uniform(), integers(-3, 3), repeating({-INFINITY, 0., -0., INFINITY, -INFINITY})}) {
    for (const ggml_sort_order order : {GGML_SORT_ORDER_ASC, GGML_SORT_ORDER_DESC}) {
      expect_at_every_width(
          [&](auto* c, auto* x) { return ggml_argsort(c, x, order); },
          [&](const Values& row) { return columns_in_order(row, order == GGML_SORT_ORDER_DESC, row.size()); },
          Layout::any, fill, 0);
    }
  }
}

TEST(Sorting, TopKTakesAnyCount) {
  for (const int64_t k : {1, 8, 40, 2500}) {
    expect_at_every_width([&](auto* c, auto* x) { return ggml_top_k(c, x, static_cast<int>(std::min(k, x->ne[0]))); },
                          [&](const Values& row) { return columns_in_order(row, true, std::min(k, std::ssize(row))); },
                          Layout::any, integers(-500, 500), 0);
  }
}

TEST(Sorting, NaNsStillGiveEachColumnOnce) {
  for (const int64_t width : {7, 3000}) {
    Values columns = result_of([&](Builder& g) {
      return ggml_argsort(g, g.tensor(GGML_TYPE_F32, {width}, repeating({NAN, 1, -NAN})), GGML_SORT_ORDER_DESC);
    });
    std::ranges::sort(columns);
    EXPECT_EQ(columns, columns_in_order(Values(width), false, width));
  }
}

TEST(Sorting, ArgmaxGivesTheLastOfEqualValues) {
  for (const int64_t width : widths) {
    EXPECT_TRUE(
        matches_cpu([&](Builder& g) { return ggml_argmax(g, g.strided(GGML_TYPE_F32, {width, 3}, integers(-9, 9))); },
                    {.max_error = 0}));
  }
}

TEST(RowOps, TakeMoreThan65535Rows) {
  EXPECT_TRUE(matches_cpu([](Builder& g) {
    ggml_tensor* x = g.tensor(GGML_TYPE_F32, {4, 1, 70001});
    g.output(ggml_rms_norm(g, x, epsilon));
    g.output(ggml_sum_rows(g, x));
    return ggml_soft_max(g, x);
  }));
}

}  // namespace
}  // namespace sickle::test
