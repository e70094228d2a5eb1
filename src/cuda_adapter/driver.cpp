#include "cuda_adapter/driver.hpp"

#include <dlfcn.h>

#include <string>

namespace sickle::cuda_adapter {

void* find_driver_symbol(const char* name) {
  static void* const library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  void* const address = library ? dlsym(library, name) : nullptr;
  if (!address) throw Error(std::string("no CUDA driver provides ") + name);
  return address;
}

void throw_driver_error(const char* function, CUresult result) {
  const char* name = nullptr;
  const char* description = nullptr;
  driver().cuGetErrorName.unchecked(result, &name);
  driver().cuGetErrorString.unchecked(result, &description);
  throw Error(std::string(function) + ": " + (description ? description : "unknown error") + " (" +
                  (name ? name : std::to_string(result)) + ")",
              result);
}

}  // namespace sickle::cuda_adapter
