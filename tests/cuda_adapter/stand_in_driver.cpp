// A libcuda.so.1 without a GPU. It is compiled against cuda.h, which gives its symbols their versioned names.
#pragma GCC visibility push(default)
#include <cuda.h>
#pragma GCC visibility pop

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string_view>
#include <utility>

#include "stand_in_driver.hpp"

namespace {

using Work = std::function<void()>;

// A stream's work. It outlives the stream while events refer to it.
struct Timeline {
  size_t end() const { return finished + pending.size(); }
  void run_to(size_t position) {
    for (; finished < position; ++finished) {
      pending.front()();
      pending.pop_front();
    }
  }

  std::deque<Work> pending;
  size_t finished = 0;
};

struct Object {
  virtual ~Object() = default;
  int device = 0;
};

}  // namespace

struct CUctx_st {
  int device;
  std::set<CUcontext> peers;
};
struct CUgraph_st : Object {
  std::vector<Work> nodes;
  bool ends_with_kernel = false;
};
struct CUgraphExec_st : Object {
  std::vector<Work> nodes;
};
struct CUstream_st : Object {
  bool ends_with_kernel = false;
  std::shared_ptr<Timeline> timeline = std::make_shared<Timeline>();
  CUgraph capture = nullptr;
};
struct CUevent_st : Object {
  std::shared_ptr<Timeline> timeline;
  size_t position = 0;
};
struct CUfunc_st {
  CUmodule module;
  std::string name;
  int local_limit = 48 << 10;
  int carve_out = CU_SHAREDMEM_CARVEOUT_DEFAULT;
};
struct CUmod_st : Object {
  std::string_view image;
  std::string target;
  std::deque<CUfunc_st> functions;
};

namespace {

struct Block {
  CUmemorytype type;
  int device;
  size_t bytes;
};

struct State {
  std::mutex mutex;
  stand_in::Control control;
  bool initialized = false;
  std::map<int, CUctx_st> contexts;
  std::map<const void*, std::unique_ptr<Object>> objects;
  std::map<void*, Block> blocks;
};

// Never destroyed, since the SYCL run-time calls the driver while the process exits.
State& state() {
  static auto* const state = new State;
  return *state;
}

struct ContextStack {
  std::array<CUcontext, 8> contexts;
  size_t depth;
};
thread_local ContextStack stack;

struct Misuse {
  const char* rule;
};

void require(bool condition, const char* rule) {
  if (!condition) throw Misuse{rule};
}

// Runs a driver call's body, unless the test wants the call to fail. A body returns a result or nothing.
template <class Body>
CUresult call(const Body& body, const char* name = __builtin_FUNCTION()) {
  const std::scoped_lock lock(state().mutex);
  stand_in::Control& control = state().control;
  if (control.has_shut_down) return CUDA_ERROR_DEINITIALIZED;
  control.calls.emplace_back(name);
  if (control.failing_call == control.calls.size() - 1) return control.failure;
  try {
    if constexpr (std::is_void_v<decltype(body())>) {
      body();
      return CUDA_SUCCESS;
    } else {
      return body();
    }
  } catch (const Misuse& misuse) {
    control.misuses.push_back(std::string(name) + ": " + misuse.rule);
    return CUDA_ERROR_INVALID_VALUE;
  }
}

int capability(CUdevice device) {
  require(state().initialized, "cuInit comes first");
  require(device >= 0 && std::cmp_less(device, state().control.capabilities.size()), "the device exists");
  return state().control.capabilities[device];
}

int current_device() {
  require(stack.depth > 0, "a context is current");
  return stack.contexts[stack.depth - 1]->device;
}

template <class T>
T* make() {
  auto object = std::make_unique<T>();
  object->device = current_device();
  T* const handle = object.get();
  state().objects[handle] = std::move(object);
  ++state().control.live_objects;
  return handle;
}

template <class T>
T& alive(T* handle) {
  require(state().objects.contains(handle), "the object is alive");
  return *handle;
}

template <class T>
T& own(T* handle) {
  require(alive(handle).device == current_device(), "the object's context is current");
  return *handle;
}

template <class T>
void destroy(T* handle) {
  state().objects.erase(&own(handle));
  --state().control.live_objects;
}

void enqueue(CUstream stream, Work work, bool is_kernel = false) {
  if (CUgraph graph = own(stream).capture) {
    graph->nodes.push_back(std::move(work));
    graph->ends_with_kernel = is_kernel;
  } else {
    stream->timeline->pending.push_back(std::move(work));
    stream->ends_with_kernel = is_kernel;
  }
}

size_t free_bytes() {
  size_t free = stand_in::memory_bytes;
  for (const auto& [address, block] : state().blocks)
    if (block.type == CU_MEMORYTYPE_DEVICE && block.device == current_device()) free -= block.bytes;
  return free;
}

CUresult allocate(void** address, CUmemorytype type, size_t bytes) {
  require(bytes > 0, "an allocation is not empty");
  if (bytes > free_bytes()) return CUDA_ERROR_OUT_OF_MEMORY;
  *address = operator new(bytes, std::align_val_t{256});
  state().blocks[*address] = {type, current_device(), bytes};
  ++state().control.live_objects;
  return CUDA_SUCCESS;
}

void deallocate(void* address, CUmemorytype type) {
  const auto entry = state().blocks.extract(address);
  require(entry && entry.mapped().type == type, "the address is an allocation of this kind");
  require(entry.mapped().device == current_device(), "the allocation's context is current");
  operator delete(address, std::align_val_t{256});
  --state().control.live_objects;
}

template <class Word>
void enqueue_fill(CUstream stream, CUdeviceptr to, Word value, size_t width, size_t height = 1, size_t pitch = 0) {
  require(to % sizeof(Word) == 0, "the address is aligned");
  enqueue(stream, [=] {
    for (size_t row = 0; row < height; ++row) std::fill_n(reinterpret_cast<Word*>(to + row * pitch), width, value);
  });
}

int device_attribute(CUdevice_attribute attribute, int capability) {
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return capability / 10;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return capability % 10;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return stand_in::multiprocessors;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: return stand_in::local_memory_bytes;
    case CU_DEVICE_ATTRIBUTE_WARP_SIZE: return 32;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X:
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y: return 1024;
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z: return 64;
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X: return INT32_MAX;
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y:
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z: return UINT16_MAX;
    case CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE: return 50 << 20;
    case CU_DEVICE_ATTRIBUTE_INTEGRATED: return 0;
    default: throw Misuse{"the stand-in knows the attribute"};
  }
}

