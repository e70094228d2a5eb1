#include "device/device.hpp"

#include <atomic>
#include <mutex>
#include <optional>
#include <vector>

#include "device/discovery.hpp"
#include "device/log.hpp"
#include "device/queue.hpp"
#include "device/staging.hpp"

namespace sickle {

namespace oneapi = sycl::ext::oneapi::experimental;

struct Recording {
  mutable oneapi::command_graph<oneapi::graph_state::executable> graph;
};

struct Event {
  sycl::event barrier;
};

namespace {

// SYCL's default handler would end the process.
void rethrow_first(const sycl::exception_list& errors) {
  if (errors.size() > 0) std::rethrow_exception(*errors.begin());
}

// What a device needs once it is used. One that the host only lists is left alone.
struct Session {
  explicit Session(const sycl::device& device)
      : context(device, rethrow_first),
        queue(context, device, rethrow_first, sycl::property::queue::in_order()),
        recorder(context, device, rethrow_first, sycl::property::queue::in_order()) {
    if (auto* pinned = sycl::aligned_alloc_host<std::byte>(Device::alignment, Staging::capacity, context))
      staging.emplace(pinned);
  }

  sycl::context context;
  Queue queue, recorder;
  std::optional<Staging> staging;
};

// For deleters, which cannot throw.
template <class Release>
void release_when_idle(Device& device, const Release& release) noexcept {
  try {
    device.submit([](Queue&) {});  // a staged write may be bound for this memory
    device.synchronize();
    release();
  } catch (const std::exception& error) {
    log(Level::error, error.what());
  }
}

}  // namespace

struct Device::State : FoundDevice {
  explicit State(FoundDevice found) : FoundDevice(std::move(found)) {}

  Session& session() {
    if (Session* ready = opened) return *ready;
    const std::scoped_lock lock(opening_mutex);
    if (!opened) opened = new Session(device);
    return *opened;
  }

  template <class Commands>
  void enqueue(const Commands& commands) {
    Session& open = session();
    const std::scoped_lock lock(queue_mutex);
    ++enqueued;
    if (open.staging) open.staging->flush(open.queue);
    commands(open.queue);
  }

  bool stage(void* to, const void* from, size_t bytes) {
    Session& open = session();
    const std::scoped_lock lock(queue_mutex);
    if (!open.staging) return false;
    if (!open.staging->has_pending() && finished == enqueued) open.staging->rewind();
    if (!open.staging->has_room(bytes)) return false;
    if (!open.staging->joins_pending(static_cast<std::byte*>(to), bytes)) {
      ++enqueued;
      open.staging->flush(open.queue);
    }
    open.staging->add(static_cast<std::byte*>(to), from, bytes);
    return true;
  }

  std::atomic<Session*> opened;
  std::atomic<size_t> allocated;
  std::mutex opening_mutex, recorder_mutex;
  std::mutex queue_mutex;               // never held while waiting for the device
  uint64_t enqueued = 0, finished = 0;  // submissions, and how many of them are known to be over
};

Device::Device(std::unique_ptr<State> state) : state_(std::move(state)) {}

std::span<Device* const> Device::all() {
  // Never destroyed: hosts free their buffers while they exit.
  static const auto* const devices = [] {
    std::vector<Device*> list;
    for (FoundDevice& found : find_devices()) list.push_back(new Device(std::make_unique<State>(std::move(found))));
    return new std::vector(std::move(list));
  }();
  return *devices;
}

const DeviceInfo& Device::info() const { return state_->info; }

MemoryUse Device::memory() const {
  size_t free = state_->memory - std::min<size_t>(state_->allocated, state_->memory);
  if (state_->device.has(sycl::aspect::ext_intel_free_memory))
    free = std::min<size_t>(free, state_->device.get_info<sycl::ext::intel::info::device::free_memory>());
  return {free, state_->memory};
}

std::shared_ptr<std::byte> Device::allocate(size_t bytes) {
  if (bytes > info().max_allocation) return nullptr;
  const sycl::context& context = state_->session().context;
  const size_t padded = bytes + alignment;
  // Some drivers promise more memory than there is, and fail only when it is touched.
  const bool fits = (state_->allocated += padded) <= state_->memory;
  auto* memory = fits ? sycl::aligned_alloc_device<std::byte>(alignment, padded, state_->device, context) : nullptr;
  if (!memory) {
    state_->allocated -= padded;
    return nullptr;
  }
  return {memory, [this, padded, &context](std::byte* start) {
            release_when_idle(*this, [&] {
              sycl::free(start, context);
              state_->allocated -= padded;
            });
          }};
}

std::shared_ptr<std::byte> Device::allocate_pinned(size_t bytes) {
  if (bytes > SIZE_MAX / 2) return nullptr;
  const sycl::context& context = state_->session().context;
  auto* memory = sycl::aligned_alloc_host<std::byte>(alignment, bytes + alignment, context);
  if (!memory) return nullptr;
  return {memory,
          [this, &context](std::byte* start) { release_when_idle(*this, [&] { sycl::free(start, context); }); }};
}

void Device::write(void* to, const void* from, size_t bytes) {
  if (bytes == 0 || (bytes <= small_write && state_->stage(to, from, bytes))) return;
  copy(to, from, bytes);
  synchronize();
}

void Device::read(void* to, const void* from, size_t bytes) {
  synchronize();  // a copy to pageable memory would do this waiting with the queue locked
  copy(to, from, bytes);
  synchronize();
}

void Device::copy(void* to, const void* from, size_t bytes) {
  if (bytes > 0) state_->enqueue([&](Queue& queue) { oneapi::memcpy(queue, to, from, bytes); });
}

void Device::fill(void* to, uint8_t value, size_t bytes) {
  if (bytes > 0) state_->enqueue([&](Queue& queue) { oneapi::memset(queue, to, value, bytes); });
}

void Device::submit(const std::function<void(Queue&)>& launches) { state_->enqueue(launches); }

void Device::replay(const Recording& recording) {
  state_->enqueue([&](Queue& queue) { oneapi::execute_graph(queue, recording.graph); });
}

std::shared_ptr<Recording> Device::record(const std::function<void(Queue&)>& launches) {
  if (!state_->replays) return nullptr;
  Session& session = state_->session();
  const std::scoped_lock lock(state_->recorder_mutex);
  oneapi::command_graph graph(session.context, state_->device);
  graph.begin_recording(session.recorder);
  try {
    launches(session.recorder);
  } catch (...) {
    graph.end_recording();
    throw;
  }
  graph.end_recording();
  return {new Recording{graph.finalize()},
          [this](const Recording* recording) { release_when_idle(*this, [&] { delete recording; }); }};
}

std::shared_ptr<Event> Device::mark() {
  std::shared_ptr<Event> event;
  state_->enqueue([&](Queue& queue) { event = std::make_shared<Event>(queue.ext_oneapi_submit_barrier()); });
  return event;
}

void Device::wait(Event& event) { event.barrier.wait_and_throw(); }

void Device::synchronize() {
  std::unique_lock lock(state_->queue_mutex);
  const uint64_t awaited = state_->enqueued;
  if (state_->finished == awaited) return;
  lock.unlock();
  state_->session().queue.wait_and_throw();
  lock.lock();
  state_->finished = std::max(state_->finished, awaited);
}

}  // namespace sickle
