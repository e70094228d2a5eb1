// Programs, kernels and their launches.
#pragma once

#include <array>
#include <map>
#include <mutex>
#include <thread>
#include <vector>

#include "cuda_adapter/device.hpp"

namespace sickle::cuda_adapter {

// A launch's shape in the driver's terms.
struct Grid {
  // Throws Error for a range that the driver cannot express. `offset` and `local` may be null.
  Grid(uint32_t dimensions, const size_t* offset, const size_t* global, const size_t* local);

  bool empty() const { return groups[0] == 0 || groups[1] == 0 || groups[2] == 0; }

  std::array<unsigned, 3> groups{1, 1, 1};
  std::array<unsigned, 3> group_size{1, 1, 1};
};

// A kernel's arguments. Setting them again and launching allocates nothing.
class Arguments {
 public:
  void set_value(uint32_t index, const void* value, size_t bytes);
  void set_local(uint32_t index, size_t bytes);

  struct Bound {
    void** values;
    unsigned local_bytes;
  };
  // Lays out local memory and lists the values' addresses, which hold until the next change.
  Bound bind();

 private:
  struct Argument {
    std::vector<uint8_t> value;  // for a local accessor, its offset in the work-group's dynamic shared memory
    size_t local_bytes = 0;
  };
  std::vector<Argument> arguments_;
  std::vector<void*> addresses_;
};

}  // namespace sickle::cuda_adapter

// One image, loaded on one device.
struct ur_program_handle_t_ : sickle::cuda_adapter::CountedHandle {
  ur_program_handle_t_(ur_device_handle_t_& device, CUmodule module) : device(device), module(module, {&device}) {}

  ur_device_handle_t_& device;
  const sickle::cuda_adapter::Owned<CUmodule, &sickle::cuda_adapter::Driver::cuModuleUnload> module;
};

struct ur_kernel_handle_t_ : sickle::cuda_adapter::CountedHandle {
  // The calling thread's own: the run-time does not lock a kernel while it sets its arguments for a command buffer.
  sickle::cuda_adapter::Arguments& arguments() {
    const std::scoped_lock lock(mutex_);
    return arguments_[std::this_thread::get_id()];
  }

  sickle::cuda_adapter::Reference<ur_program_handle_t_> program;
  CUfunction function = nullptr;
  bool waits_for_predecessor = false;  // in its own code, so that its launch need not

 private:
  std::mutex mutex_;
  std::map<std::thread::id, sickle::cuda_adapter::Arguments> arguments_;
};

namespace sickle::cuda_adapter {

using Kernel = ur_kernel_handle_t_;

// The stream's device must be current. A kernel that is willing may start before the one that it follows has ended.
void launch(CUstream stream, const Kernel& kernel, const Grid& grid, Arguments& arguments, bool follows_kernel);

}  // namespace sickle::cuda_adapter
