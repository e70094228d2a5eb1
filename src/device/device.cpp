#define SYCL_EXT_ONEAPI_BACKEND_CUDA_EXPERIMENTAL 1  // for make_event
#include "device/device.hpp"

#include <algorithm>
#include <atomic>
#include <format>
#include <mutex>
#include <optional>
#include <stdexcept>
#include <utility>
#include <vector>

#include "device/bounce_buffer.hpp"
#include "device/discovery.hpp"
#include "device/log.hpp"
#include "device/queue.hpp"
#include "device/settings.hpp"
#include "device/staging.hpp"

namespace sickle {

namespace oneapi = sycl::ext::oneapi::experimental;

struct Recording {
  mutable oneapi::command_graph<oneapi::graph_state::executable> graph;
};

struct Event {
  sycl::event mark;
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
        recorder(context, device, rethrow_first, sycl::property::queue::in_order()),
        spare_byte(sycl::malloc_device(1, queue)) {
    if (!spare_byte) throw std::runtime_error("out of device memory");
    if (auto* pinned = sycl::aligned_alloc_host<std::byte>(Device::alignment, Staging::capacity, context))
      staging.emplace(pinned);
  }

  // A barrier would do, but the run-time drops the cause of its failure, and may give it no event of the driver's.
  sycl::event mark(const std::vector<sycl::event>& awaited = {}) { return queue.memset(spare_byte, 0, 1, awaited); }

