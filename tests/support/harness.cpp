#include "support/harness.hpp"

#include <algorithm>
#include <cmath>
#include <format>
#include <stdexcept>

namespace sickle::test {
namespace {

Tally counts;

const ggml_tensor* count_refusal(const PlacedGraph& graph) {
  const ggml_tensor* refused = graph.refused_by(shared_backend());
  counts.refused += refused ? 1 : 0;
  return refused;
}

void place_on_sickle(PlacedGraph& graph, Placement placement) {
  if (const ggml_tensor* refused = count_refusal(graph))
    throw std::runtime_error("Sickle refuses " + describe(refused));
  graph.place(shared_backend(), placement);
  ++counts.ran;
}

std::string worst_difference(const Values& actual, const Values& expected) {
  if (actual.size() != expected.size()) return std::format("it has {} values, not {}", actual.size(), expected.size());
  const auto distance = [&](size_t i) {
    const double difference = actual[i] == expected[i] ? 0 : std::abs(actual[i] - expected[i]);
    return std::isnan(difference) ? INFINITY : difference;
  };
  size_t worst = 0;
  for (size_t i = 0; i < actual.size(); ++i)
    if (distance(i) > distance(worst)) worst = i;
  return std::format("element {} is {}, not {}", worst, actual[worst], expected[worst]);
}

// `expect` gives the outputs for the leaves of a seed.
testing::AssertionResult compare(const Build& build, const Options& options,
                                 const std::function<std::vector<Values>(uint64_t seed)>& expect) {
  PlacedGraph graph(build, options.seed);
  try {
    place_on_sickle(graph, options.placement);
    for (int run = 0; run < options.runs; ++run) {
      graph.fill_leaves(options.seed + run);
      const std::vector<Values> expected = expect(options.seed + run);
      const std::vector<Values> actual = graph.run(options.node_by_node);
      for (size_t i = 0; i < actual.size(); ++i)
        if (const double error = nmse(actual[i], expected.at(i)); error > options.max_error)
          throw std::runtime_error(std::format("in run {}, {} has an error of {:.3g}, over {:.3g}: {}", run + 1,
                                               graph.outputs()[i]->name, error, options.max_error,
                                               worst_difference(actual[i], expected[i])));
    }
  } catch (const std::runtime_error& error) {
    return testing::AssertionFailure() << error.what() << "\nwith seed " << options.seed << describe(graph.graph());
  }
  return testing::AssertionSuccess();
}

testing::AssertionResult matches_backend(ggml_backend_t backend, const Build& build, const Options& options) {
  PlacedGraph reference(build, options.seed);
  reference.place(backend);
  return compare(build, options, [&](uint64_t seed) {
    if (const ggml_tensor* refused = reference.refused_by(backend))
      throw std::runtime_error("the reference refuses " + describe(refused));
    reference.fill_leaves(seed);
    return reference.run(backend == shared_backend());
  });
}

}  // namespace

ggml_backend_t shared_backend() {
  static ggml_backend* const backend = new_backend().release();
  return backend;
}

testing::AssertionResult matches_cpu(const Build& build, const Options& options) {
  static const ggml_backend_ptr cpu = new_cpu_backend();
  return matches_backend(cpu.get(), build, options);
}

testing::AssertionResult matches_unfused(const Build& build, const Options& options) {
  return matches_backend(shared_backend(), build, options);
}

testing::AssertionResult matches(const Build& build, const std::function<Values()>& expect, const Options& options) {
  return compare(build, options, [&](uint64_t) { return std::vector<Values>{expect()}; });
}

Values result_of(const Build& build, const Options& options) {
  PlacedGraph graph(build, options.seed);
  place_on_sickle(graph, options.placement);
  Values result;
  for (int run = 0; run < options.runs; ++run) {
    graph.fill_leaves(options.seed + run);
    result = graph.run(options.node_by_node).front();
  }
  return result;
}

testing::AssertionResult is_refused(const Build& build) {
  const PlacedGraph graph(build, Options{}.seed);
  if (count_refusal(graph)) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "Sickle accepts" << describe(graph.graph());
}

Tally tally() { return counts; }

}  // namespace sickle::test
