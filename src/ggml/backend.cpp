#include "ggml/backend.hpp"

#include <new>

#include "ggml/program_cache.hpp"
#include "ggml/reorder.hpp"
#include "ggml/tensors.hpp"

namespace sickle::plugin {
namespace {

ggml_guid guid = {0x53, 0x69, 0x63, 0x6b, 0x6c, 0x65, 0x4e, 0x1b, 0x9a, 0x27, 0xd4, 0x0c, 0x71, 0xe8, 0x35, 0xb6};

struct Backend : ggml_backend {
  static Backend& of(ggml_backend* backend) { return *static_cast<Backend*>(backend); }

  uint64_t answered_failures = HostDevice::of(device).answered_failures();
  Fleet fleet;
  ProgramCache programs{HostDevice::of(device), fleet};
  bool is_reading = false;  // a read may still be on its way to the host's memory
};

struct BackendEvent : ggml_backend_event {
  static BackendEvent& of(ggml_backend_event* event) { return *static_cast<BackendEvent*>(event); }

  std::shared_ptr<Event> mark;  // null until it is recorded
};

template <class Work>
void on_device(ggml_backend* backend, const Work& work) {
  HostDevice& device = HostDevice::of(backend->device);
  device.attempt_or_remember([&] { work(device.core); });
}

// Only memory that the device has pinned can be left to its queue. Other transfers finish with the host's side at once.
void write(ggml_backend* backend, ggml_tensor* tensor, const void* from, size_t offset, size_t bytes) {
  HostDevice& device = HostDevice::of(backend->device);
  const bool is_reading = Backend::of(backend).is_reading;
  if (!device.holds(*tensor)) {
    ggml_backend_synchronize(backend);
    ggml_backend_tensor_set(tensor, from, offset, bytes);
    return;
  }
  std::byte* to = bytes_of(tensor, offset);
  device.overwrite(to, bytes, [&] {
    // A small write is cheapest if it takes its bytes now, which is too early if an earlier read is to supply them.
    if ((bytes > Device::small_write || is_reading) && device.core.has_pinned(from))
      device.core.copy(to, from, bytes);
    else
      device.core.write(to, from, bytes);
  });
}

void read(ggml_backend* backend, const ggml_tensor* tensor, void* to, size_t offset, size_t bytes) {
  if (!HostDevice::of(backend->device).holds(*tensor)) {
    ggml_backend_synchronize(backend);
    ggml_backend_tensor_get(tensor, to, offset, bytes);
    return;
  }
  Backend::of(backend).is_reading = true;
  on_device(backend, [&](Device& device) {
    if (device.has_pinned(to))
      device.copy(to, bytes_of(tensor, offset), bytes);
    else
      device.read(to, bytes_of(tensor, offset), bytes);
  });
}

// A device's backends share its queue, so the buffer's copy is in order with both of these.
bool copy(ggml_backend* source, ggml_backend* destination, const ggml_tensor* from, ggml_tensor* to) {
  return is_ours(source) && HostDevice::of(source->device).holds(*from) &&
         HostDevice::of(destination->device).holds(*to) &&
         copier_of(owner_of(*to)->buffer->table)(owner_of(*to)->buffer, from, to);
}

void synchronize(ggml_backend* backend) {
  on_device(backend, [](Device& device) { device.synchronize(); });
  Backend::of(backend).is_reading = false;
}

ggml_status compute(ggml_backend* handle, ggml_cgraph* graph) {
  Backend& backend = Backend::of(handle);
  HostDevice& device = HostDevice::of(handle->device);
  ggml_status status = GGML_STATUS_FAILED;
  if (device.answer_failures(backend.answered_failures)) return status;
  device.attempt([&] {
    try {
      device.check_weights(*graph);
      for (const auto& step : backend.programs.routine_for(*graph)) step();
      status = GGML_STATUS_SUCCESS;
    } catch (const OutOfMemory&) {
      status = GGML_STATUS_ALLOC_FAILED;
      throw;
    }
  });
  return status;
}

void record_event(ggml_backend* backend, ggml_backend_event* event) {
  on_device(backend, [&](Device& device) { BackendEvent::of(event).mark = device.mark(); });
}

// One device's queue is in order already. Devices share no context, so between them the host does the waiting.
void order_after_event(ggml_backend* backend, ggml_backend_event* event) {
  if (event->device != backend->device)
    ggml_backend_event_synchronize(event);
  else
    Backend::of(backend).is_reading = true;  // the event may stand for another backend's read
}

void free_backend(ggml_backend* backend) {
  synchronize(backend);
  delete &Backend::of(backend);
}

constexpr BackendTable backend_table{
    .name = [](ggml_backend* backend) { return HostDevice::of(backend->device).name.c_str(); },
    .free = free_backend,
    .write = write,
    .read = read,
    .copy = copy,
    .synchronize = synchronize,
    .compute = compute,
    .record_event = record_event,
    .wait_for_event = order_after_event,
    .optimize = [](ggml_backend*, ggml_cgraph* graph) { gather_products(nodes_of(*graph)); },
};

}  // namespace

ggml_backend* new_backend(HostDevice& device) { return new (std::nothrow) Backend{{&guid, backend_table, &device}}; }

bool is_ours(const ggml_backend* backend) { return backend && backend->guid == &guid; }

ggml_backend_event* new_event(ggml_backend_device* device) { return new (std::nothrow) BackendEvent{{device}}; }

void free_event(ggml_backend_event* event) { delete &BackendEvent::of(event); }

void wait_for_event(ggml_backend_event* event) {
  if (const auto& mark = BackendEvent::of(event).mark)
    HostDevice::of(event->device).attempt_or_remember([&] { Device::wait(*mark); });
}

}  // namespace sickle::plugin
