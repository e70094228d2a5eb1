// Which of a kernel's NVIDIA images a card runs.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace sickle::cuda_adapter {

struct Architecture {
  int capability = 0;  // 90 for compute capability 9.0
  bool exact = false;  // the `a` of sm_90a: uses instructions that no other capability has

  // Every image carries PTX, which the driver compiles for later cards.
  bool runs_on(int card) const { return exact ? card == capability : card >= capability; }
  std::string name() const { return "sm_" + std::to_string(capability) + (exact ? "a" : ""); }
  auto operator<=>(const Architecture&) const = default;
};

// The build's NVIDIA targets in the order of -fsycl-targets, as words such as "sm_80 sm_90a" and as values.
const char* built_architecture_names();
std::vector<Architecture> built_architectures();

// The newest built architecture that the card runs. Unless `wanted` is empty, only that name counts, in any case.
std::optional<Architecture> choose_architecture(int card, const std::string& wanted);

// Where an architecture's image stands among the `offers` NVIDIA images that the run-time has for one kernel.
// Throws Error if they cannot be those of the built architectures.
size_t offer_position(Architecture architecture, size_t offers);

// Throws Error unless the image is a fat binary.
Architecture architecture_of(std::span<const uint8_t> image);

}  // namespace sickle::cuda_adapter
