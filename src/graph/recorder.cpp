#include "graph/recorder.hpp"

#include <atomic>
#include <chrono>
#include <cstdlib>

namespace sickle {
namespace {

// Fewer are recorded in about the time that the device needs to run them.
constexpr size_t min_launches_for_thread = 64;

// While one of these lives, the process does not exit: SYCL's run-time would be torn down under its thread.
class ExitDelay {
 public:
  ExitDelay() {
    // Handlers run in reverse order, and the run-time and the driver have set theirs by now.
    [[maybe_unused]] static const int registered = std::atexit([] {
      for (int count = alive; count > 0; count = alive) alive.wait(count);
    });
    ++alive;
  }
  ExitDelay(const ExitDelay&) = delete;
  ExitDelay& operator=(const ExitDelay&) = delete;
  ~ExitDelay() {
    --alive;
    alive.notify_all();
  }

 private:
  static inline std::atomic<int> alive;
};

}  // namespace

void enqueue_all(Queue& queue, std::span<const Launch> launches, uint64_t* start_times) {
  for (const Launch& launch : launches) launch.enqueue(queue, start_times ? start_times++ : nullptr);
}

void Recorder::start(Device& device, const std::vector<Launch>& launches, uint64_t* start_times) {
  // NOLINTNEXTLINE(performance-unnecessary-value-param): they must end with the call, not with the future
  const auto record = [&device, start_times](std::vector<Launch> all, std::shared_ptr<ExitDelay>) {
    return device.record([&](Queue& queue) { enqueue_all(queue, all, start_times); });
  };
  // Nothing is moved in: where there is no thread to be had, async takes its arguments a second time.
  const auto delay = std::make_shared<ExitDelay>();
  constexpr auto here = std::launch::deferred, on_a_thread = std::launch::async | here;
  recording_ = std::async(launches.size() >= min_launches_for_thread ? on_a_thread : here, record, launches, delay);
  if (recording_.wait_for(std::chrono::seconds(0)) == std::future_status::deferred) recording_.wait();
}

std::shared_ptr<Recording> Recorder::collect() {
  const bool is_ready = recording_.valid() && recording_.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  return is_ready ? recording_.get() : nullptr;
}

}  // namespace sickle
