#include "cuda_adapter/event.hpp"

#include "cuda_adapter/query.hpp"

namespace sickle::cuda_adapter {
namespace {

Owned<CUevent, &Driver::cuEventDestroy> make_marker(Device& device) {
  CUevent marker = nullptr;
  driver().cuEventCreate(&marker, CU_EVENT_DISABLE_TIMING);
  return {marker, {&device}};
}

void wait(uint32_t count, Event* const* events) {
  unless_driver_has_shut_down([&] {
    for (const Event* event : std::span(events, count)) {
      const CurrentDevice current(event->device);
      driver().cuEventSynchronize(event->marker.get());
    }
  });
}

ur_event_status_t status(const Event& event) {
  bool complete = true;
  unless_driver_has_shut_down([&] {
    const CurrentDevice current(event.device);
    complete = driver().cuEventQuery.succeeds_unless(CUDA_ERROR_NOT_READY, event.marker.get());
  });
  return complete ? UR_EVENT_STATUS_COMPLETE : UR_EVENT_STATUS_SUBMITTED;
}

ur_result_t describe(Event& event, ur_event_info_t key, Answer answer) {
  switch (key) {
    case UR_EVENT_INFO_COMMAND_EXECUTION_STATUS: return answer.value<ur_event_status_t>(status(event));
    case UR_EVENT_INFO_REFERENCE_COUNT: return answer.value<uint32_t>(event.references);
    case UR_EVENT_INFO_CONTEXT:
      return event.importer ? answer.value<ur_context_handle_t>(event.importer) : Answer::unknown_key;
    default: return Answer::unknown_key;
  }
}

// The native handle is the event itself: a bare CUevent would not tell its card, nor keep itself alive.
void export_event(Event* event, ur_native_handle_t* native) { *native = reinterpret_cast<ur_native_handle_t>(event); }

void import_event(ur_native_handle_t native, ur_context_handle_t context, const ur_event_native_properties_t*,
                  Event** event) {
  if (!native) throw Error("only an event that was enqueued can be imported");
  *event = new Event(*reinterpret_cast<const Event*>(native), context);
}

}  // namespace

void add_event_entries(DispatchTable& table) {
  SICKLE_IMPLEMENT(table, urEventRetain, retain);
  SICKLE_IMPLEMENT(table, urEventRelease, release);
  SICKLE_IMPLEMENT(table, urEventWait, wait);
  SICKLE_IMPLEMENT(table, urEventGetNativeHandle, export_event);
  SICKLE_IMPLEMENT(table, urEventCreateWithNativeHandle, import_event);
  SICKLE_IMPLEMENT(table, urEventGetInfo, get_info<describe>);
}

}  // namespace sickle::cuda_adapter

ur_event_handle_t_::ur_event_handle_t_(ur_device_handle_t_& device, CUstream stream)
    : device(device), stream(stream), marker(sickle::cuda_adapter::make_marker(device)) {
  sickle::cuda_adapter::driver().cuEventRecord(marker.get(), stream);
}

void ur_event_handle_t_::precede(CUstream later) const {
  // A queue drains its stream before giving it up, so the test holds even if the driver has reused the handle.
  if (later != stream) sickle::cuda_adapter::driver().cuStreamWaitEvent(later, marker.get(), CU_EVENT_WAIT_DEFAULT);
}
