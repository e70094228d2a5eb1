#include "cuda_adapter/kernel.hpp"

#include <climits>
#include <cstring>
#include <numeric>
#include <string_view>

#include "cuda_adapter/query.hpp"

namespace sickle::cuda_adapter {
namespace {

using Program = ur_program_handle_t_;

// A kernel with this in its name promises to run griddepcontrol.wait before it touches what earlier kernels use.
constexpr std::string_view overlap_marker = "OverlapsPredecessor";
constexpr int first_capability_with_overlap = 90;

constexpr size_t local_alignment = 128;
constexpr size_t default_group_size = 256;

unsigned narrow(size_t value, const char* what) {
  if (value > INT_MAX) throw Error(std::to_string(value) + " " + what + " are more than one launch can have");
  return value;
}

void create_program(ur_context_handle_t, uint32_t count, Device** devices, const size_t* lengths,
                    const uint8_t** images, const ur_program_properties_t*, Program** program) {
  if (count != 1) throw Error("a program is built for one device at a time");
  Device& device = *devices[0];
  // The image was chosen by its position alone. The host plans for one architecture, so no other will do.
  if (const Architecture found = architecture_of({images[0], lengths[0]}); found != device.architecture)
    throw Error("expected the kernel's image for " + device.architecture.name() + " but got the one for " +
                found.name() + ": its targets are not the adapter's, " + built_architecture_names());
  const CurrentDevice current(device);
  CUmodule module = nullptr;
  driver().cuModuleLoadData(&module, images[0]);
  *program = new Program(device, module);
}

int attribute(const Kernel& kernel, CUfunction_attribute which) {
  const CurrentDevice current(kernel.program->device);
  int value = 0;
  driver().cuFuncGetAttribute(&value, which, kernel.function);
  return value;
}

void create_kernel(Program* program, const char* name, Kernel** created) {
  Device& device = program->device;
  auto kernel = std::make_unique<Kernel>();
  kernel->program = share(program);
  // An older image has no wait in it, whichever card runs it.
  kernel->waits_for_predecessor = device.architecture.capability >= first_capability_with_overlap &&
                                  std::string_view(name).contains(overlap_marker);

  const CurrentDevice current(device);
  driver().cuModuleGetFunction(&kernel->function, program->module.get(), name);
  driver().cuFuncSetAttribute(
      kernel->function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
      device.card.local_memory_bytes() - attribute(*kernel, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES));
  // Two kernels share a multiprocessor only if they agree on its split between cache and shared memory.
  driver().cuFuncSetAttribute(kernel->function, CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT,
                              CU_SHAREDMEM_CARVEOUT_MAX_SHARED);
  *created = kernel.release();
}

ur_result_t describe_group(Kernel* kernel, Device*, ur_kernel_group_info_t key, size_t capacity, void* value,
                           size_t* size) {
  const Answer answer(capacity, value, size);
  switch (key) {
    case UR_KERNEL_GROUP_INFO_WORK_GROUP_SIZE:
      return answer.value<size_t>(attribute(*kernel, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK));
    // Asked before a launch over a plain range. Zeros leave the choice to Grid.
    case UR_KERNEL_GROUP_INFO_COMPILE_WORK_GROUP_SIZE: return answer.list<size_t>(std::array<size_t, 3>{});
    default: return Answer::unknown_key;
  }
}

void set_value(Kernel* kernel, uint32_t index, size_t bytes, const ur_kernel_arg_value_properties_t*,
               const void* value) {
  kernel->arguments().set_value(index, value, bytes);
}

void set_pointer(Kernel* kernel, uint32_t index, const ur_kernel_arg_pointer_properties_t*, const void* pointer) {
  kernel->arguments().set_value(index, &pointer, sizeof pointer);
}

void set_local(Kernel* kernel, uint32_t index, size_t bytes, const ur_kernel_arg_local_properties_t*) {
  kernel->arguments().set_local(index, bytes);
}

}  // namespace

Grid::Grid(uint32_t dimensions, const size_t* offset, const size_t* global, const size_t* local) {
  for (uint32_t d = 0; d < dimensions; ++d) {
    if (offset && offset[d] != 0) throw Error("a launch cannot have a global offset");
    const size_t size = local ? local[d] : std::gcd(global[d], d == 0 ? default_group_size : 1);
    if (size == 0 || global[d] % size != 0)
      throw Error(std::to_string(global[d]) + " work-items do not divide into groups of " + std::to_string(size));
    group_size[d] = narrow(size, "work-items in a group");
    groups[d] = narrow(global[d] / size, "work-groups");
  }
}

void Arguments::set_value(uint32_t index, const void* value, size_t bytes) {
  if (index >= arguments_.size()) arguments_.resize(index + 1);
  const auto* const first = static_cast<const uint8_t*>(value);
  arguments_[index].value.assign(first, first + bytes);
  arguments_[index].local_bytes = 0;
}

void Arguments::set_local(uint32_t index, size_t bytes) {
  const uint32_t offset = 0;
  set_value(index, &offset, sizeof offset);
  arguments_[index].local_bytes = bytes;
}

Arguments::Bound Arguments::bind() {
  addresses_.clear();
  unsigned local_bytes = 0;
  for (Argument& argument : arguments_) {
    if (argument.local_bytes != 0) {
      const uint32_t offset = (local_bytes + local_alignment - 1) / local_alignment * local_alignment;
      std::memcpy(argument.value.data(), &offset, sizeof offset);
      local_bytes = narrow(offset + argument.local_bytes, "bytes of local memory");
    }
    addresses_.push_back(argument.value.data());
  }
  return {addresses_.data(), local_bytes};
}

void launch(CUstream stream, const Kernel& kernel, const Grid& grid, Arguments& arguments, bool follows_kernel) {
  if (grid.empty()) return;
  const Arguments::Bound bound = arguments.bind();
  CUlaunchAttribute start_early{.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION};
  start_early.value.programmaticStreamSerializationAllowed = 1;
  const CUlaunchConfig config{.gridDimX = grid.groups[0],
                              .gridDimY = grid.groups[1],
                              .gridDimZ = grid.groups[2],
                              .blockDimX = grid.group_size[0],
                              .blockDimY = grid.group_size[1],
                              .blockDimZ = grid.group_size[2],
                              .sharedMemBytes = bound.local_bytes,
                              .hStream = stream,
                              .attrs = &start_early,
                              .numAttrs = follows_kernel && kernel.waits_for_predecessor ? 1u : 0u};
  driver().cuLaunchKernelEx(&config, kernel.function, bound.values, nullptr);
}

void add_kernel_entries(DispatchTable& table) {
  SICKLE_IMPLEMENT(table, urProgramCreateWithBinary, create_program);
  SICKLE_IMPLEMENT(table, urProgramBuild, nothing_to_do);
  SICKLE_IMPLEMENT(table, urProgramBuildExp, nothing_to_do);
  SICKLE_IMPLEMENT(table, urProgramRetain, retain);
  SICKLE_IMPLEMENT(table, urProgramRelease, release);
  SICKLE_IMPLEMENT(table, urKernelCreate, create_kernel);
  SICKLE_IMPLEMENT(table, urKernelRetain, retain);
  SICKLE_IMPLEMENT(table, urKernelRelease, release);
  SICKLE_IMPLEMENT(table, urKernelGetGroupInfo, describe_group);
  SICKLE_IMPLEMENT(table, urKernelSetExecInfo, nothing_to_do);
  SICKLE_IMPLEMENT(table, urKernelSetArgValue, set_value);
  SICKLE_IMPLEMENT(table, urKernelSetArgPointer, set_pointer);
  SICKLE_IMPLEMENT(table, urKernelSetArgLocal, set_local);
}

}  // namespace sickle::cuda_adapter
