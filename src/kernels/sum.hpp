#pragma once

#include <string_view>

#include "kernels/teams.hpp"

namespace sickle {

// Calls finish(the sum of term(i) for every i below `count`), once. The order of the additions depends only on
// `count` and the device, so the result repeats. A partial sum has the type of a term.
template <class Term, class Finish>
void sum_terms(Plan& plan, std::string_view name, int64_t count, const Term& term, const Finish& finish) {
  using Partial = std::invoke_result_t<Term, int64_t>;
  constexpr int64_t min_piece = 8192;
  constexpr int64_t max_pieces = 2048;
  const int64_t piece = std::max(min_piece, ceil_div(count, max_pieces));
  const int64_t pieces = std::max<int64_t>(ceil_div(count, piece), 1);
  Partial* partials = pieces > 1 ? plan.scratch<Partial>(pieces) : nullptr;
  for_each_row(plan, name, pieces, std::min(piece, count), [=](const Team& team, int64_t index) {
    const int64_t first = index * piece;
    const Partial sum = team.sum(std::min(piece, count - first), [&](int64_t i) { return term(first + i); });
    if (!team.leads()) return;
    if (pieces == 1)
      finish(sum);
    else
      partials[index] = sum;
  });
  if (pieces == 1) return;
  for_each_row(plan, name, 1, pieces, [=](const Team& team, int64_t) {
    if constexpr (std::is_integral_v<Partial>) {
      // A count may pass 2^31, and teams exchange 32 bits at a time.
      const int64_t low = team.sum(pieces, [&](int64_t i) { return partials[i] & 0xffff; });
      const int64_t high = team.sum(pieces, [&](int64_t i) { return partials[i] >> 16; });
      if (team.leads()) finish((high << 16) + low);
    } else {
      const Partial sum = team.sum(pieces, [&](int64_t i) { return partials[i]; });
      if (team.leads()) finish(sum);
    }
  });
}

}  // namespace sickle
