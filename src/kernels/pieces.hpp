// Kernels that first summarize a row and then rewrite it. Rows that are long, and too few to fill the device, are cut
// into pieces: one launch summarizes each piece, and a second merges the summaries and goes on.
#pragma once

#include <span>

#include "kernels/teams.hpp"

namespace sickle {

// A Summary can be made from (team, the summaries of a row's pieces).
template <class Summary>
struct RowPiece {
  Coordinates start;
  int64_t length;

  Summary* summaries;  // of the row's pieces
  int number, count;
  bool is_first_launch;

  // Calls use(the summary of the whole row), in one of the launches. summarize() gives that of this piece.
  template <class Summarize, class Use>
  SICKLE_INLINE void with_summary(const Team& team, const Summarize& summarize, const Use& use) const {
    const Summary summary = is_first_launch ? summarize() : Summary(team, std::span<const Summary>(summaries, count));
    if (count == 1 || !is_first_launch) [[clang::always_inline]]
      use(summary);
    else if (team.leads())
      summaries[number] = summary;
  }
};

// Runs body(team, RowPiece<Summary>) for every piece of every row of a shape, which it reads `run_length` at a time.
template <class Summary, class Body>
void for_each_piece(Plan& plan, std::string_view name, const Extents& shape, int run_length, const Body& body) {
  constexpr int64_t held = Team::max_size * Team::held_runs * long_run;
  const int64_t width = shape[0], rows = shape[1] * shape[2] * shape[3];
  const int units = plan.caps().compute_units;
  int64_t length = width;
  if (width >= 2 * held && rows < 4 * units) {
    // Pieces a little too long to hold are quicker than a second wave of work-groups.
    const int64_t in_one_wave = round_up(ceil_div(width, std::max<int64_t>(units / rows, 1)), long_run);
    length = in_one_wave < 2 * held ? std::max(in_one_wave, held) : round_up(ceil_div(width, Team::max_size), held);
  }
  const auto count = static_cast<int>(ceil_div(width, length));
  const bool is_cut = count > 1;
  Summary* summaries = is_cut ? plan.scratch<Summary>(count * rows) : nullptr;
  const Indexer pieces({count, shape[1], shape[2], shape[3]});
  for (int turn = 0; turn < (is_cut ? 2 : 1); ++turn)
    for_each_row(plan, name, count * rows, length / run_length,
                 [=](const Team& team, int64_t index) SICKLE_INLINE_LAMBDA {
                   Coordinates start = pieces.element(index);
                   const auto number = static_cast<int>(start.i0);
                   start.i0 *= length;
                   [[clang::always_inline]] body(
                       team, RowPiece<Summary>{start, sycl::min(length, width - start.i0), summaries + (index - number),
                                               number, count, turn == 0});
                 });
}

}  // namespace sickle
