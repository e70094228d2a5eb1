// A queue is one stream. Running in order is also right for a queue that did not ask for it.
#pragma once

#include <atomic>
#include <span>

#include "cuda_adapter/event.hpp"

struct ur_queue_handle_t_ : sickle::cuda_adapter::CountedHandle {
  explicit ur_queue_handle_t_(ur_device_handle_t_& device)
      : device(device), stream(sickle::cuda_adapter::make_stream(device)) {}
  ~ur_queue_handle_t_();

  // Calls command(stream) to enqueue work after the `awaited` events, and marks its end if `done` is not null.
  template <class Command>
  void enqueue(std::span<const ur_event_handle_t> awaited, ur_event_handle_t* done, const Command& command) {
    const sickle::cuda_adapter::CurrentDevice current(device);
    ends_with_kernel = false;
    for (const ur_event_handle_t_* event : awaited) event->precede(stream.get());
    command(stream.get());
    if (done) *done = new ur_event_handle_t_(device, stream.get());
  }

  ur_device_handle_t_& device;
  const sickle::cuda_adapter::Stream stream;
  std::atomic<bool> ends_with_kernel;
};

namespace sickle::cuda_adapter {

using Queue = ur_queue_handle_t_;

}  // namespace sickle::cuda_adapter
