#include "graph/engine.hpp"

#include <format>
#include <tuple>

#include "device/log.hpp"
#include "device/settings.hpp"
#include "graph/profile.hpp"
#include "graph/recorder.hpp"
#include "graph/repeat_norms.hpp"
#include "graph/self_check.hpp"
#include "graph/steps.hpp"
#include "kernels/markers.hpp"
#include "kernels/ops.hpp"

namespace sickle {

struct Program {
  Graph graph;
  std::vector<Step> steps;
  std::vector<Launch> launches;
  int scratch_moves = -1;                      // the engine's count when this was planned
  bool has_run = false, was_recorded = false;  // or that was tried, since it was planned
  Recorder recorder;
  std::shared_ptr<Recording> recording;
  std::shared_ptr<std::byte> start_times;  // when profiling a device that has a clock
};

std::shared_ptr<std::byte> allocate_or_throw(Device& device, size_t bytes) {
  auto memory = device.allocate(bytes);
  if (!memory) throw OutOfMemory(bytes);
  return memory;
}

namespace {

void log_plan(const Program& program) {
  log(Level::debug, std::format("plan: {} nodes in {} launches", program.graph.size(), program.launches.size()));
  for (const Step& step : program.steps) {
    std::string kernels;
    for (const Launch& launch : std::span(program.launches).subspan(step.first_launch, step.launches))
      kernels += std::format(" <{}>", launch.kernel);
    log(Level::debug, std::format("  {}:{}", describe(step.nodes), kernels));
  }
}

}  // namespace

Engine::Engine(Device& device, const Codebooks& codebooks, std::optional<DeviceCaps> caps)
    : device_(device),
      caps_(caps),
      codebooks_(allocate_or_throw(device, sizeof codebooks)),
      counters_(allocate_or_throw(device, Workspace::counter_count * sizeof(uint32_t))),
      tables_(allocate_or_throw(device, Workspace::table_bytes)),
      is_profiled_(!settings().profile.empty()) {
  device.write(codebooks_.get(), &codebooks, sizeof codebooks);
  device.fill(counters_.get(), 0, Workspace::counter_count * sizeof(uint32_t));
}

bool Engine::supports(const Node& node, const DeviceCaps& caps) {
  Plan plan(caps);
  if (plan_node(plan, node)) return true;
  if (settings().debug) log(Level::debug, explain_refusal(node));
  return false;
}

std::shared_ptr<Program> Engine::compile(Graph graph, std::shared_ptr<Program> earlier) {
  graph = with_norms_repeated(std::move(graph));
  const auto fields = [](const GraphNode& node) {
    return std::tie(node.op, node.output, node.inputs, node.raw_parameters, node.producers, node.escapes);
  };
  if (earlier && std::ranges::equal(earlier->graph, graph, {}, fields, fields)) return earlier;
  return std::make_shared<Program>(std::move(graph));
}

// Some graphs change with every token, and the device should not idle while they are planned. So a step can be launched
// at once, for as long as the scratch memory suffices. Gives the number of those launches.
size_t Engine::plan(Program& program, bool launches_meanwhile) {
  program = {.graph = std::move(program.graph), .has_run = program.has_run};
  std::vector<Tensor> written;
  written.reserve(program.graph.size());
  for (const Node& node : program.graph) written.push_back(node.output);
  const Workspace workspace{reinterpret_cast<const Codebooks*>(codebooks_.get()),
                            reinterpret_cast<uint32_t*>(counters_.get()), tables_.get(), scratch_.get()};
  Plan plan(caps_ ? *caps_ : checked_caps(device_, program.graph), workspace, written);
  size_t launched = 0;
  program.steps = plan_steps(plan, program.graph, [&] {
    if (launches_meanwhile && plan.scratch_bytes() <= scratch_bytes_)
      launch(plan.launches(), std::exchange(launched, plan.launches().size()), nullptr);
  });
  if (plan.scratch_bytes() > scratch_bytes_) {
    ++scratch_moves_;
    scratch_bytes_ = 0;
    scratch_.reset();  // first, so that the device never holds both
    scratch_ = allocate_or_throw(device_, plan.scratch_bytes());
    scratch_bytes_ = plan.scratch_bytes();
    this->plan(program, false);
    return launched;
  }
  if (is_profiled_ && plan.caps().has_clock) {
    plan_marker(plan);
    program.start_times = allocate_or_throw(device_, plan.launches().size() * sizeof(uint64_t));
  }
  program.launches = std::move(plan.launches());
  program.scratch_moves = scratch_moves_;
  if (settings().debug) log_plan(program);
  return launched;
}

void Engine::launch(std::span<const Launch> launches, size_t first, uint64_t* start_times) {
  if (first == launches.size()) return;
  device_.submit([&](Queue& queue) {
    if (first == 0 && device_.info().caps.overlaps_launches) enqueue_fence(queue);
    enqueue_all(queue, launches.subspan(first), start_times);
  });
}

void Engine::enqueue(Program& program, size_t launched) {
  auto* start_times = reinterpret_cast<uint64_t*>(program.start_times.get());
  // A recording that fails, perhaps for want of memory, is not kept.
  if (auto recording = std::move(program.recording)) {
    device_.replay(*recording);
    program.recording = std::move(recording);
    return;
  }
  launch(program.launches, launched, start_times);
  if (std::exchange(program.has_run, true) && !std::exchange(program.was_recorded, true) &&
      program.launches.size() > 1 && std::ranges::all_of(program.launches, &Launch::can_be_recorded))
    program.recorder.start(device_, program.launches, start_times);
}

// Kernels note their own start where they can, so that a profile shows overlapped launches as they really run.
void Engine::run_profiled(Program& program, std::chrono::steady_clock::time_point called) {
  std::vector<uint64_t> starts;
  const bool replays = program.recording != nullptr;
  if (program.start_times) enqueue(program, 0);
  const auto submitted = ProfileClock::now();
  if (program.start_times) {
    starts.resize(program.launches.size());
    device_.read(starts.data(), program.start_times.get(), starts.size() * sizeof(uint64_t));
  } else {
    starts.push_back(0);
    for (const Launch& launch : program.launches) {
      device_.submit([&](Queue& queue) { launch.enqueue(queue, nullptr); });
      device_.synchronize();
      starts.push_back(std::chrono::nanoseconds(ProfileClock::now() - submitted).count());
    }
  }
  profile_graph(device_, program.steps, program.launches, {submitted, submitted - called, starts, replays});
}

void Engine::run(Program& program) {
  const auto called = ProfileClock::now();
  const std::scoped_lock lock(mutex_);
  const size_t launched = program.scratch_moves == scratch_moves_ ? 0 : plan(program, !is_profiled_);
  if (auto recording = program.recorder.collect()) {
    program.recording = std::move(recording);
    if (settings().debug) log(Level::debug, std::format("replaying {} launches from now on", program.launches.size()));
  }
  if (is_profiled_)
    run_profiled(program, called);
  else
    enqueue(program, launched);
}

}  // namespace sickle