// The size of a fat binary is its header's 16 bytes and the count in the second half of them.
std::string_view fat_binary(const void* image) {
  std::array<uint64_t, 2> header{};
  std::memcpy(header.data(), image, sizeof header);
  return {static_cast<const char*>(image), sizeof header + header[1]};
}

// Read from the PTX's text, so that it is a second opinion on the adapter's reading of the header.
std::string ptx_target(std::string_view image) {
  constexpr std::string_view directive = ".target ";
  require(image.contains(directive), "the image has PTX");
  image.remove_prefix(image.find(directive) + directive.size());
  return std::string(image.substr(0, image.find_first_not_of("sm_0123456789a")));
}

int target_capability(const std::string& target) { return std::stoi(target.substr(std::strlen("sm_"))); }

}  // namespace

stand_in::Control* stand_in_control() { return &state().control; }

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): cuda.h has its own style

CUresult cuGetErrorName(CUresult error, const char** name) {
  *name = error == CUDA_ERROR_ECC_UNCORRECTABLE ? "CUDA_ERROR_ECC_UNCORRECTABLE" : nullptr;
  return *name ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorString(CUresult error, const char** text) {
  *text = error == CUDA_ERROR_ECC_UNCORRECTABLE ? "the stand-in's memory is bad" : nullptr;
  return *text ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuInit(unsigned) {
  return call([] {
    state().initialized = !state().control.capabilities.empty();
    return state().initialized ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
  });
}

CUresult cuDriverGetVersion(int* version) {
  return call([&] { *version = 12080; });
}

CUresult cuDeviceGetCount(int* count) {
  return call([&] { *count = state().control.capabilities.size(); });
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  return call([&] { *device = ordinal; });
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  return call([&] { *value = device_attribute(attribute, capability(device)); });
}

CUresult cuDeviceGetName(char* name, int capacity, CUdevice device) {
  return call([&] { std::snprintf(name, capacity, "Stand-in %d", device); });
}

CUresult cuDeviceGetPCIBusId(char* address, int capacity, CUdevice device) {
  return call([&] { std::snprintf(address, capacity, "0000:%02X:00.0", 0x1a + device); });
}

CUresult cuDeviceTotalMem(size_t* bytes, CUdevice) {
  return call([&] { *bytes = stand_in::memory_bytes; });
}

CUresult cuDeviceCanAccessPeer(int* accessible, CUdevice device, CUdevice peer) {
  return call([&] { *accessible = device != peer; });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  return call([&] {
    *context = &state().contexts.try_emplace(device, CUctx_st{device}).first->second;
    state().control.retained_devices.push_back(device);
  });
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  *context = stack.depth > 0 ? stack.contexts[stack.depth - 1] : nullptr;
  return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
  return call([&] {
    require(context && stack.depth < stack.contexts.size(), "pushes are of contexts, and are popped");
    stack.contexts[stack.depth++] = context;
  });
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  // Pops even when it reports a failure, or one test's would spoil the next.
  *context = stack.depth > 0 ? stack.contexts[--stack.depth] : nullptr;
  return call([&] { require(*context, "a context is current"); });
}

CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned) {
  return call([&] {
    require(peer->device != current_device(), "the peer is another device");
    const bool is_new = state().contexts[current_device()].peers.insert(peer).second;
    return is_new ? CUDA_SUCCESS : CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED;
  });
}

CUresult cuMemGetInfo(size_t* free, size_t* total) {
  return call([&] {
    *free = free_bytes();
    *total = stand_in::memory_bytes;
  });
}

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  return call([&] { return allocate(reinterpret_cast<void**>(address), CU_MEMORYTYPE_DEVICE, bytes); });
}

