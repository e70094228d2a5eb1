// ggml's backends are streams of work. Those of one device all feed its one queue.
#pragma once

#include "ggml/host_device.hpp"

namespace sickle::plugin {

ggml_backend* new_backend(HostDevice& device);
bool is_ours(const ggml_backend* backend);

ggml_backend_event* new_event(ggml_backend_device* device);
void free_event(ggml_backend_event* event);
void wait_for_event(ggml_backend_event* event);

}  // namespace sickle::plugin
