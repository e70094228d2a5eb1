// The CUDA driver, opened at run time so that the adapter loads on machines without one.
#pragma once

#include <cuda.h>

#include "cuda_adapter/error.hpp"

namespace sickle::cuda_adapter {

// Both throw Error: one if there is no driver or it lacks the symbol, the other always.
void* find_driver_symbol(const char* name);
[[noreturn]] void throw_driver_error(const char* function, CUresult result);

template <class Signature>
class DriverFunction;

template <class... Args>
class DriverFunction<CUresult(Args...)> {
 public:
  explicit DriverFunction(const char* name)
      : name_(name), address_(reinterpret_cast<CUresult (*)(Args...)>(find_driver_symbol(name))) {}

  // Throws Error with the driver's message.
  void operator()(Args... args) const { succeeds_unless(CUDA_SUCCESS, args...); }

  // As above, but `expected` is an answer rather than a failure.
  bool succeeds_unless(CUresult expected, Args... args) const {
    const CUresult result = address_(args...);
    if (result != CUDA_SUCCESS && result != expected) [[unlikely]]
      throw_driver_error(name_, result);
    return result == CUDA_SUCCESS;
  }

  CUresult unchecked(Args... args) const noexcept { return address_(args...); }

 private:
  const char* name_;
  CUresult (*address_)(Args...);
};

// cuda.h renames many functions to a versioned symbol. The second macro sees the name after that renaming.
#define SICKLE_DRIVER_FUNCTION(name) SICKLE_DRIVER_SYMBOL(name)
#define SICKLE_DRIVER_SYMBOL(name) \
  DriverFunction<decltype(::name)> name { #name }  // NOLINT(bugprone-macro-parentheses): declares a member

struct Driver {
  SICKLE_DRIVER_FUNCTION(cuInit);
  SICKLE_DRIVER_FUNCTION(cuDriverGetVersion);
  SICKLE_DRIVER_FUNCTION(cuGetErrorName);
  SICKLE_DRIVER_FUNCTION(cuGetErrorString);

  SICKLE_DRIVER_FUNCTION(cuDeviceGetCount);
  SICKLE_DRIVER_FUNCTION(cuDeviceGet);
  SICKLE_DRIVER_FUNCTION(cuDeviceGetAttribute);
  SICKLE_DRIVER_FUNCTION(cuDeviceGetName);
  SICKLE_DRIVER_FUNCTION(cuDeviceGetPCIBusId);
  SICKLE_DRIVER_FUNCTION(cuDeviceTotalMem);
  SICKLE_DRIVER_FUNCTION(cuDeviceCanAccessPeer);

  SICKLE_DRIVER_FUNCTION(cuDevicePrimaryCtxRetain);
  SICKLE_DRIVER_FUNCTION(cuCtxPushCurrent);
  SICKLE_DRIVER_FUNCTION(cuCtxPopCurrent);
  SICKLE_DRIVER_FUNCTION(cuCtxEnablePeerAccess);

  SICKLE_DRIVER_FUNCTION(cuMemGetInfo);
  SICKLE_DRIVER_FUNCTION(cuMemAlloc);
  SICKLE_DRIVER_FUNCTION(cuMemFree);
  SICKLE_DRIVER_FUNCTION(cuMemHostAlloc);
  SICKLE_DRIVER_FUNCTION(cuMemFreeHost);
  SICKLE_DRIVER_FUNCTION(cuMemcpyAsync);
  SICKLE_DRIVER_FUNCTION(cuMemsetD8Async);
  SICKLE_DRIVER_FUNCTION(cuMemsetD16Async);
  SICKLE_DRIVER_FUNCTION(cuMemsetD32Async);
  SICKLE_DRIVER_FUNCTION(cuMemsetD2D8Async);

  SICKLE_DRIVER_FUNCTION(cuStreamCreate);
  SICKLE_DRIVER_FUNCTION(cuStreamDestroy);
  SICKLE_DRIVER_FUNCTION(cuStreamQuery);
  SICKLE_DRIVER_FUNCTION(cuStreamSynchronize);
  SICKLE_DRIVER_FUNCTION(cuStreamWaitEvent);

  SICKLE_DRIVER_FUNCTION(cuEventCreate);
  SICKLE_DRIVER_FUNCTION(cuEventDestroy);
  SICKLE_DRIVER_FUNCTION(cuEventRecord);
  SICKLE_DRIVER_FUNCTION(cuEventQuery);
  SICKLE_DRIVER_FUNCTION(cuEventSynchronize);

  SICKLE_DRIVER_FUNCTION(cuModuleLoadData);
  SICKLE_DRIVER_FUNCTION(cuModuleUnload);
  SICKLE_DRIVER_FUNCTION(cuModuleGetFunction);
  SICKLE_DRIVER_FUNCTION(cuFuncGetAttribute);
  SICKLE_DRIVER_FUNCTION(cuFuncSetAttribute);
  SICKLE_DRIVER_FUNCTION(cuLaunchKernelEx);

  SICKLE_DRIVER_FUNCTION(cuStreamBeginCapture);
  SICKLE_DRIVER_FUNCTION(cuStreamEndCapture);
  SICKLE_DRIVER_FUNCTION(cuGraphInstantiate);
  SICKLE_DRIVER_FUNCTION(cuGraphDestroy);
  SICKLE_DRIVER_FUNCTION(cuGraphLaunch);
  SICKLE_DRIVER_FUNCTION(cuGraphExecDestroy);
};

#undef SICKLE_DRIVER_FUNCTION
#undef SICKLE_DRIVER_SYMBOL

// Throws Error where there is no driver, or one too old to have every function.
inline const Driver& driver() {
  static const Driver functions;
  return functions;
}

// For waits. The driver may shut down before the host's static objects do, and then nothing is left to wait for.
template <class Action>
void unless_driver_has_shut_down(const Action& action) {
  try {
    action();
  } catch (const Error& error) {
    if (error.cause != CUDA_ERROR_DEINITIALIZED) throw;
  }
}

}  // namespace sickle::cuda_adapter
