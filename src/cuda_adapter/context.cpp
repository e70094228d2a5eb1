// A SYCL context: some devices, and the unified shared memory allocated for them.
#include <map>
#include <mutex>
#include <vector>

#include "cuda_adapter/device.hpp"
#include "cuda_adapter/query.hpp"

namespace sickle::cuda_adapter {
namespace {

struct Allocation {
  ur_usm_type_t type;
  Device* device;  // for pinned memory, the one whose context made it
  void* block;     // as the driver gave it, before alignment
  size_t bytes;
};

void* allocate_block(ur_usm_type_t type, Device& device, size_t bytes) {
  const CurrentDevice current(device);
  if (type == UR_USM_TYPE_HOST) {
    void* block = nullptr;
    driver().cuMemHostAlloc(&block, bytes, CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP);
    return block;
  }
  CUdeviceptr block = 0;
  driver().cuMemAlloc(&block, bytes);
  return reinterpret_cast<void*>(block);
}

void free_block(const Allocation& allocation) {
  if (allocation.type == UR_USM_TYPE_HOST)
    Destroy<void*, &Driver::cuMemFreeHost>{allocation.device}(allocation.block);
  else
    Destroy<CUdeviceptr, &Driver::cuMemFree>{allocation.device}(reinterpret_cast<CUdeviceptr>(allocation.block));
}

}  // namespace
}  // namespace sickle::cuda_adapter

struct ur_context_handle_t_ : sickle::cuda_adapter::CountedHandle {
  explicit ur_context_handle_t_(std::span<const ur_device_handle_t> devices)
      : devices(devices.begin(), devices.end()) {}
  ~ur_context_handle_t_() {
    for (const auto& [address, allocation] : allocations) free_block(allocation);
  }

  const std::vector<ur_device_handle_t> devices;
  std::mutex mutex;
  std::map<uintptr_t, sickle::cuda_adapter::Allocation> allocations;  // by the address that the caller has
};

namespace sickle::cuda_adapter {
namespace {

using Context = ur_context_handle_t_;

constexpr size_t driver_alignment = 256;

void create(uint32_t count, Device* const* devices, const ur_context_properties_t*, Context** context) {
  *context = new Context({devices, count});
}

ur_result_t describe(Context& context, ur_context_info_t key, Answer answer) {
  switch (key) {
    case UR_CONTEXT_INFO_NUM_DEVICES: return answer.value<uint32_t>(context.devices.size());
    case UR_CONTEXT_INFO_DEVICES: return answer.list<ur_device_handle_t>(context.devices);
    case UR_CONTEXT_INFO_REFERENCE_COUNT: return answer.value<uint32_t>(context.references);
    case UR_CONTEXT_INFO_USM_MEMCPY2D_SUPPORT:
    case UR_CONTEXT_INFO_USM_FILL2D_SUPPORT: return answer.value<ur_bool_t>(false);
    default: return Answer::unknown_key;
  }
}

// The run-time turns any failure here into a null pointer.
void* allocate(Context& context, ur_usm_type_t type, Device& device, const ur_usm_desc_t* request, size_t bytes) {
  const size_t alignment = std::max<size_t>(request ? request->align : 0, driver_alignment);
  const size_t padding = alignment - driver_alignment;
  if (bytes > SIZE_MAX - padding) throw Error("the allocation is larger than the address space");
  void* const block = allocate_block(type, device, bytes + padding);
  const uintptr_t address = (reinterpret_cast<uintptr_t>(block) + alignment - 1) / alignment * alignment;
  const std::scoped_lock lock(context.mutex);
  context.allocations.emplace(address, Allocation{type, &device, block, bytes});
  return reinterpret_cast<void*>(address);
}

void allocate_pinned(Context* context, const ur_usm_desc_t* request, ur_usm_pool_handle_t, size_t bytes,
                     void** memory) {
  *memory = allocate(*context, UR_USM_TYPE_HOST, *context->devices.front(), request, bytes);
}

void allocate_on_device(Context* context, Device* device, const ur_usm_desc_t* request, ur_usm_pool_handle_t,
                        size_t bytes, void** memory) {
  *memory = allocate(*context, UR_USM_TYPE_DEVICE, *device, request, bytes);
}

void free_memory(Context* context, void* memory) {
  std::unique_lock lock(context->mutex);
  const auto entry = context->allocations.extract(reinterpret_cast<uintptr_t>(memory));
  lock.unlock();  // the driver may wait for the device
  if (!entry) throw Error("the pointer to free is not an allocation of this context");
  free_block(entry.mapped());
}

std::pair<uintptr_t, Allocation> allocation_holding(Context& context, uintptr_t address) {
  const std::scoped_lock lock(context.mutex);
  if (const auto next = context.allocations.upper_bound(address); next != context.allocations.begin())
    if (const auto& [start, allocation] = *std::prev(next); address - start < allocation.bytes)
      return {start, allocation};
  return {0, {.type = UR_USM_TYPE_UNKNOWN}};
}

ur_result_t describe_pointer(Context* context, const void* pointer, ur_usm_alloc_info_t key, size_t capacity,
                             void* value, size_t* size) {
  const auto [start, allocation] = allocation_holding(*context, reinterpret_cast<uintptr_t>(pointer));
  const Answer answer(capacity, value, size);
  switch (key) {
    case UR_USM_ALLOC_INFO_TYPE: return answer.value<ur_usm_type_t>(allocation.type);
    case UR_USM_ALLOC_INFO_BASE_PTR: return answer.value<void*>(reinterpret_cast<void*>(start));
    case UR_USM_ALLOC_INFO_SIZE: return answer.value<size_t>(allocation.bytes);
    case UR_USM_ALLOC_INFO_DEVICE: return answer.value<ur_device_handle_t>(allocation.device);
    default: return Answer::unknown_key;
  }
}

}  // namespace

void add_context_entries(DispatchTable& table) {
  SICKLE_IMPLEMENT(table, urContextCreate, create);
  SICKLE_IMPLEMENT(table, urContextRetain, retain);
  SICKLE_IMPLEMENT(table, urContextRelease, release);
  SICKLE_IMPLEMENT(table, urContextGetInfo, get_info<describe>);
  SICKLE_IMPLEMENT(table, urUSMHostAlloc, allocate_pinned);
  SICKLE_IMPLEMENT(table, urUSMDeviceAlloc, allocate_on_device);
  SICKLE_IMPLEMENT(table, urUSMFree, free_memory);
  SICKLE_IMPLEMENT(table, urUSMGetMemAllocInfo, describe_pointer);
}

}  // namespace sickle::cuda_adapter
