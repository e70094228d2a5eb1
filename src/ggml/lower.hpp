// From ggml's tensors to the core's nodes.
#pragma once

#include "ggml/flow.hpp"
#include "graph/graph.hpp"

namespace sickle::plugin {

// Fills in a fresh node. False if the core has no such op.
bool lower_node(const ggml_tensor& tensor, Node& node);

// Leaves out the nodes that have nothing to do. Throws if the core lacks an op.
Graph lower_graph(ggml_cgraph& graph, const Flow& flow);

}  // namespace sickle::plugin