  sycl::context context;
  Queue queue, recorder;
  void* spare_byte;
  std::optional<Staging> staging;
};

// The CUDA adapter's events and pointers hold in every context.
constexpr auto peer_backend = sycl::backend::ext_oneapi_cuda;

sycl::event imported(const sycl::event& event, const Queue& queue) {
  return sycl::make_event<peer_backend>(sycl::get_native<peer_backend>(event), queue.get_context());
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

  // Waits for the staged writes too.
  void drain(Device& owner) {
    enqueue([](Queue&) {});
    owner.synchronize();
  }

  // Null where the memory cannot be pinned, or is not to be.
  BounceBuffer* bounce_buffer(Device& owner) {
    const sycl::context& context = session().context;
    const std::scoped_lock lock(opening_mutex);
    if (!std::exchange(has_tried_bounce, true) && !settings().no_pinned)
      if (auto* pinned = sycl::aligned_alloc_host<std::byte>(alignment, BounceBuffer::capacity, context))
        bounce.emplace(owner, pinned);
    return bounce ? &*bounce : nullptr;
  }

  // Whether this device's queue can copy from the other's memory.
  bool reaches(const State& other) {
    if (device.get_backend() != peer_backend || other.device.get_backend() != peer_backend) return false;
    if (!settings().peer_copies) return false;
    const std::scoped_lock lock(opening_mutex);
    if (device == other.device || std::ranges::contains(peers, &other)) return true;
    peers.push_back(&other);
    try {
      if (device.ext_oneapi_can_access_peer(other.device)) device.ext_oneapi_enable_peer_access(other.device);
    } catch (const sycl::exception& error) {
      log(Level::warning, std::format("the driver will copy between cards through the host: {}", error.what()));
    }
    return true;
  }

  // For deleters, which cannot throw. What cannot be released now is tried again with the next allocation or release.
  template <class Release>
  void release_when_idle(Device& owner, const Release& release) noexcept {
    try {
      const std::scoped_lock lock(release_mutex);
      unreleased.emplace_back(release);
      release_all(owner);
    } catch (const std::exception& error) {
      log(Level::error, std::format("cannot release memory yet: {}", error.what()));
    }
  }

  void catch_up_on_releases(Device& owner) {
    const std::scoped_lock lock(release_mutex);
    if (!unreleased.empty()) release_all(owner);
  }

  void release_all(Device& owner) {
    drain(owner);
    while (!unreleased.empty()) {
      const auto release = std::move(unreleased.back());
      unreleased.pop_back();
      release();
    }
  }

  std::atomic<Session*> opened;
  std::atomic<size_t> allocated;
  std::optional<BounceBuffer> bounce;
  bool has_tried_bounce = false;
  std::vector<const State*> peers;
  std::vector<std::function<void()>> unreleased;
  std::mutex opening_mutex, recorder_mutex, release_mutex;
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
  state_->catch_up_on_releases(*this);
  const size_t padded = bytes + alignment;
  // Some drivers promise more memory than there is, and fail only when it is touched.
  const bool fits = (state_->allocated += padded) <= state_->memory;
  auto* memory = fits ? sycl::aligned_alloc_device<std::byte>(alignment, padded, state_->device, context) : nullptr;
  if (!memory) {
    state_->allocated -= padded;
    return nullptr;
  }
  return {memory, [this, padded, &context](std::byte* start) {
            state_->release_when_idle(*this, [=, this, &context] {
              state_->allocated -= padded;
              sycl::free(start, context);
            });
          }};
}

std::shared_ptr<std::byte> Device::allocate_pinned(size_t bytes) {
  if (bytes > SIZE_MAX / 2) return nullptr;
  const sycl::context& context = state_->session().context;
  auto* memory = sycl::aligned_alloc_host<std::byte>(alignment, bytes + alignment, context);
  if (!memory) return nullptr;
  return {memory, [this, &context](std::byte* start) {
            state_->release_when_idle(*this, [start, &context] { sycl::free(start, context); });
          }};
}

bool Device::has_pinned(const void* address) const {
  return sycl::get_pointer_type(address, state_->session().context) == sycl::usm::alloc::host;
}

void Device::write(void* to, const void* from, size_t bytes) {
  if (bytes == 0) return;
  if (bytes <= small_write) {
    if (state_->stage(to, from, bytes)) return;
    state_->drain(*this);  // one wait makes room for thousands more
    if (state_->stage(to, from, bytes)) return;
  }
  if (BounceBuffer* bounce = has_pinned(from) ? nullptr : state_->bounce_buffer(*this)) {
    bounce->write(static_cast<std::byte*>(to), static_cast<const std::byte*>(from), bytes);
    return;
  }
  copy(to, from, bytes);
  synchronize();
}

void Device::read(void* to, const void* from, size_t bytes) {
  if (!has_pinned(to)) {
    synchronize();  // or this waiting would be done with a lock held
    if (BounceBuffer* bounce = state_->bounce_buffer(*this)) {
      bounce->read(static_cast<std::byte*>(to), static_cast<const std::byte*>(from), bytes);
      return;
    }
  }
  copy(to, from, bytes);
  synchronize();
}

void Device::copy_from(Device& source, void* to, const void* from, size_t bytes) {
  if (bytes == 0 || &source == this) {
    copy(to, from, bytes);
  } else if (state_->reaches(*source.state_)) {
    const std::shared_ptr<Event> ready = source.mark();
    sycl::event copied;
    state_->enqueue([&](Queue& queue) { copied = queue.memcpy(to, from, bytes, imported(ready->mark, queue)); });
    source.state_->enqueue([&](Queue& queue) { source.state_->session().mark({imported(copied, queue)}); });
  } else {
    const size_t piece = std::min(bytes, BounceBuffer::capacity / 2);
    const auto between = std::make_unique_for_overwrite<std::byte[]>(piece);
    for (size_t done = 0; done < bytes; done += piece) {
      source.read(between.get(), static_cast<const std::byte*>(from) + done, std::min(piece, bytes - done));
      write(static_cast<std::byte*>(to) + done, between.get(), std::min(piece, bytes - done));
    }
  }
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

std::shared_ptr<Recording> Device::record(const std::function<void(Queue&)>& launches) try {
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
  // The run-time does not lock a kernel while it sets its arguments for a graph, and only our own adapter allows for
  // that.
  std::unique_lock no_launches(state_->queue_mutex, std::defer_lock);
  if (state_->device.get_backend() != sycl::backend::ext_oneapi_cuda) no_launches.lock();
  auto recording = std::make_unique<Recording>(graph.finalize());
  no_launches = {};
  return {recording.release(),
          [this](const Recording* recording) { state_->release_when_idle(*this, [=] { delete recording; }); }};
} catch (const sycl::exception& error) {
  log(Level::warning, std::format("a graph will run without replay: {}", error.what()));
  return nullptr;
}

std::shared_ptr<Event> Device::mark() {
  std::shared_ptr<Event> event;
  state_->enqueue([&](Queue&) { event = std::make_shared<Event>(state_->session().mark()); });
  return event;
}

void Device::wait(Event& event) { event.mark.wait_and_throw(); }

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
