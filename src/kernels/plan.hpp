#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string_view>
#include <vector>

#include "device/device.hpp"
#include "formats/codebooks.hpp"
#include "kernels/node.hpp"

namespace sickle {

struct Launch {
  std::string_view kernel;
  std::function<void(Queue&, uint64_t* start_time)> enqueue;
};

// The device memory that kernels use besides their tensors.
struct Workspace {
  static constexpr int counter_count = 1 << 14;

  const Codebooks* codebooks = nullptr;
  uint32_t* counters = nullptr;  // zero between launches
  std::byte* scratch = nullptr;
};

// The launches that compute some nodes. Planning touches no device, and never reads a tensor's data.
class Plan {
 public:
  // An op whose scratch would grow past this works in pieces.
  static constexpr int64_t scratch_budget = 64 << 20;

  // `written` is all that the graph writes.
  explicit Plan(const DeviceCaps& caps, const Workspace& workspace = {}, std::span<const Tensor> written = {})
      : caps_(caps), workspace_(workspace), written_(written) {}

  [[nodiscard]] const DeviceCaps& caps() const { return caps_; }
  [[nodiscard]] const Codebooks* codebooks() const { return workspace_.codebooks; }
  [[nodiscard]] uint32_t* counters() const { return workspace_.counters; }

  // A kernel may read such a tensor before its predecessor has finished.
  [[nodiscard]] bool is_constant(const Tensor& tensor) const {
    return std::ranges::none_of(written_, [&](const Tensor& other) { return other.overlaps(tensor); });
  }

  // Uninitialized memory that lasts through this plan's launches.
  template <class T>
  T* scratch(int64_t count) {
    auto* start = reinterpret_cast<T*>(workspace_.scratch + scratch_bytes_);
    scratch_bytes_ += round_up(count * sizeof(T), Device::alignment);
    return start;
  }

  void add(Launch launch) { launches_.push_back(std::move(launch)); }

  [[nodiscard]] size_t scratch_bytes() const { return scratch_bytes_; }
  [[nodiscard]] std::vector<Launch>& launches() { return launches_; }

 private:
  DeviceCaps caps_;
  Workspace workspace_;
  std::span<const Tensor> written_;
  size_t scratch_bytes_ = 0;
  std::vector<Launch> launches_;
};

// An op's row answers both whether a node is supported and how it runs, so the two cannot drift apart.
struct OpRow {
  Op op;
  int inputs;              // a node with more inputs is refused,
  size_t parameter_bytes;  // and so is one with parameters past these
  // False refuses the node, and the plan is thrown away. Never called for an empty output.
  bool (*plan)(Plan&, const Node&);
};

}  // namespace sickle
