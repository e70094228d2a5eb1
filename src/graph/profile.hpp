// SICKLE_PROFILE: a Perfetto trace of every launch, and at exit a table of where the time went.
#pragma once

#include <chrono>
#include <cstdint>
#include <span>

#include "graph/steps.hpp"

namespace sickle {

using ProfileClock = std::chrono::steady_clock;

struct GraphTimes {
  ProfileClock::time_point submitted;
  ProfileClock::duration host;       // planning, recording and enqueueing
  std::span<const uint64_t> starts;  // of each launch, then the end of the last, in nanoseconds from any origin
  bool replayed;
};

// The first call for a device measures its ceilings.
void profile_graph(Device& device, std::span<const Step> steps, std::span<const Launch> launches,
                   const GraphTimes& times);

}  // namespace sickle
