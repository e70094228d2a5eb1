#include "ggml/other_backends.hpp"

#include <dlfcn.h>

#include <cstring>

// The list belongs to libggml, which a plugin does not link to.
#define SICKLE_HOST_FUNCTION(name) reinterpret_cast<decltype(&(name))>(dlsym(RTLD_DEFAULT, #name))

namespace sickle::plugin {
namespace {

// The devices of RPC are on other machines, where the user has asked for them.
bool has_local_gpu(ggml_backend_reg* backend) {
  if (std::strcmp(ggml_backend_reg_name(backend), "RPC") == 0) return false;
  for (size_t index = 0; index < ggml_backend_reg_dev_count(backend); ++index) {
    const auto type = ggml_backend_dev_type(ggml_backend_reg_dev_get(backend, index));
    if (type == GGML_BACKEND_DEVICE_TYPE_GPU || type == GGML_BACKEND_DEVICE_TYPE_IGPU) return true;
  }
  return false;
}

// ggml closes the library of a backend that it unloads, but a driver's threads may still be running in it.
void keep_in_memory(ggml_backend_reg* backend) {
  Dl_info library{};
  if (dladdr(ggml_backend_reg_name(backend), &library)) dlopen(library.dli_fname, RTLD_NOW | RTLD_NOLOAD);
}

}  // namespace

void hide_other_gpu_backends(ggml_backend_reg& own) noexcept {
  const auto count = SICKLE_HOST_FUNCTION(ggml_backend_reg_count);
  const auto backend_at = SICKLE_HOST_FUNCTION(ggml_backend_reg_get);
  const auto unload = SICKLE_HOST_FUNCTION(ggml_backend_unload);
  if (!count || !backend_at || !unload || ggml_backend_reg_dev_count(&own) == 0) return;
  for (size_t index = count(); index-- > 0;) {
    ggml_backend_reg* backend = backend_at(index);
    if (backend == &own || !has_local_gpu(backend)) continue;
    keep_in_memory(backend);
    unload(backend);
  }
}

}  // namespace sickle::plugin
