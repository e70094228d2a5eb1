// Matrix paths that have never run on a kind of card must first agree with the portable kernels.
#pragma once

#include "device/device.hpp"
#include "graph/graph.hpp"

namespace sickle {

// `caps` without the paths that fail on this device, each of which is named in the log.
SICKLE_API DeviceCaps without_faulty_paths(Device& device, DeviceCaps caps);

// The capabilities to plan a graph with. The check runs once for a device, at the first graph that could gain.
DeviceCaps checked_caps(Device& device, const Graph& graph);

}  // namespace sickle
