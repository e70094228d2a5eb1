#include "cuda_adapter/device.hpp"

#include <array>
#include <string_view>
#include <vector>

#include "cuda_adapter/query.hpp"
#include "cuda_adapter/text.hpp"

CUcontext ur_device_handle_t_::context() {
  if (CUcontext made = context_.load(std::memory_order_acquire)) return made;
  const std::scoped_lock lock(context_mutex_);
  if (!context_) {
    CUcontext primary = nullptr;
    sickle::cuda_adapter::driver().cuDevicePrimaryCtxRetain(&primary, card.id);
    context_ = primary;
  }
  return context_;
}

namespace sickle::cuda_adapter {

int Card::attribute(CUdevice_attribute which) const {
  int value = 0;
  driver().cuDeviceGetAttribute(&value, which, id);
  return value;
}

int Card::capability() const {
  return 10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
         attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
}

std::string Card::capability_text() const {
  const int number = capability();
  return std::to_string(number / 10) + "." + std::to_string(number % 10);
}

std::string Card::name() const {
  char name[256] = "";
  driver().cuDeviceGetName(name, sizeof name, id);
  return name;
}

std::string Card::pci_address() const {
  char address[32] = "";
  driver().cuDeviceGetPCIBusId(address, sizeof address, id);
  return lower_case(address);  // as Linux writes it
}

size_t Card::memory_bytes() const {
  size_t bytes = 0;
  driver().cuDeviceTotalMem(&bytes, id);
  return bytes;
}

Stream make_stream(Device& device) {
  const CurrentDevice current(device);
  CUstream stream = nullptr;
  driver().cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING);
  return {stream, {&device}};
}

