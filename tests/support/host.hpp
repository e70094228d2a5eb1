// The tests' side of ggml: what a host would have after loading its backends.
#pragma once

#include <ggml-cpp.h>

#include <string>

namespace sickle::test {

// A function that the plugin exports. The first call loads it.
void* plugin_function(const char* name);

ggml_backend_reg_t registry();

template <class Function>
Function registered(const char* name) {
  return reinterpret_cast<Function>(ggml_backend_reg_get_proc_address(registry(), name));
}

// Throws if there is no such device.
ggml_backend_dev_t device(size_t index = 0);

ggml_backend_ptr new_backend(size_t device_index = 0);
ggml_backend_ptr new_cpu_backend();

// A context for tensors whose memory comes from backends.
ggml_context_ptr new_context(size_t tensors = 256);

// Collects ggml's log while it lives.
class CapturedLog {
 public:
  CapturedLog();
  ~CapturedLog();
  CapturedLog(const CapturedLog&) = delete;
  CapturedLog& operator=(const CapturedLog&) = delete;

  std::string text;
};

}  // namespace sickle::test