CUresult cuMemHostAlloc(void** address, size_t bytes, unsigned flags) {
  return call([&] {
    require(flags & CU_MEMHOSTALLOC_PORTABLE, "pinned memory serves every device");
    return allocate(address, CU_MEMORYTYPE_HOST, bytes);
  });
}

CUresult cuMemFree(CUdeviceptr address) {
  return call([&] { deallocate(reinterpret_cast<void*>(address), CU_MEMORYTYPE_DEVICE); });
}

CUresult cuMemFreeHost(void* address) {
  return call([&] { deallocate(address, CU_MEMORYTYPE_HOST); });
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return call([&] {
    enqueue(stream, [=] { std::memcpy(reinterpret_cast<void*>(to), reinterpret_cast<void*>(from), bytes); });
  });
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t count, CUstream stream) {
  return call([&] { enqueue_fill(stream, to, value, count); });
}

CUresult cuMemsetD16Async(CUdeviceptr to, unsigned short value, size_t count, CUstream stream) {
  return call([&] { enqueue_fill(stream, to, value, count); });
}

CUresult cuMemsetD32Async(CUdeviceptr to, unsigned value, size_t count, CUstream stream) {
  return call([&] { enqueue_fill(stream, to, value, count); });
}

CUresult cuMemsetD2D8Async(CUdeviceptr to, size_t pitch, unsigned char value, size_t width, size_t height,
                           CUstream stream) {
  return call([&] { enqueue_fill(stream, to, value, width, height, pitch); });
}

CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
  return call([&] {
    require(flags & CU_STREAM_NON_BLOCKING, "streams leave the host's default stream alone");
    *stream = make<CUstream_st>();
  });
}

CUresult cuStreamDestroy(CUstream stream) {
  return call([&] {
    if (own(stream).capture) destroy(stream->capture);
    destroy(stream);
  });
}

CUresult cuStreamQuery(CUstream stream) {
  return call([&] { return own(stream).timeline->pending.empty() ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY; });
}

CUresult cuStreamSynchronize(CUstream stream) {
  return call([&] {
    require(!own(stream).capture, "the stream is not capturing");
    stream->timeline->run_to(stream->timeline->end());
  });
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned) {
  return call([&] { enqueue(stream, [mark = alive(event)] { mark.timeline->run_to(mark.position); }); });
}

