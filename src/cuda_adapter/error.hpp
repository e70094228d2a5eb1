// A failure inside the adapter. Its message becomes part of the sycl::exception.
#pragma once

#include <cuda.h>

#include <stdexcept>
#include <string>

namespace sickle::cuda_adapter {

struct Error : std::runtime_error {
  explicit Error(const std::string& message, CUresult cause = CUDA_SUCCESS) : runtime_error(message), cause(cause) {}
  CUresult cause;
};

}  // namespace sickle::cuda_adapter