namespace {

constexpr uint32_t nvidia_pci_vendor = 0x10de;

size_t free_memory_bytes(Device& device) {
  const CurrentDevice current(device);
  size_t free = 0;
  size_t total = 0;
  driver().cuMemGetInfo(&free, &total);
  return free;
}

std::string driver_version() {
  int version = 0;
  driver().cuDriverGetVersion(&version);
  return "CUDA " + std::to_string(version / 1000) + "." + std::to_string(version % 1000 / 10);
}

ur_result_t describe(Device& device, ur_device_info_t key, Answer answer) {
  const Card& card = device.card;
  const auto count = [&](CUdevice_attribute which) { return answer.value<uint32_t>(card.attribute(which)); };
  const auto extents = [&](auto... which) {
    return answer.list<size_t>(std::array{static_cast<size_t>(card.attribute(which))...});
  };
  switch (key) {
    case UR_DEVICE_INFO_TYPE: return answer.value<ur_device_type_t>(UR_DEVICE_TYPE_GPU);
    case UR_DEVICE_INFO_PLATFORM: return answer.value<ur_platform_handle_t>(device.platform);
    case UR_DEVICE_INFO_PARENT_DEVICE: return answer.value<ur_device_handle_t>(nullptr);
    case UR_DEVICE_INFO_SUPPORTED_PARTITIONS: return answer.list<ur_device_partition_t>({});
    case UR_DEVICE_INFO_NAME: return answer.text(card.name());
    case UR_DEVICE_INFO_VENDOR: return answer.text("NVIDIA Corporation");
    case UR_DEVICE_INFO_VENDOR_ID: return answer.value<uint32_t>(nvidia_pci_vendor);
    case UR_DEVICE_INFO_PCI_ADDRESS: return answer.text(card.pci_address());
    case UR_DEVICE_INFO_DRIVER_VERSION: return answer.text(driver_version());
    case UR_DEVICE_INFO_VERSION:
    case UR_DEVICE_INFO_BACKEND_RUNTIME_VERSION: return answer.text(card.capability_text());
    case UR_DEVICE_INFO_EXTENSIONS:
      return answer.text("cl_khr_fp16 cl_khr_fp64 sickle_image_" + device.architecture.name());

    case UR_DEVICE_INFO_MAX_COMPUTE_UNITS:
    case UR_DEVICE_INFO_NUM_COMPUTE_UNITS: return count(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
    case UR_DEVICE_INFO_SUB_GROUP_SIZES_INTEL: return count(CU_DEVICE_ATTRIBUTE_WARP_SIZE);
    case UR_DEVICE_INFO_MAX_WORK_ITEM_DIMENSIONS: return answer.value<uint32_t>(3);
    case UR_DEVICE_INFO_MAX_WORK_GROUP_SIZE: return extents(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK);
    case UR_DEVICE_INFO_MAX_WORK_ITEM_SIZES:
      return extents(CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X, CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y,
                     CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z);
    case UR_DEVICE_INFO_MAX_WORK_GROUPS_3D:
      return extents(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X, CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y,
                     CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z);

    case UR_DEVICE_INFO_GLOBAL_MEM_SIZE:
    case UR_DEVICE_INFO_MAX_MEM_ALLOC_SIZE: return answer.value<uint64_t>(card.memory_bytes());
    // Asking whether the device has this aspect must not make its context.
    case UR_DEVICE_INFO_GLOBAL_MEM_FREE:
      return answer.value<uint64_t>(answer.wants_value() ? free_memory_bytes(device) : 0);
    case UR_DEVICE_INFO_GLOBAL_MEM_CACHE_SIZE:
      return answer.value<uint64_t>(card.attribute(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE));
    case UR_DEVICE_INFO_LOCAL_MEM_SIZE: return answer.value<uint64_t>(card.local_memory_bytes());
    case UR_DEVICE_INFO_LOCAL_MEM_TYPE: return answer.value<ur_device_local_mem_type_t>(UR_DEVICE_LOCAL_MEM_TYPE_LOCAL);
    case UR_DEVICE_INFO_HOST_UNIFIED_MEMORY:
      return answer.value<ur_bool_t>(card.attribute(CU_DEVICE_ATTRIBUTE_INTEGRATED) != 0);
    case UR_DEVICE_INFO_USM_HOST_SUPPORT:
    case UR_DEVICE_INFO_USM_DEVICE_SUPPORT:
      return answer.value<ur_device_usm_access_capability_flags_t>(UR_DEVICE_USM_ACCESS_CAPABILITY_FLAG_ACCESS);

    case UR_DEVICE_INFO_AVAILABLE:
    case UR_DEVICE_INFO_COMPILER_AVAILABLE:
    case UR_DEVICE_INFO_LINKER_AVAILABLE:
    case UR_DEVICE_INFO_ATOMIC_64:
    case UR_DEVICE_INFO_USE_NATIVE_ASSERT:
    case UR_DEVICE_INFO_USM_P2P_SUPPORT_EXP:
    case UR_DEVICE_INFO_COMMAND_BUFFER_SUPPORT_EXP: return answer.value<ur_bool_t>(true);
    case UR_DEVICE_INFO_IMAGE_SUPPORT:
    case UR_DEVICE_INFO_BUILD_ON_SUBDEVICE:
    case UR_DEVICE_INFO_COMMAND_BUFFER_EVENT_SUPPORT_EXP:
    case UR_DEVICE_INFO_COMMAND_BUFFER_SUBGRAPH_SUPPORT_EXP: return answer.value<ur_bool_t>(false);
    // Sets of flags, all empty.
    case UR_DEVICE_INFO_QUEUE_PROPERTIES:
    case UR_DEVICE_INFO_USM_SINGLE_SHARED_SUPPORT:
    case UR_DEVICE_INFO_USM_CROSS_SHARED_SUPPORT:
    case UR_DEVICE_INFO_USM_SYSTEM_SHARED_SUPPORT:
    case UR_DEVICE_INFO_KERNEL_LAUNCH_CAPABILITIES:
    case UR_DEVICE_INFO_COMMAND_BUFFER_UPDATE_CAPABILITIES_EXP: return answer.value<uint32_t>(0);
    default: return Answer::unknown_key;
  }
}

void select_image(Device* device, const ur_device_binary_t* offers, uint32_t count, uint32_t* selected) {
  std::vector<uint32_t> for_nvidia;
  for (uint32_t i = 0; i < count; ++i)
    if (std::string_view(offers[i].pDeviceTargetSpec) == UR_DEVICE_BINARY_TARGET_NVPTX64) for_nvidia.push_back(i);
  *selected = for_nvidia[offer_position(device->architecture, for_nvidia.size())];
}

ur_result_t describe_peer(Device* device, Device* peer, ur_exp_peer_info_t key, size_t capacity, void* value,
                          size_t* size) {
  int accessible = 0;  // and so no atomics are promised
  if (key == UR_EXP_PEER_INFO_UR_PEER_ACCESS_SUPPORT)
    driver().cuDeviceCanAccessPeer(&accessible, device->card.id, peer->card.id);
  return Answer(capacity, value, size).value<int>(accessible);
}

void enable_peer_access(Device* device, Device* peer) {
  const CurrentDevice current(*device);
  // The host shares the primary contexts, and may have been first.
  driver().cuCtxEnablePeerAccess.succeeds_unless(CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED, peer->context(), 0);
}

}  // namespace

void add_device_entries(DispatchTable& table) {
  SICKLE_IMPLEMENT(table, urDeviceRetain, nothing_to_do);
  SICKLE_IMPLEMENT(table, urDeviceRelease, nothing_to_do);
  SICKLE_IMPLEMENT(table, urDeviceGetInfo, get_info<describe>);
  SICKLE_IMPLEMENT(table, urDeviceSelectBinary, select_image);
  SICKLE_IMPLEMENT(table, urUsmP2PPeerAccessGetInfoExp, describe_peer);
  SICKLE_IMPLEMENT(table, urUsmP2PEnablePeerAccessExp, enable_peer_access);
}

}  // namespace sickle::cuda_adapter
