// Two ways to hold an op to a reference over many cases.
#pragma once

#include <utility>

#include "support/harness.hpp"

namespace sickle::test {

constexpr Options exactly{.max_error = 0};

// `build` draws its shapes, layouts and parameters from Builder::random.
inline testing::AssertionResult always_matches_cpu(int cases, const Build& build, Options options = {}) {
  for (options.seed = 1; std::cmp_less_equal(options.seed, cases); ++options.seed)
    if (auto result = matches_cpu(build, options); !result) return result;
  return testing::AssertionSuccess();
}

// The graph's result must be `reference` applied to each row of the first input of its last op.
inline testing::AssertionResult matches_by_row(const Build& build, const std::function<Values(Values)>& reference,
                                               const Options& options = {}) {
  const ggml_tensor* input = nullptr;
  const auto noting_input = [&](Builder& g) {
    ggml_tensor* result = build(g);
    input = result->src[0];
    return result;
  };
  const auto expect = [&] {
    const Values all = values_of(input);
    Values expected;
    for (auto row = all.begin(); row != all.end(); row += input->ne[0])
      for (const double value : reference({row, row + input->ne[0]})) expected.push_back(value);
    return expected;
  };
  return matches(noting_input, expect, options);
}

inline int small(Builder& g, int low, int high) { return static_cast<int>(g.random.between(low, high)); }

// Half of these have rows that kernels can read four values at a time.
inline Shape ragged_shape(Builder& g, const Shape& largest = {70, 5, 4, 3}) {
  Shape shape = g.random.shape(largest);
  if (g.random.chance()) shape[0] = (shape[0] + 3) / 4 * 4;
  return shape;
}

// One that ggml can repeat to fill `shape`.
inline Shape divisor_of(Builder& g, Shape shape) {
  for (int64_t& extent : shape) extent = g.random.pick<int64_t>({extent, extent, 1, extent % 2 ? 1 : extent / 2});
  return shape;
}

}  // namespace sickle::test
