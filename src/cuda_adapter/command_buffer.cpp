// A command buffer is a list of commands that becomes a CUDA graph.
#include <mutex>
#include <utility>
#include <variant>
#include <vector>

#include "cuda_adapter/kernel.hpp"
#include "cuda_adapter/query.hpp"
#include "cuda_adapter/queue.hpp"
#include "cuda_adapter/transfer.hpp"

namespace sickle::cuda_adapter {
namespace {

struct Launch {
  void enqueue(CUstream stream) { launch(stream, *kernel, grid, arguments, follows_kernel); }

  Reference<Kernel> kernel;
  Grid grid;
  Arguments arguments;
  bool follows_kernel;
};

struct Copy {
  void enqueue(CUstream stream) const { copy(stream, to, from, bytes); }

  void* to;
  const void* from;
  size_t bytes;
};

struct Fill {
  void enqueue(CUstream stream) const { fill(stream, to, pattern, bytes); }

  void* to;
  std::vector<uint8_t> pattern;
  size_t bytes;
};

using Command = std::variant<Launch, Copy, Fill>;
using Graph = Owned<CUgraph, &Driver::cuGraphDestroy>;
using ExecutableGraph = Owned<CUgraphExec, &Driver::cuGraphExecDestroy>;

}  // namespace
}  // namespace sickle::cuda_adapter

struct ur_exp_command_buffer_handle_t_ : sickle::cuda_adapter::CountedHandle {
  ur_exp_command_buffer_handle_t_(ur_device_handle_t_& device, const ur_exp_command_buffer_desc_t& description)
      : device(device), description(description) {}

  ur_device_handle_t_& device;
  const ur_exp_command_buffer_desc_t description;
  std::vector<sickle::cuda_adapter::Command> commands;  // kept, for the graph needs their kernels' modules
  sickle::cuda_adapter::ExecutableGraph graph;          // the driver lets a launch in flight outlive it
  std::mutex mutex;                                     // for making the graph
};

namespace sickle::cuda_adapter {
namespace {

using CommandBuffer = ur_exp_command_buffer_handle_t_;
using SyncPoint = ur_exp_command_buffer_sync_point_t;
using CommandHandle = ur_exp_command_buffer_command_handle_t;

void create(ur_context_handle_t, Device* device, const ur_exp_command_buffer_desc_t* description,
            CommandBuffer** buffer) {
  if (description->isUpdatable) throw Error("graphs cannot be updated");
  *buffer = new CommandBuffer(*device, *description);
}

ur_result_t describe(CommandBuffer& buffer, ur_exp_command_buffer_info_t key, Answer answer) {
  switch (key) {
    case UR_EXP_COMMAND_BUFFER_INFO_DESCRIPTOR: return answer.value<ur_exp_command_buffer_desc_t>(buffer.description);
    case UR_EXP_COMMAND_BUFFER_INFO_REFERENCE_COUNT: return answer.value<uint32_t>(buffer.references);
    default: return Answer::unknown_key;
  }
}

// Commands run in the order of their arrival, which meets whatever sync points they name.
void append(CommandBuffer& buffer, Command command, bool is_empty, SyncPoint* sync_point) {
  if (sync_point) *sync_point = buffer.commands.size();
  if (!is_empty) buffer.commands.push_back(std::move(command));
}

void append_kernel(CommandBuffer* buffer, Kernel* kernel, uint32_t dimensions, const size_t* offset,
                   const size_t* global, const size_t* local, uint32_t, Kernel**, uint32_t, const SyncPoint*, uint32_t,
                   Event* const*, SyncPoint* sync_point, Event**, CommandHandle*) {
  const Grid grid(dimensions, offset, global, local);
  const bool follows_kernel = !buffer->commands.empty() && std::holds_alternative<Launch>(buffer->commands.back());
  append(*buffer, Launch{share(kernel), grid, kernel->arguments(), follows_kernel}, grid.empty(), sync_point);
}

void append_copy(CommandBuffer* buffer, void* to, const void* from, size_t bytes, uint32_t, const SyncPoint*, uint32_t,
                 Event* const*, SyncPoint* sync_point, Event**, CommandHandle*) {
  append(*buffer, Copy{to, from, bytes}, bytes == 0, sync_point);
}

void append_fill(CommandBuffer* buffer, void* to, const void* pattern, size_t period, size_t bytes, uint32_t,
                 const SyncPoint*, uint32_t, Event* const*, SyncPoint* sync_point, Event**, CommandHandle*) {
  const auto* const first = static_cast<const uint8_t*>(pattern);
  append(*buffer, Fill{to, {first, first + period}, bytes}, bytes == 0, sync_point);
}

// All commands are captured in one go, so that no capture is open while modules load or the caller's code runs.
Graph capture(Device& device, std::vector<Command>& commands) {
  const Stream stream = make_stream(device);
  // Any stricter mode would make other threads' allocations fail meanwhile.
  driver().cuStreamBeginCapture(stream.get(), CU_STREAM_CAPTURE_MODE_RELAXED);
  CUgraph graph = nullptr;
  try {
    for (Command& command : commands) std::visit([&](auto& each) { each.enqueue(stream.get()); }, command);
  } catch (...) {
    driver().cuStreamEndCapture.unchecked(stream.get(), &graph);
    const Graph discarded(graph, {&device});
    throw;
  }
  driver().cuStreamEndCapture(stream.get(), &graph);
  return {graph, {&device}};
}

// Does nothing once it has succeeded.
void instantiate(CommandBuffer& buffer) {
  const std::scoped_lock lock(buffer.mutex);
  if (buffer.graph) return;
  const CurrentDevice current(buffer.device);
  const Graph graph = capture(buffer.device, buffer.commands);
  CUgraphExec executable = nullptr;
  driver().cuGraphInstantiate(&executable, graph.get(), 0);
  buffer.graph = {executable, {&buffer.device}};
}

// The run-time would drop the driver's message here, so a failure is left for the first launch to repeat and report.
void finalize(CommandBuffer* buffer) try {
  instantiate(*buffer);
} catch (const Error&) {  // NOLINT(bugprone-empty-catch)
}

void enqueue(Queue* queue, CommandBuffer* buffer, uint32_t wait_count, Event* const* awaited, Event** done) {
  instantiate(*buffer);
  queue->enqueue({awaited, wait_count}, done,
                 [&](CUstream stream) { driver().cuGraphLaunch(buffer->graph.get(), stream); });
}

}  // namespace

void add_command_buffer_entries(DispatchTable& table) {
  SICKLE_IMPLEMENT(table, urCommandBufferCreateExp, create);
  SICKLE_IMPLEMENT(table, urCommandBufferRetainExp, retain);
  SICKLE_IMPLEMENT(table, urCommandBufferReleaseExp, release);
  SICKLE_IMPLEMENT(table, urCommandBufferGetInfoExp, get_info<describe>);
  SICKLE_IMPLEMENT(table, urCommandBufferAppendKernelLaunchExp, append_kernel);
  SICKLE_IMPLEMENT(table, urCommandBufferAppendUSMMemcpyExp, append_copy);
  SICKLE_IMPLEMENT(table, urCommandBufferAppendUSMFillExp, append_fill);
  SICKLE_IMPLEMENT(table, urCommandBufferFinalizeExp, finalize);
  SICKLE_IMPLEMENT(table, urEnqueueCommandBufferExp, enqueue);
}

}  // namespace sickle::cuda_adapter
