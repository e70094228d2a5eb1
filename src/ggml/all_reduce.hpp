// Sums over devices, for llama.cpp's -sm tensor. These have the signatures that ggml asks a backend for.
#pragma once

#include "ggml/release.hpp"

namespace sickle::plugin {

// Null unless each backend is on a device of its own, and that is one of Sickle's.
void* new_communicator(ggml_backend** backends, size_t count);
void free_communicator(void* handle);

// Gives each backend's tensor the sum of all, the same bits everywhere. One that was not computed counts as zeros.
// False, with nothing changed, leaves the sum to ggml.
bool all_reduce(void* handle, ggml_tensor** tensors);

}  // namespace sickle::plugin
