// Kernels in which a team of work-items shares each row: a sub-group for short rows, a work-group for long ones.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string_view>

#include "kernels/launch.hpp"
#include "kernels/runs.hpp"

namespace sickle {

// All members must reach each collective call together.
class Team {
 public:
  static constexpr int max_size = 512;
  static constexpr int held_runs = 4;  // by each member, in registers
  static constexpr int local_bytes = max_size / 16 * sizeof(float);

  SICKLE_INLINE Team(const Item& item, bool is_group) : item_(item), is_group_(is_group) {}

  [[nodiscard]] SICKLE_INLINE int rank() const { return is_group_ ? item_.id() : item_.lane(); }
  [[nodiscard]] SICKLE_INLINE int size() const { return is_group_ ? item_.group_size() : sub_group_size; }
  [[nodiscard]] SICKLE_INLINE bool leads() const { return rank() == 0; }

  template <class T, class Combine>
  [[nodiscard]] SICKLE_INLINE T reduce(T value, Combine combine) const {
    return is_group_ ? item_.reduce_group(value, combine, item_.local<T>()) : item_.reduce_lanes(value, combine);
  }

  // The sum of term(i) for every i below `count`.
  template <class Term>
  [[nodiscard]] SICKLE_INLINE auto sum(int64_t count, const Term& term) const {
    decltype(term(count)) total = 0;
#pragma unroll 4
    for (int64_t i = rank(); i < count; i += size()) total += term(i);
    return reduce(total, Sum{});
  }

  struct Scan {
    float before_own, total;
  };

  // Sums in the order of rank.
  [[nodiscard]] SICKLE_INLINE Scan scan(float value) const {
#pragma unroll
    for (int distance = 1; distance < sub_group_size; distance *= 2) {
      const float earlier = item_.from_lane(value, sycl::max(item_.lane() - distance, 0));
      if (item_.lane() >= distance) value += earlier;
    }
    const float previous = item_.from_lane(value, sycl::max(item_.lane() - 1, 0));
    float before_own = item_.lane() == 0 ? 0 : previous;
    if (!is_group_) return {before_own, item_.from_lane(value, sub_group_size - 1)};
    auto* totals = item_.local<float>();
    if (item_.lane() == sub_group_size - 1) totals[item_.sub_group()] = value;
    item_.barrier();
    float total = 0;
    for (int other = 0; other < item_.sub_groups(); ++other) {
      if (other == item_.sub_group()) before_own += total;
      total += totals[other];
    }
    item_.barrier();
    return {before_own, total};
  }

 private:
  Item item_;
  bool is_group_;
};

// Runs body(team, row) for every row below `rows`. `runs` is how many accesses it takes to read one.
template <class Body>
void for_each_row(Plan& plan, std::string_view name, int64_t rows, int64_t runs, const Body& body) {
  constexpr int sub_group_teams = 4;  // in a work-group
  const DeviceCaps& caps = plan.caps();
  // A few rows finish soonest spread thin. Many need loads in flight, and few barriers.
  const int64_t wanted = rows < caps.compute_units ? runs : ceil_div(runs, Team::held_runs);
  const bool is_group = wanted > caps.sub_group_size;
  const int64_t largest = std::min(Team::max_size, caps.max_group_size);
  const int group_size =
      is_group ? std::min(round_up(wanted, caps.sub_group_size), largest) : sub_group_teams * caps.sub_group_size;
  const int teams = is_group ? 1 : sub_group_teams;
  launch<Bounds{Team::max_size}>(
      plan, name, {std::min(ceil_div(rows, teams), max_groups), group_size, Team::local_bytes}, [=](const Item& item) {
        const Team team(item, is_group);
        const int64_t step = int64_t{item.groups()} * teams;
        int64_t row = int64_t{item.group()} * teams + (is_group ? 0 : item.sub_group());
        for (; row < rows; row += step) [[clang::always_inline]]
          body(team, row);
      });
}

// Runs body(RunLength, team, Coordinates) for the start of every row of a shape.
template <class Body>
void for_each_row(Plan& plan, std::string_view name, const Extents& shape, bool long_runs, const Body& body) {
  const Indexer indexer(shape);
  with_run_length(long_runs, [&](auto n) {
    for_each_row(plan, name, shape[1] * shape[2] * shape[3], shape[0] / n,
                 [=](const Team& team, int64_t row) SICKLE_INLINE_LAMBDA { body(n, team, indexer.row(row)); });
  });
}

// A member's share of a row that is gone through more than once. read(i) gives the runs at column i, of one tensor
// or of several. The first few stay in registers, and the rest are read again. A member only ever sees its own
// columns, so it may overwrite them in the last pass.
template <int n, class Read>
class HeldRow {
 public:
  SICKLE_INLINE HeldRow(RunLength<n>, const Team& team, int64_t width, const Read& read)
      : read_(read), first_(team.rank() * n), step_(team.size() * n), width_(width) {
#pragma unroll
    for (int k = 0; k < held_runs; ++k)
      if (first_ + k * step_ < width_) held_[k] = read_(first_ + k * step_);
  }

  // Calls use(runs, i).
  template <class Use>
  SICKLE_INLINE void visit(const Use& use) const {
#pragma unroll
    for (int k = 0; k < held_runs; ++k)
      if (first_ + k * step_ < width_) [[clang::always_inline]]
        use(held_[k], first_ + k * step_);
#pragma unroll(SICKLE_SM ? 2 : 1)
    for (int64_t i = first_ + held_runs * step_; i < width_; i += step_) [[clang::always_inline]]
      use(read_(i), i);
  }

  // Combines term(runs, j) for each place j in each run, over the whole team.
  template <class Combine, class Term>
  [[nodiscard]] SICKLE_INLINE float reduce(const Team& team, Combine combine, float identity, const Term& term) const {
    float result = identity;
    visit([&](const auto& runs, int64_t) {
#pragma unroll
      for (int j = 0; j < n; ++j) result = combine(result, term(runs, j));
    });
    return team.reduce(result, combine);
  }

  template <class Term>
  [[nodiscard]] SICKLE_INLINE float sum(const Team& team, const Term& term) const {
    return reduce(team, Sum{}, 0, term);
  }

  // Writes value(runs, j) for each place j in each run.
  template <class Value>
  SICKLE_INLINE void write(const FloatRow& to, const Value& value) const {
    visit([&](const auto& runs, int64_t i) {
      Run<n> values;
#pragma unroll
      for (int j = 0; j < n; ++j) values[j] = value(runs, j);
      to.write(i, values);
    });
  }

 private:
  // SPIR-V is compiled at its first launch, which takes seconds for every unrolled copy of `read`.
  static constexpr int held_runs = SICKLE_SM ? Team::held_runs : Team::held_runs / 2;

  Read read_;
  int first_, step_;
  int64_t width_;
  std::invoke_result_t<Read, int64_t> held_[held_runs];
};

}  // namespace sickle