CUresult cuEventCreate(CUevent* event, unsigned) {
  return call([&] { *event = make<CUevent_st>(); });
}

CUresult cuEventDestroy(CUevent event) {
  return call([&] { destroy(event); });
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  return call([&] {
    own(event).timeline = own(stream).timeline;
    event->position = stream->timeline->end();
  });
}

CUresult cuEventQuery(CUevent event) {
  return call([&] { return own(event).timeline->finished >= event->position ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY; });
}

CUresult cuEventSynchronize(CUevent event) {
  return call([&] { own(event).timeline->run_to(event->position); });
}

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  return call([&] {
    const std::string target = ptx_target(fat_binary(image));
    const int card = capability(current_device());
    require(target.ends_with('a') ? card == target_capability(target) : card >= target_capability(target),
            "the card can run the image");
    *module = make<CUmod_st>();
    ++state().control.live_modules;
    (*module)->image = fat_binary(image);
    (*module)->target = target;
  });
}

CUresult cuModuleUnload(CUmodule module) {
  return call([&] {
    destroy(module);
    --state().control.live_modules;
  });
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  return call([&] {
    require(own(module).image.contains(name), "the image has the kernel");
    *function = &module->functions.emplace_back(CUfunc_st{module, name});
  });
}

CUresult cuFuncGetAttribute(int* value, CUfunction_attribute attribute, CUfunction function) {
  return call([&] {
    own(function->module);
    const std::map<CUfunction_attribute, int> known{{CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, stand_in::static_local_bytes},
                                                    {CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, 1024}};
    require(known.contains(attribute), "the stand-in knows the attribute");
    *value = known.at(attribute);
  });
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
  return call([&] {
    own(function->module);
    if (attribute == CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT) {
      function->carve_out = value;
      return;
    }
    require(attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, "the stand-in knows the attribute");
    require(value + stand_in::static_local_bytes <= stand_in::local_memory_bytes, "the limit fits the card");
    function->local_limit = value;
  });
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction function, void** arguments, void**) {
  return call([&] {
    const stand_in::Launch launch{
        .kernel = function->name,
        .target = own(function->module).target,
        .device = current_device(),
        .groups = {config->gridDimX, config->gridDimY, config->gridDimZ},
        .group_size = {config->blockDimX, config->blockDimY, config->blockDimZ},
        .local_bytes = config->sharedMemBytes,
        .prefers_shared_memory = function->carve_out == CU_SHAREDMEM_CARVEOUT_MAX_SHARED,
        .overlaps = config->numAttrs == 1 &&
                    config->attrs[0].id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION &&
                    config->attrs[0].value.programmaticStreamSerializationAllowed};
    require(std::ranges::min(launch.groups) > 0, "the grid is not empty");
    const CUgraph_st* const capture = own(config->hStream).capture;
    require(!launch.overlaps || (capture ? capture->ends_with_kernel : config->hStream->ends_with_kernel),
            "an overlapping kernel follows a kernel");
    if (std::cmp_greater(launch.local_bytes, function->local_limit)) return CUDA_ERROR_INVALID_VALUE;
    const auto run = [launch, module = function->module, effect = state().control.emulate(arguments)] {
      alive(module);
      effect();
      state().control.launches.push_back(launch);
    };
    enqueue(config->hStream, run, true);
    return CUDA_SUCCESS;
  });
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode) {
  return call([&] { own(stream).capture = make<CUgraph_st>(); });
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
  return call([&] { *graph = &alive(std::exchange(own(stream).capture, nullptr)); });
}

CUresult cuGraphInstantiate(CUgraphExec* executable, CUgraph graph, unsigned long long) {
  return call([&] {
    const std::vector<Work>& nodes = own(graph).nodes;
    *executable = make<CUgraphExec_st>();
    (*executable)->nodes = nodes;
  });
}

CUresult cuGraphDestroy(CUgraph graph) {
  return call([&] { destroy(graph); });
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  return call([&] {
    for (const Work& node : own(executable).nodes) enqueue(stream, node);
  });
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
  return call([&] { destroy(executable); });
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
