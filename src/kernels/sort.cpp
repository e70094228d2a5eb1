// ARGSORT, TOP_K and ARGMAX: the first columns of each row in some order. Equal values keep the order of their columns,
// except that ARGMAX gives the last, as ggml's CPU backend does.
#include <bit>
#include <limits>

#include "kernels/ops.hpp"
#include "kernels/packed_view.hpp"
#include "kernels/teams.hpp"

namespace sickle {
namespace {

// A value's place in the order above its column. No two keys of a row are equal, and NaNs have a place too.
using Key = uint64_t;
constexpr Key past_all_keys = std::numeric_limits<Key>::max();

struct Order {
  bool descending;
  bool last_column_first = false;

  [[nodiscard]] Key key(float value, int64_t column) const {
    const auto bits = sycl::bit_cast<uint32_t>(value == 0 ? 0.f : value);
    const uint32_t ascending = bits >> 31 ? ~bits : bits | 1U << 31;
    return Key{descending ? ~ascending : ascending} << 32 | (static_cast<uint32_t>(column) ^ column_flip());
  }

  [[nodiscard]] int32_t column(Key key) const {
    return static_cast<int32_t>(static_cast<uint32_t>(key) ^ column_flip());
  }
  [[nodiscard]] uint32_t column_flip() const { return last_column_first ? std::numeric_limits<int32_t>::max() : 0; }
};

struct Ranking {
  std::string_view name;
  Order order;
  Tensor values;
  Tensor columns;  // as many as are wanted of each row
};

struct Min {
  uint32_t operator()(uint32_t a, uint32_t b) const { return sycl::min(a, b); }
};

// A bitonic network over a power of two of keys in local memory.
SICKLE_INLINE void sort_keys(const Item& item, Key* keys, int count) {
  for (int span = 2; span <= count; span *= 2) {
    for (int distance = span / 2; distance > 0; distance /= 2) {
      item.barrier();
      for (int pair = item.id(); pair < count / 2; pair += item.group_size()) {
        const int low = 2 * pair - (pair & (distance - 1));
        const Key a = keys[low];
        const Key b = keys[low + distance];
        if ((a > b) == ((low & span) == 0)) {
          keys[low] = b;
          keys[low + distance] = a;
        }
      }
    }
  }
  item.barrier();
}

// For each of some rows, sorted lists of equal length, padded with past_all_keys. The last stage has one list for each
// row, and writes the op's output instead.
struct Lists {
  Key* keys;
  int64_t count, length;  // for each row; of each list
  int64_t first_row;
  Order order;
  Tensor columns;
  Indexer rows;

  [[nodiscard]] Key* list(int64_t row, int64_t index) const { return keys + (row * count + index) * length; }

