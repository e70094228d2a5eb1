#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "device/device.hpp"
#include "formats/codebooks.hpp"
#include "kernels/node.hpp"

namespace sickle {

struct Launch {
  std::string_view kernel;
  std::function<void(Queue&, uint64_t* start_time)> enqueue;
  bool can_be_recorded = true;
};

// The device memory that kernels use besides their tensors.
struct Workspace {
  static constexpr int counter_count = 1 << 12;
  static constexpr size_t table_bytes = 2 << 20;

  const Codebooks* codebooks = nullptr;
  uint32_t* counters = nullptr;  // zero between launches
  std::byte* tables = nullptr;
  std::byte* scratch = nullptr;
};

// Names a table that is computed from tensors, such as the sines of some positions.
struct TableKey {
  std::string_view kind;
  std::array<std::optional<Tensor>, 2> sources;
  std::array<int32_t, 16> parameters{};

  bool operator==(const TableKey&) const = default;
};

// The launches that compute a graph, step after step. Planning touches no device, and never reads a tensor's data.
class Plan {
 public:
  // An op whose scratch would grow past this works in pieces.
  static constexpr int64_t scratch_budget = 64 << 20;
  // No step gets more than this, partial sums and tables included.
  static constexpr size_t scratch_limit = 100 << 20;

  // `written` is all that the graph writes.
  explicit Plan(const DeviceCaps& caps, const Workspace& workspace = {}, std::span<const Tensor> written = {});

  [[nodiscard]] const DeviceCaps& caps() const { return caps_; }
  [[nodiscard]] const Codebooks* codebooks() const { return workspace_.codebooks; }
  [[nodiscard]] uint32_t* counters() const { return workspace_.counters; }

  // A kernel may read such a tensor before its predecessor has finished.
  [[nodiscard]] bool is_constant(const Tensor& tensor) const;

  // The same holds for a tensor that is settled: since it was last written, a kernel has admitted its successor only
  // after its own wait.
  [[nodiscard]] bool is_settled(const Tensor& tensor) const { return tensor == settled_; }
  void settle(const Tensor& tensor) { settled_ = tensor; }

  // Uninitialized memory that lasts through this step's launches.
  template <class T>
  T* scratch(int64_t count) {
    auto* start = reinterpret_cast<T*>(workspace_.scratch + step_scratch_);
    step_scratch_ += round_up(count * sizeof(T), Device::alignment);
    return start;
  }

  // Memory that later steps find again for as long as the key's sources stay unwritten, so that all layers share
  // one table. If it is new, fill(memory) must add the launches that compute it.
  template <class T, class Fill>
  const T* table(const TableKey& key, int64_t count, const Fill& fill) {
    if (const std::byte* known = find_table(key)) return reinterpret_cast<const T*>(known);
    T* memory = reinterpret_cast<T*>(add_table(key, count * sizeof(T)));
    fill(memory);
    return memory;
  }

  void add(Launch launch) { launches_.push_back(std::move(launch)); }

  // If `planner` gives false or passes the scratch limit, all that it added is taken back.
  template <class Planner>
  bool attempt(const Planner& planner) {
    const size_t launches = launches_.size(), tables = tables_.size(), scratch = step_scratch_;
    const std::optional<Tensor> settled = settled_;
    if (planner() && step_scratch_ <= scratch_limit) return true;
    launches_.resize(launches);
    tables_.resize(tables);
    step_scratch_ = scratch;
    settled_ = settled;
    return false;
  }

  // The same, and the scratch that `planner` takes is free again for the step's later launches.
  template <class Planner>
  bool attempt_with_own_scratch(const Planner& planner) {
    const size_t taken = step_scratch_;
    const bool planned = attempt(planner);
    scratch_bytes_ = std::max(scratch_bytes_, std::exchange(step_scratch_, taken));
    return planned;
  }

  // Ends a step that has written this tensor.
  void wrote(const Tensor& tensor);

  [[nodiscard]] size_t scratch_bytes() const { return scratch_bytes_; }
  [[nodiscard]] std::vector<Launch>& launches() { return launches_; }

 private:
  struct Table {
    TableKey key;
    size_t start, end;
  };

  [[nodiscard]] const std::byte* find_table(const TableKey& key) const;
  std::byte* add_table(const TableKey& key, size_t bytes);

  DeviceCaps caps_;
  Workspace workspace_;
  std::vector<std::pair<const std::byte*, const std::byte*>> written_;  // disjoint, in order
  std::vector<Table> tables_;                                           // in order
  size_t step_scratch_ = 0, scratch_bytes_ = 0;
  std::optional<Tensor> settled_;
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
