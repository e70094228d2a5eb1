#include "cuda_adapter/image.hpp"

#include <algorithm>
#include <cstring>
#include <sstream>
#include <string_view>

#include "cuda_adapter/error.hpp"
#include "cuda_adapter/text.hpp"

namespace sickle::cuda_adapter {
namespace {

// The start of what CUDA 12's fatbinary writes: the container's header, then that of its first member. The compiler
// puts PTX and machine code for one architecture in each container.
struct FatBinaryStart {
  static constexpr uint32_t expected_magic = 0xba55ed50;
  static constexpr uint64_t exact_architecture_flag = 1 << 20;

  uint32_t magic;
  uint8_t version_and_sizes[12];
  uint8_t member_kind_and_sizes[28];
  uint32_t capability;
  uint8_t member_name[8];
  uint64_t flags;
};
static_assert(sizeof(FatBinaryStart) == 64);

}  // namespace

std::vector<Architecture> built_architectures() {
  std::vector<Architecture> architectures;
  std::istringstream names(built_architecture_names());
  for (std::string name; names >> name;)
    architectures.push_back({std::stoi(name.substr(std::string_view("sm_").size())), name.ends_with('a')});
  return architectures;
}

std::optional<Architecture> choose_architecture(int card, const std::string& wanted) {
  std::optional<Architecture> newest;
  for (const Architecture built : built_architectures())
    if (built.runs_on(card) && (wanted.empty() || built.name() == lower_case(wanted)) && built > newest) newest = built;
  return newest;
}

size_t offer_position(Architecture architecture, size_t offers) {
  // The offers carry no architecture. Each file that has the kernel offers one for every target, in the reverse order
  // of -fsycl-targets.
  const std::vector<Architecture> built = built_architectures();
  if (offers == 0 || offers % built.size() != 0)
    throw Error(std::string("the kernel was not compiled for all of ") + built_architecture_names());
  return built.end() - std::ranges::find(built, architecture) - 1;
}

Architecture architecture_of(std::span<const uint8_t> image) {
  FatBinaryStart start{};
  if (image.size() >= sizeof start) std::memcpy(&start, image.data(), sizeof start);
  if (start.magic != FatBinaryStart::expected_magic) throw Error("the kernel's image is not a CUDA fat binary");
  return {static_cast<int>(start.capability), (start.flags & FatBinaryStart::exact_architecture_flag) != 0};
}

}  // namespace sickle::cuda_adapter