  void put(int64_t row, int64_t index, int64_t place, Key key) const {
    if (place >= length) return;
    Coordinates at = rows.row(first_row + row);
    at.i0 = place;
    if (count == 1)
      store(address(columns, at), order.column(key));
    else
      list(row, index)[place] = key;
  }
};

void sort_tiles(Plan& plan, const Ranking& ranking, int64_t rows, int tile, const Lists& to) {
  constexpr Bounds bounds{512};
  const DeviceCaps& caps = plan.caps();
  const int group_size =
      std::clamp(tile / 2, caps.sub_group_size, std::min(bounds.max_group_size, caps.max_group_size));
  launch<bounds>(plan, ranking.name, {rows * to.count, group_size, tile * sizeof(Key)},
                 [=, from = FloatView(ranking.values), width = ranking.values.shape[0],
                  tiles = Divisor(to.count)](const Item& item) {
                   const auto [row, index] = tiles.divide(item.group());
                   const FloatRow values = from.from(to.rows.row(to.first_row + row));
                   Key* keys = item.local<Key>();
                   for (int i = item.id(); i < tile; i += item.group_size()) {
                     const int64_t column = index * tile + i;
                     keys[i] = column < width ? to.order.key(values[column], column) : past_all_keys;
                   }
                   sort_keys(item, keys, tile);
                   for (int i = item.id(); i < tile; i += item.group_size()) to.put(row, index, i, keys[i]);
                 });
}

SICKLE_INLINE Key least_in(const Team& team, Key own) {
  const uint32_t high = team.reduce(static_cast<uint32_t>(own >> 32), Min{});
  return Key{high} << 32 | team.reduce(own >> 32 == high ? static_cast<uint32_t>(own) : ~0U, Min{});
}

// The same by one pass over a tile for each column wanted. Only several passes hold it in registers.
template <bool is_single>
void select_in_tiles(Plan& plan, const Ranking& ranking, int64_t rows, int tile, const Lists& to) {
  const int64_t width = ranking.values.shape[0];
  const auto launch_on = [&]<int n>(RunLength<n>, auto from) {
    const auto select = [=, tiles = Divisor(to.count)](const Team& team, int64_t number) SICKLE_INLINE_LAMBDA {
      const auto [row, index] = tiles.divide(number);
      const auto first = static_cast<int>(index * tile), count = sycl::min(tile, static_cast<int>(width) - first);
      const FloatRow values = from.from(to.rows.row(to.first_row + row));
      const auto read = [&](int64_t i) SICKLE_INLINE_LAMBDA { return values.read<n>(first + i); };
      Key best = past_all_keys, first_left = 0;
      const auto consider = [&](const Run<n>& run, int64_t i) SICKLE_INLINE_LAMBDA {
#pragma unroll
        for (int j = 0; j < n; ++j)
          if (const Key key = to.order.key(run[j], first + i + j); key >= first_left) best = sycl::min(best, key);
      };
      const auto put = [&](int place) SICKLE_INLINE_LAMBDA {
        const Key least = least_in(team, std::exchange(best, past_all_keys));
        if (team.leads()) to.put(row, index, place, least);
        first_left = least + (least != past_all_keys);
      };
      if constexpr (is_single) {
#pragma unroll 4
        for (int i = team.rank() * n; i < count; i += team.size() * n) consider(read(i), i);
        put(0);
      } else {
        const HeldRow held(RunLength<n>{}, team, count, read);
        for (int place = 0; place < to.length; ++place) {
          held.visit(consider);
          put(place);
        }
      }
    };
    for_each_row(plan, ranking.name, rows * to.count, tile / n, select);
  };
  with_views(ranking.values.shape, launch_on, &ranking.values);
}

// Merges each `ways` neighbouring lists: a key's new place is its old one plus the keys before it in the others.
// Its searches in those go step by step together, so that their loads overlap.
template <int ways>
void merge_lists(Plan& plan, std::string_view name, int64_t rows, const Lists& from, const Lists& to) {
  const Indexer indexer({from.length, ways, to.count, rows});
  const auto length = static_cast<int>(from.length), longest_step = static_cast<int>(std::bit_floor<uint32_t>(length));
  for_each(plan, name, from.length * ways * to.count * rows, [=](int64_t i) {
    const Coordinates at = indexer.element(i);
    const Key* lists = from.list(at.i3, ways * at.i2);
    const auto sides = static_cast<int>(from.count - ways * at.i2), own_side = static_cast<int>(at.i1);
    const auto key_at = [&](int side, int place) {
      return side < sides ? lists[side * length + place] : past_all_keys;
    };
    const Key key = key_at(own_side, static_cast<int>(at.i0));
    int before[ways - 1]{};
    for (int step = longest_step; step > 0; step /= 2) {
#pragma unroll
      for (int other = 0; other < ways - 1; ++other) {
        const bool is_earlier = other < own_side;  // its padding goes first
        const int count = sycl::min(before[other] + step, length);
        const Key last = key_at(other + !is_earlier, count - 1);
        if (last < key || (last == key && is_earlier)) before[other] = count;
      }
    }
    int64_t place = at.i0;
    for (const int count : before) place += count;
    to.put(at.i3, at.i2, place, key);
  });
}

// Ranks tiles of each row and merges them, dropping at each stage what can no longer be among the wanted.
bool plan_ranking(Plan& plan, const Ranking& ranking) {
  constexpr int64_t max_passes = 16, sorted_tile = 2048, held_tile = Team::max_size * Team::held_runs * long_run;
  constexpr int64_t keys_per_unit = 2048;
  const int64_t width = ranking.values.shape[0];
  const int64_t wanted = ranking.columns.shape[0];
  if (!is_float(ranking.values.type) || ranking.columns.type != Type::i32) return false;
  if (wanted > width || width > std::numeric_limits<int32_t>::max()) return false;
  const bool selects = wanted <= max_passes;
  const auto tile = static_cast<int>(selects ? std::min(width, (wanted == 1 ? 4 : 1) * held_tile)
                                             : std::min<int64_t>(std::bit_ceil<uint64_t>(width), sorted_tile));
  const auto rank_tiles = wanted == 1 ? select_in_tiles<true> : selects ? select_in_tiles<false> : sort_tiles;
  // While the device has room for all keys at once, a stage takes as long however many lists it merges.
  const int64_t rows = ranking.values.rows();
  const auto ways_after = [&](const Lists& stage) {
    return stage.count > 2 && rows * stage.count * stage.length <= keys_per_unit * plan.caps().compute_units ? 4 : 2;
  };
  std::vector<Lists> stages;
  int64_t keys_per_row = 1;
  for (int64_t covered = tile; stages.empty() || stages.back().count > 1; covered *= ways_after(stages.back())) {
    const Lists& stage = stages.emplace_back(nullptr, ceil_div(width, covered), std::min(covered, wanted), 0,
                                             ranking.order, ranking.columns, Indexer(ranking.values.shape));
    if (stage.count > 1) keys_per_row = std::max(keys_per_row, stage.count * stage.length);
  }
  const int64_t batch = std::clamp<int64_t>(Plan::scratch_budget / (2 * keys_per_row * sizeof(Key)), 1, rows);
  for (size_t s = 0; s + 1 < stages.size(); ++s)
    stages[s].keys = s < 2 ? plan.scratch<Key>(batch * keys_per_row) : stages[s - 2].keys;
  for (int64_t first = 0; first < rows; first += batch) {
    const int64_t count = std::min(batch, rows - first);
    for (Lists& stage : stages) stage.first_row = first;
    rank_tiles(plan, ranking, count, tile, stages[0]);
    for (size_t s = 1; s < stages.size(); ++s) {
      const auto merge = ways_after(stages[s - 1]) == 4 ? merge_lists<4> : merge_lists<2>;
      merge(plan, ranking.name, count, stages[s - 1], stages[s]);
    }
  }
  return true;
}

bool plan_argsort(Plan& plan, const Node& node) {
  const auto direction = node.parameters<uint32_t>();
  return direction <= 1 && plan_ranking(plan, {"argsort", {.descending = direction == 1}, node.input(0), node.output});
}

bool plan_top_k(Plan& plan, const Node& node) {
  return plan_ranking(plan, {"top_k", {.descending = true}, node.input(0), node.output});
}

bool plan_argmax(Plan& plan, const Node& node) {
  const Tensor columns = reshaped(node.output, {1, node.output.elements(), 1, 1});
  return node.output.is_dense() &&
         plan_ranking(plan, {"argmax", {.descending = true, .last_column_first = true}, node.input(0), columns});
}

constexpr OpRow rows[] = {
    {Op::argsort, 1, sizeof(uint32_t), plan_argsort},
    {Op::top_k, 1, 0, plan_top_k},
    {Op::argmax, 1, 0, plan_argmax},
};

}  // namespace

OpRows sort_ops() { return rows; }

}  // namespace sickle
