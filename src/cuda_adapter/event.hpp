// An event marks a place in a queue's stream. One is made only when the run-time asks for it.
#pragma once

#include <memory>

#include "cuda_adapter/device.hpp"

struct ur_event_handle_t_ : sickle::cuda_adapter::CountedHandle {
  // Marks the present end of the stream. The device must be current.
  ur_event_handle_t_(ur_device_handle_t_& device, CUstream stream);

  // The same place, as an event of another context.
  ur_event_handle_t_(const ur_event_handle_t_& original, ur_context_handle_t importer)
      : device(original.device), stream(original.stream), marker(original.marker), importer(importer) {}

  // Holds back later work on a stream of any device until the event completes.
  void precede(CUstream later) const;

  ur_device_handle_t_& device;
  CUstream_st* const stream;
  const std::shared_ptr<CUevent_st> marker;
  ur_context_handle_t_* const importer = nullptr;
};

namespace sickle::cuda_adapter {

using Event = ur_event_handle_t_;

}  // namespace sickle::cuda_adapter
