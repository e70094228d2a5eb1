#pragma once

#include <span>

#include "ggml/release.hpp"

namespace sickle::plugin {

// Moves products of weights with the same activations (Q, K and V; gate and up) next to each other, because
// only neighbours are fused. For graphs whose memory has not been placed yet.
void gather_products(std::span<ggml_tensor*> nodes);

}  // namespace sickle::plugin
