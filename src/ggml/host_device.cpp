#include "ggml/host_device.hpp"

#include <format>

#include "device/log.hpp"
#include "device/settings.hpp"
#include "device/text.hpp"
#include "ggml/backend.hpp"
#include "ggml/buffers.hpp"
#include "ggml/codebooks.hpp"
#include "ggml/lower.hpp"
#include "ggml/routine.hpp"
#include "ggml/split_buffers.hpp"
#include "ggml/tensors.hpp"

namespace sickle::plugin {
namespace {

void get_memory(ggml_backend_device* handle, size_t* free, size_t* total) {
  const HostDevice& device = HostDevice::of(handle);
  MemoryUse use{};
  device.attempt([&] { use = device.core.memory(); });
  *free = use.free;
  *total = use.total;
}

// The CPU passes for a GPU, or hosts would give it no layers.
enum ggml_backend_dev_type type_of(ggml_backend_device* handle) {
  return HostDevice::of(handle).core.info().integrated ? GGML_BACKEND_DEVICE_TYPE_IGPU : GGML_BACKEND_DEVICE_TYPE_GPU;
}

ggml_backend_buffer_type* host_buffer_type(ggml_backend_device* handle) {
  return settings().no_pinned ? nullptr : &HostDevice::of(handle).pinned_memory;
}

void get_properties(ggml_backend_device* handle, ggml_backend_dev_props* properties) {
  const HostDevice& device = HostDevice::of(handle);
  const DeviceInfo& info = device.core.info();
  properties->name = device.name.c_str();
  properties->description = info.description.c_str();
  properties->type = type_of(handle);
  properties->device_id = info.pci_id.empty() ? nullptr : info.pci_id.c_str();
  properties->caps = {.async = true, .host_buffer = host_buffer_type(handle) != nullptr, .events = true};
  allow_mmap(properties->caps);
  get_memory(handle, &properties->memory_free, &properties->memory_total);
}

bool supports(ggml_backend_device* handle, const ggml_tensor* tensor) {
  if (!computes(*tensor)) return true;
  HostDevice& device = HostDevice::of(handle);
  const auto can_plan = [&] {
    Node node;
    if (lower_node(*tensor, node)) return Engine::supports(node, device.core.info().caps);
    log(Level::debug, std::format("refused {}: Sickle does not know this op", lower_case(ggml_op_desc(tensor))));
    return false;
  };
  bool supported = false;
  device.attempt(
      [&] { supported = suits_its_buffers(*tensor, device) && device.accepted_nodes.check(*tensor, can_plan); });
  return supported;
}

bool can_use(ggml_backend_device* handle, ggml_backend_buffer_type* type) {
  return type == &HostDevice::of(handle).device_memory || (is_split(type) && type->device == handle);
}

// Whether there are enough tokens to pay for copying the op's weights from the host, on every run.
bool wants_to_offload(ggml_backend_device*, const ggml_tensor* node) {
  constexpr int64_t min_tokens = 32;
  switch (node->op) {
    case GGML_OP_GET_ROWS: return false;
    case GGML_OP_MUL_MAT: return node->ne[1] >= min_tokens;
    case GGML_OP_MUL_MAT_ID:
    case GGML_OP_ROPE:
    case GGML_OP_ROPE_BACK: return node->ne[2] >= min_tokens;
    default: return ggml_nrows(node) >= min_tokens;
  }
}

constexpr DeviceTable device_table{
    .name = [](ggml_backend_device* handle) { return HostDevice::of(handle).name.c_str(); },
    .description = [](ggml_backend_device* handle) { return HostDevice::of(handle).core.info().description.c_str(); },
    .memory = get_memory,
    .type = type_of,
    .properties = get_properties,
    .new_backend = [](ggml_backend_device* handle, const char*) { return new_backend(HostDevice::of(handle)); },
    .buffer_type = [](ggml_backend_device* handle) { return &HostDevice::of(handle).device_memory; },
    .host_buffer_type = host_buffer_type,
    .supports = supports,
    .can_use = can_use,
    .wants_to_offload = wants_to_offload,
    .new_event = new_event,
    .free_event = [](ggml_backend_device*, ggml_backend_event* event) { free_event(event); },
    .wait_for_event = [](ggml_backend_device*, ggml_backend_event* event) { wait_for_event(event); },
};

double mebibytes(size_t bytes) { return static_cast<double>(bytes) / (1 << 20); }

}  // namespace

HostDevice::HostDevice(ggml_backend_reg& registry, Device& core, size_t index)
    : ggml_backend_device{device_table, &registry},
      core(core),
      name(std::format("SYCL{}", index)),
      device_memory{device_memory_table, this},
      pinned_memory{pinned_memory_table, this} {}

HostDevice* HostDevice::holder_of(const ggml_tensor& tensor) {
  const ggml_backend_buffer* buffer = owner_of(tensor)->buffer;
  return buffer && allocator_of(buffer->type->table) == device_memory_table.allocate ? &of(*buffer) : nullptr;
}

std::shared_ptr<std::byte> HostDevice::allocate(size_t bytes) const {
  auto memory = core.allocate(bytes);
  if (!memory) throw OutOfMemory(bytes);
  return memory;
}

void HostDevice::check_weights(ggml_cgraph& graph) {
  if (lost_.empty()) return;
  for (const ggml_tensor* node : nodes_of(graph)) {
    for (const ggml_tensor* source : node->src) {
      const ggml_backend_buffer* buffer = source ? owner_of(*source)->buffer : nullptr;
      if (buffer && buffer->usage == GGML_BACKEND_BUFFER_USAGE_WEIGHTS &&
          lost_.overlaps({source->data, ggml_nbytes(source)}))
        throw std::runtime_error(std::format("the weights '{}' failed to reach the device", ggml_get_name(source)));
    }
  }
}

std::shared_ptr<Engine> HostDevice::engine() {
  const std::scoped_lock lock(engine_mutex_);
  auto engine = engine_.lock();
  if (!engine) engine_ = engine = std::make_shared<Engine>(core, read_codebooks());
  return engine;
}

bool HostDevice::answer_failures(uint64_t& answered) {
  if (answered == failures_) return false;
  answered_failures_ = answered = failures_;
  return true;
}

void HostDevice::report(const std::exception& error) const noexcept {
  try {
    std::string cause = error.what();
    if (const auto* shortage = dynamic_cast<const OutOfMemory*>(&error)) {
      const MemoryUse use = core.memory();
      cause += std::format(
          ": {:.1f} MiB were asked for, and {:.1f} of {:.1f} MiB are free. "
          "Try a smaller context, a smaller quantization, fewer layers on this device or more devices",
          mebibytes(shortage->bytes), mebibytes(use.free), mebibytes(use.total));
    }
    log(Level::error, std::format("{}: {}", name, cause));
  } catch (const std::exception&) {
    log(Level::error, error.what());
  }
}

}  // namespace sickle::plugin
