// Runs a graph on Sickle and holds it to a reference:
//
//   EXPECT_TRUE(matches_cpu([&](Builder& g) { return ggml_add(g, g.strided(type, shape), g.tensor(type, {9})); }));
//   EXPECT_TRUE(matches_unfused(layer, {.max_error = 1e-5, .placement = Placement::scheduler, .runs = 3}));
#pragma once

#include <gtest/gtest.h>

#include "support/placed_graph.hpp"

namespace sickle::test {

struct Options {
  double max_error = 1e-7;  // see nmse; 0 asks for equal values
  Placement placement = Placement::separate;
  bool node_by_node = false;  // so that nothing is fused
  int runs = 1;               // each with fresh leaves; the second is recorded, and the third replayed
  uint64_t seed = 1;
};

// Each of these fails if Sickle refuses a node.
testing::AssertionResult matches_cpu(const Build& build, const Options& options = {});
testing::AssertionResult matches_unfused(const Build& build, const Options& options = {});

// For a graph with one output. `expect` may use values_of on the graph's leaves, before the graph runs.
testing::AssertionResult matches(const Build& build, const std::function<Values()>& expect,
                                 const Options& options = {});

// The first output of the last run. Throws if Sickle refuses a node.
Values result_of(const Build& build, const Options& options = {});

testing::AssertionResult is_refused(const Build& build);

struct Tally {
  int ran = 0, refused = 0;
};
Tally tally();

// The backend that all of the above use, so that their graphs meet in one cache.
ggml_backend_t shared_backend();

}  // namespace sickle::test
