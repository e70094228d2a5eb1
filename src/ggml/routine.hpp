#pragma once

#include <functional>
#include <vector>

#include "ggml/fleet.hpp"
#include "ggml/flow.hpp"

namespace sickle::plugin {

// The steps that compute a ggml graph, each of which enqueues a program or a copy. Most graphs are one program.
// A product of split weights cuts it, and adds the steps that send the input out and bring the rows back.
using Routine = std::vector<std::function<void()>>;

// False if the node has split tensors, and is anything but a product of a whole matrix that `main` may run.
bool suits_its_buffers(const ggml_tensor& node, const HostDevice& main);

// The routine uses what the fleet holds. Throws if a node is not supported.
Routine compile_routine(ggml_cgraph& graph, const Flow& flow, HostDevice& main, Fleet& fleet);

}  // namespace sickle::plugin
