// Failures inside the adapter. Entry points turn them into result codes.
#pragma once

#include <cuda.h>
#include <ur_api.h>

#include <stdexcept>
#include <string>

namespace sickle::cuda_adapter {

// A failure whose message becomes part of the sycl::exception.
struct Error : std::runtime_error {
  explicit Error(const std::string& message, CUresult cause = CUDA_SUCCESS) : runtime_error(message), cause(cause) {}
  CUresult cause;
};

// A refusal that the SYCL run-time recognises by its code, and often works around.
struct Refusal {
  ur_result_t code;
};

}  // namespace sickle::cuda_adapter
