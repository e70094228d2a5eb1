#include "ggml/buffers.hpp"

#include <cstring>
#include <format>

#include "ggml/host_device.hpp"
#include "ggml/tensors.hpp"

namespace sickle::plugin {
namespace {

// A buffer's context.
using Memory = std::shared_ptr<std::byte>;

void free_buffer(ggml_backend_buffer* buffer) { delete static_cast<Memory*>(buffer->context); }
void* base_of(ggml_backend_buffer* buffer) { return static_cast<Memory*>(buffer->context)->get(); }
size_t alignment_of(ggml_backend_buffer_type*) { return Device::alignment; }

template <class Work>
void overwrite(ggml_backend_buffer* buffer, void* start, size_t bytes, const Work& work) {
  HostDevice& device = HostDevice::of(*buffer);
  device.overwrite(start, bytes, [&] { work(device.core, start); });
}

// A device does everything in order, so only what touches the host's memory has to be waited for.
void fill(ggml_backend_buffer* buffer, ggml_tensor* tensor, uint8_t value, size_t offset, size_t bytes) {
  overwrite(buffer, bytes_of(tensor, offset), bytes, [&](Device& device, void* to) { device.fill(to, value, bytes); });
}

void clear(ggml_backend_buffer* buffer, uint8_t value) {
  const size_t bytes = buffer->bytes;
  overwrite(buffer, base_of(buffer), bytes, [&](Device& device, void* to) { device.fill(to, value, bytes); });
}

void write(ggml_backend_buffer* buffer, ggml_tensor* tensor, const void* from, size_t offset, size_t bytes) {
  overwrite(buffer, bytes_of(tensor, offset), bytes, [&](Device& device, void* to) { device.write(to, from, bytes); });
}

void read(ggml_backend_buffer* buffer, const ggml_tensor* tensor, void* to, size_t offset, size_t bytes) {
  HostDevice& device = HostDevice::of(*buffer);
  device.attempt_or_remember([&] { device.core.read(to, bytes_of(tensor, offset), bytes); });
}

// ggml takes what this declines through the host's memory.
bool copy(ggml_backend_buffer* buffer, const ggml_tensor* from, ggml_tensor* to) {
  const HostDevice* source = HostDevice::holder_of(*from);
  if (!source) return false;
  const size_t bytes = ggml_nbytes(from);
  overwrite(buffer, to->data, bytes,
            [&](Device& device, void* start) { device.copy_from(source->core, start, from->data, bytes); });
  return true;
}

// What was lost of this buffer must not be held against the next one at its address.
void free_device_buffer(ggml_backend_buffer* buffer) {
  overwrite(buffer, base_of(buffer), buffer->bytes, [](Device&, void*) {});
  free_buffer(buffer);
}

constexpr BufferTable device_buffer_table{
    .free = free_device_buffer,
    .base = base_of,
    .fill = fill,
    .write = write,
    .read = read,
    .copy = copy,
    .clear = clear,
};

constexpr BufferTable pinned_buffer_table{
    .free = free_buffer,
    .base = base_of,
    .fill = [](ggml_backend_buffer*, ggml_tensor* tensor, uint8_t value, size_t offset,
               size_t bytes) { std::memset(bytes_of(tensor, offset), value, bytes); },
    .write = [](ggml_backend_buffer*, ggml_tensor* tensor, const void* from, size_t offset,
                size_t bytes) { std::memcpy(bytes_of(tensor, offset), from, bytes); },
    .read = [](ggml_backend_buffer*, const ggml_tensor* tensor, void* to, size_t offset,
               size_t bytes) { std::memcpy(to, bytes_of(tensor, offset), bytes); },
    .clear = [](ggml_backend_buffer* buffer, uint8_t value) { std::memset(base_of(buffer), value, buffer->bytes); },
};

ggml_backend_buffer* allocate_on_device(ggml_backend_buffer_type* type, size_t bytes) {
  const HostDevice& device = HostDevice::of(type->device);
  ggml_backend_buffer* buffer = nullptr;
  device.attempt(
      [&] { buffer = ggml_backend_buffer_init(type, device_buffer_table, new Memory(device.allocate(bytes)), bytes); });
  return buffer;
}

ggml_backend_buffer* allocate_pinned(ggml_backend_buffer_type* type, size_t bytes) {
  const HostDevice& device = HostDevice::of(type->device);
  ggml_backend_buffer* buffer = nullptr;
  device.attempt([&] {
    if (Memory memory = device.core.allocate_pinned(bytes))
      buffer = ggml_backend_buffer_init(type, pinned_buffer_table, new Memory(std::move(memory)), bytes);
    else
      log(Level::warning, std::format("{}: cannot pin {} MiB, so transfers will be slower", device.name, bytes >> 20));
  });
  return buffer ? buffer : ggml_backend_buft_alloc_buffer(ggml_backend_cpu_buffer_type(), bytes);
}

}  // namespace

constexpr BufferTypeTable device_memory_table{
    .name = [](ggml_backend_buffer_type* type) { return HostDevice::of(type->device).name.c_str(); },
    .allocate = allocate_on_device,
    .alignment = alignment_of,
    .max_bytes = [](ggml_backend_buffer_type* type) { return HostDevice::of(type->device).core.info().max_allocation; },
};

constexpr BufferTypeTable pinned_memory_table{
    .name = [](ggml_backend_buffer_type*) { return "SYCL_Host"; },
    .allocate = allocate_pinned,
    .alignment = alignment_of,
    .is_host = [](ggml_backend_buffer_type*) { return true; },
};

}  // namespace sickle::plugin
