#include "support/host.hpp"

#include <dlfcn.h>
#include <ggml-cpu.h>

#include <cstdlib>
#include <filesystem>
#include <stdexcept>

namespace sickle::test {

// Without libggml's loader, which would bring in every backend of its package.
void* plugin_function(const char* name) {
  static void* const plugin = [] {
    const char* chosen = std::getenv("GGML_BACKEND_PATH");
    const auto built = std::filesystem::canonical("/proc/self/exe").parent_path() / "../lib/libggml-sycl.so";
    void* library = dlopen(chosen ? chosen : built.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (!library) throw std::runtime_error(dlerror());
    return library;
  }();
  return dlsym(plugin, name);
}

ggml_backend_reg_t registry() {
  static auto* const registry = reinterpret_cast<ggml_backend_reg_t (*)()>(plugin_function("ggml_backend_init"))();
  if (!registry) throw std::runtime_error("the plugin declines this host");
  return registry;
}

ggml_backend_dev_t device(size_t index) {
  if (index >= ggml_backend_reg_dev_count(registry())) throw std::runtime_error("there is no such SYCL device");
  return ggml_backend_reg_dev_get(registry(), index);
}

ggml_backend_ptr new_backend(size_t device_index) {
  return ggml_backend_ptr(ggml_backend_dev_init(device(device_index), nullptr));
}

ggml_backend_ptr new_cpu_backend() {
  ggml_backend_ptr backend(ggml_backend_cpu_init());
  ggml_backend_cpu_set_n_threads(backend.get(), 1);  // its threads spin, and would starve the CPU device's
  return backend;
}

ggml_context_ptr new_context(size_t tensors) {
  return ggml_context_ptr(
      ggml_init({.mem_size = tensors * ggml_tensor_overhead() + 4 * ggml_graph_overhead(), .no_alloc = true}));
}

CapturedLog::CapturedLog() {
  ggml_log_set([](ggml_log_level, const char* line, void* log) { static_cast<CapturedLog*>(log)->text += line; }, this);
}

CapturedLog::~CapturedLog() { ggml_log_set(nullptr, nullptr); }

}  // namespace sickle::test
