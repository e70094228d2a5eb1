#pragma once

#include <future>
#include <memory>
#include <vector>

#include "device/device.hpp"
#include "kernels/plan.hpp"

namespace sickle {

// Recording a launch takes the host five times as long as making it. So a long list is recorded on a thread of its own,
// while its program goes on without replay.
class Recorder {
 public:
  void start(Device& device, const std::vector<Launch>& launches, uint64_t* start_times);

  // Gives the recording once, when it is finished, and null at any other time.
  std::shared_ptr<Recording> collect();

 private:
  std::future<std::shared_ptr<Recording>> recording_;  // waits for the thread when it is destroyed
};

// Each launch notes its start in the next of `start_times`, unless that is null.
void enqueue_all(Queue& queue, std::span<const Launch> launches, uint64_t* start_times);

}  // namespace sickle
