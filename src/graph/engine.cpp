#include "graph/engine.hpp"

#include <format>
#include <stdexcept>

#include "kernels/ops.hpp"

namespace sickle {

struct Program {
  Graph graph;
  std::vector<Launch> launches;
  size_t planned_scratch_bytes = SIZE_MAX;  // the scratch only grows, so its size tells whether it has moved
  int runs = 0;
  std::shared_ptr<Recording> recording;
};

namespace {

std::shared_ptr<std::byte> allocate_or_throw(Device& device, size_t bytes) {
  auto memory = device.allocate(bytes);
  if (!memory) throw OutOfMemory(bytes);
  return memory;
}

}  // namespace

Engine::Engine(Device& device, const Codebooks& codebooks)
    : device_(device),
      codebooks_(allocate_or_throw(device, sizeof codebooks)),
      counters_(allocate_or_throw(device, Workspace::counter_count * sizeof(uint32_t))) {
  device.write(codebooks_.get(), &codebooks, sizeof codebooks);
  device.fill(counters_.get(), 0, Workspace::counter_count * sizeof(uint32_t));
}

bool Engine::supports(const Node& node, const DeviceCaps& caps) {
  Plan plan(caps);
  return plan_node(plan, node);
}

std::shared_ptr<Program> Engine::compile(Graph graph) { return std::make_shared<Program>(std::move(graph)); }

void Engine::plan(Program& program) {
  const Workspace workspace{reinterpret_cast<const Codebooks*>(codebooks_.get()),
                            reinterpret_cast<uint32_t*>(counters_.get()), scratch_.get()};
  std::vector<Tensor> written;
  for (const Node& node : program.graph) written.push_back(node.output);
  program = {std::move(program.graph)};
  size_t needed = 0;
  for (const Node& node : program.graph) {
    Plan plan(device_.info().caps, workspace, written);
    if (!plan_node(plan, node)) throw std::runtime_error(std::format("this {} is not supported", name_of(node.op)));
    needed = std::max(needed, plan.scratch_bytes());
    std::ranges::move(plan.launches(), std::back_inserter(program.launches));
  }
  if (needed > scratch_bytes_) {
    scratch_ = allocate_or_throw(device_, needed);
    scratch_bytes_ = needed;
    plan(program);
  }
  program.planned_scratch_bytes = scratch_bytes_;
}

void Engine::run(Program& program) {
  const std::scoped_lock lock(mutex_);
  if (program.planned_scratch_bytes != scratch_bytes_) plan(program);
  const auto launch_all = [&](Queue& queue) {
    for (const Launch& launch : program.launches) launch.enqueue(queue, nullptr);
  };
  if (++program.runs == 2 && !program.launches.empty()) program.recording = device_.record(launch_all);
  if (program.recording)
    device_.replay(*program.recording);
  else
    device_.submit(launch_all);
}

}  // namespace sickle
