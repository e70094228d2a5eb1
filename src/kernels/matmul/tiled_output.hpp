// The end of a tiled product. The sums pass through local memory, so that they leave in whole lines, and so that
// this code is one small loop whatever the tile's width.
#pragma once

#include "device/arrival.hpp"
#include "kernels/matmul/tiled_input.hpp"

namespace sickle {

class TileOutput {
 public:
  static constexpr int pitch(int rows) { return rows + 4; }
  static constexpr int local_bytes(int rows, int width) {
    return pitch(rows) * width * static_cast<int>(sizeof(float));
  }

  // Collective. A quad's two rows are its pair, and stand side by side.
  template <int width>
  SICKLE_INLINE TileOutput(const Item& item, TileSums<width>& sums, std::byte* local)
      : item_(item), sums_(reinterpret_cast<float*>(local)), width_(width) {
    item.barrier();
#pragma unroll
    for (int i = 0; i < sums.per_row; ++i)
      store(sums_ + sums.column(item, i) * pitch(rows_) + item.id() / quad * 2,
            Pack<float, 2>{sums.at(0, i), sums.at(1, i)});
    item.barrier();
  }

  // Adds up the tiles of work-groups that each took a part of the depth, always in the same order.
  // False in all but the one that ends up with the total.
  SICKLE_INLINE bool gather(float* partials, int split, int splits, uint32_t& counter, int* flag) {
    const int tile = rows_ * width_;
    for (int line = first_line_; line < width_; line += lines_at_once)
      store(partials + split * tile + line * rows_ + row_, four(line));
    if (!is_last_to_arrive(item_, counter, splits, flag)) return false;
#pragma nounroll
    for (int line = first_line_; line < width_; line += 2 * lines_at_once) {
      Four totals[2]{};
#pragma unroll 4
      for (int other = 0; other < splits; ++other) {
#pragma unroll
        for (int i = 0; i < 2; ++i)
          add(totals[i], load<Four>(partials + other * tile + (line + i * lines_at_once) * rows_ + row_));
      }
      four(line) = totals[0];
      four(line + lines_at_once) = totals[1];
    }
    return true;
  }

  template <int in_flight>
  SICKLE_INLINE void write(const RowPairs& pairs, int first_pair, const TileColumn* columns, const Gate& gate) {
    const int per_item = pairs.gated ? 2 : 4;
    const int first = (2 * first_pair + row_) / 4 * per_item;
    if (first >= pairs.outputs) return;
    const auto address = [](const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); };
    const bool is_usual = (address(pairs.output) | address(pairs.addend) | address(pairs.bias)) % 16 == 0 &&
                          pairs.outputs % 4 == 0 &&
                          (gate.curve == Gate::Curve::sigmoid || !(pairs.gated || pairs.is_activated));
    int line = first_line_;
    if (is_usual && pairs.gated) {
      write_lines<in_flight, true>(line, pairs, first, columns, gate);
      write_lines<1, true>(line, pairs, first, columns, gate);
    } else if (is_usual) {
      write_lines<in_flight, false>(line, pairs, first, columns, gate);
      write_lines<1, false>(line, pairs, first, columns, gate);
    } else {
      write_singly(pairs, first, columns, gate);
    }
  }

 private:
  using Four = Pack<float, 4>;
  static constexpr int lines_at_once = 8;  // a line has half as many sums as the group has work-items

  SICKLE_INLINE Four& four(int line) { return *reinterpret_cast<Four*>(sums_ + line * pitch(rows_) + row_); }

  SICKLE_INLINE static void add(Four& total, const Four& more) {
#pragma unroll
    for (int i = 0; i < 4; ++i) total[i] += more[i];
  }

  // A scale of zero marks a column with no expert, whose sums mean nothing.
  SICKLE_INLINE Four scaled(int line, float scale) {
    Four values = four(line);
#pragma unroll
    for (float& value : values.at) value = scale == 0 ? 0 : value * scale;
    return values;
  }

  // Takes `n` lines at a time, for as long as all are used: unused ones come last. With no branch among them, their
  // loads and arithmetic overlap.
  template <int n, bool gated>
  SICKLE_INLINE void write_lines(int& line, const RowPairs& pairs, int first, const TileColumn* columns,
                                 const Gate& gate) {
#pragma nounroll
    for (; line < width_ && columns[line + (n - 1) * lines_at_once].index >= 0; line += n * lines_at_once) {
      TileColumn own[n];
      Four values[n];
#pragma unroll
      for (int i = 0; i < n; ++i) {
        own[i] = columns[line + i * lines_at_once];
        values[i] = scaled(line + i * lines_at_once, own[i].scale);
      }
      // The addend may be the output, so the compiler would not gather these loads by itself.
      if (!gated && pairs.addend) {
#pragma unroll
        for (int i = 0; i < n; ++i)
          add(values[i], load<Four>(pairs.addend + first + int64_t{own[i].index} * pairs.addend_stride));
      }
      if (!gated && (pairs.bias || pairs.scale != 1 || pairs.is_activated)) {
        const Four bias = pairs.bias ? load<Four>(pairs.bias + first) : Four{};
#pragma unroll
        for (int i = 0; i < 4 * n; ++i) values[i / 4][i % 4] = (values[i / 4][i % 4] + bias[i % 4]) * pairs.scale;
        if (pairs.is_activated) {
#pragma unroll
          for (int i = 0; i < 4 * n; ++i) values[i / 4][i % 4] = gate.activated(values[i / 4][i % 4]);
        }
      }
#pragma unroll
      for (int i = 0; i < n; ++i) {
        const int64_t at = first + int64_t{own[i].index} * pairs.outputs;
        const Four& x = values[i];
        if constexpr (gated)
          store(pairs.output + at * sizeof(float),
                Pack<float, 2>{gate.on_sigmoid(x[0], x[1]), gate.on_sigmoid(x[2], x[3])});
        else if (pairs.writes_halves)
          store(pairs.output + at * sizeof(uint16_t),
                Words<2>{make_pair<Operand::f16>(x[0], x[1]), make_pair<Operand::f16>(x[2], x[3])});
        else
          store(pairs.output + at * sizeof(float), x);
      }
    }
  }

  SICKLE_INLINE void write_singly(const RowPairs& pairs, int first, const TileColumn* columns, const Gate& gate) {
#pragma nounroll
    for (int line = first_line_; line < width_; line += lines_at_once) {
      const int64_t index = columns[line].index;
      if (index < 0) continue;
      const float* values = (four(line) = scaled(line, columns[line].scale)).at;
#pragma nounroll
      for (int i = 0; i < sycl::min(pairs.gated ? 2 : 4, pairs.outputs - first); ++i)
        pairs.put(index, first + i,
                  pairs.gated ? gate(values[2 * i], values[2 * i + 1])
                              : pairs.finished(values[i] + pairs.added_to(index, first + i), gate));
    }
  }

  Item item_;
  float* sums_;
  int width_;
  int rows_ = item_.group_size() / 2;
  int row_ = item_.id() % (rows_ / 4) * 4;
  int first_line_ = item_.id() / (rows_ / 4);
};

}  // namespace sickle
