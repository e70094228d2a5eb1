#pragma once

#include <ggml-backend.h>

namespace sickle::plugin {

// Takes every other backend with a GPU off the host's list. Hosts give a card to the first backend that offers it.
void hide_other_gpu_backends(ggml_backend_reg& own) noexcept;

}  // namespace sickle::plugin
