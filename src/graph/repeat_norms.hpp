#pragma once

#include "graph/graph.hpp"

namespace sickle {

// A mixture of experts feeds one norm to two products that lie apart: the router's and the experts'. A product
// computes its input's norm for next to nothing, so the second gets a norm of its own, and neither needs a launch.
Graph with_norms_repeated(Graph graph);

}  // namespace sickle
