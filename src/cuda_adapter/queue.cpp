#include "cuda_adapter/queue.hpp"

#include "cuda_adapter/kernel.hpp"
#include "cuda_adapter/query.hpp"
#include "cuda_adapter/transfer.hpp"

// The run-time goes on to release the programs and memory that work in flight may be using.
ur_queue_handle_t_::~ur_queue_handle_t_() {
  using sickle::cuda_adapter::Driver;
  sickle::cuda_adapter::Destroy<CUstream, &Driver::cuStreamSynchronize>{&device}(stream.get());
}

namespace sickle::cuda_adapter {
namespace {

void create(ur_context_handle_t, Device* device, const ur_queue_properties_t*, Queue** queue) {
  *queue = new Queue(*device);
}

void finish(Queue* queue) {
  unless_driver_has_shut_down([&] {
    const CurrentDevice current(queue->device);
    driver().cuStreamSynchronize(queue->stream.get());
  });
}

bool is_idle(Queue& queue) {
  const CurrentDevice current(queue.device);
  return driver().cuStreamQuery.succeeds_unless(CUDA_ERROR_NOT_READY, queue.stream.get());
}

ur_result_t describe(Queue& queue, ur_queue_info_t key, Answer answer) {
  switch (key) {
    case UR_QUEUE_INFO_DEVICE: return answer.value<ur_device_handle_t>(&queue.device);
    case UR_QUEUE_INFO_EMPTY: return answer.value<ur_bool_t>(is_idle(queue));
    case UR_QUEUE_INFO_REFERENCE_COUNT: return answer.value<uint32_t>(queue.references);
    default: return Answer::unknown_key;
  }
}

void enqueue_kernel(Queue* queue, Kernel* kernel, uint32_t dimensions, const size_t* offset, const size_t* global,
                    const size_t* local, uint32_t property_count, const ur_kernel_launch_property_t*,
                    uint32_t wait_count, Event* const* awaited, Event** done) {
  if (property_count != 0) throw Error("cooperative, cluster and scratch-memory launches are not supported");
  const Grid grid(dimensions, offset, global, local);
  const bool follows_kernel = queue->ends_with_kernel && wait_count == 0;
  queue->enqueue({awaited, wait_count}, done, [&](CUstream stream) {
    launch(stream, *kernel, grid, kernel->arguments(), follows_kernel);
    queue->ends_with_kernel = !grid.empty();
  });
}

void enqueue_copy(Queue* queue, bool blocking, void* to, const void* from, size_t bytes, uint32_t wait_count,
                  Event* const* awaited, Event** done) {
  queue->enqueue({awaited, wait_count}, done, [&](CUstream stream) {
    copy(stream, to, from, bytes);
    if (blocking) driver().cuStreamSynchronize(stream);
  });
}

void enqueue_fill(Queue* queue, void* to, size_t period, const void* pattern, size_t bytes, uint32_t wait_count,
                  Event* const* awaited, Event** done) {
  queue->enqueue({awaited, wait_count}, done,
                 [&](CUstream stream) { fill(stream, to, {static_cast<const uint8_t*>(pattern), period}, bytes); });
}

// In one stream every wait is a barrier.
void enqueue_wait(Queue* queue, uint32_t wait_count, Event* const* awaited, Event** done) {
  queue->enqueue({awaited, wait_count}, done, nothing_to_do);
}

void enqueue_barrier(Queue* queue, const ur_exp_enqueue_ext_properties_t*, uint32_t wait_count, Event* const* awaited,
                     Event** done) {
  enqueue_wait(queue, wait_count, awaited, done);
}

}  // namespace

void add_queue_entries(DispatchTable& table) {
  SICKLE_IMPLEMENT(table, urQueueCreate, create);
  SICKLE_IMPLEMENT(table, urQueueRetain, retain);
  SICKLE_IMPLEMENT(table, urQueueRelease, release);
  SICKLE_IMPLEMENT(table, urQueueGetInfo, get_info<describe>);
  SICKLE_IMPLEMENT(table, urQueueFinish, finish);
  SICKLE_IMPLEMENT(table, urQueueFlush, nothing_to_do);
  SICKLE_IMPLEMENT(table, urEnqueueKernelLaunch, enqueue_kernel);
  SICKLE_IMPLEMENT(table, urEnqueueUSMMemcpy, enqueue_copy);
  SICKLE_IMPLEMENT(table, urEnqueueUSMFill, enqueue_fill);
  SICKLE_IMPLEMENT(table, urEnqueueEventsWait, enqueue_wait);
  SICKLE_IMPLEMENT(table, urEnqueueEventsWaitWithBarrier, enqueue_wait);
  SICKLE_IMPLEMENT(table, urEnqueueEventsWaitWithBarrierExt, enqueue_barrier);
}

}  // namespace sickle::cuda_adapter
