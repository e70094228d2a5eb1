// How attention is cut up. A block's rows are some tokens times the heads that share their keys, so keys and values
// are read once for all of them. When that leaves multiprocessors idle, work-groups share out a block's keys, and their
// results are merged.
#pragma once

#include "kernels/attention/live_tiles.hpp"
#include "kernels/attention/partial_rows.hpp"

namespace sickle {

// The rows of one work-group.
struct Block {
  int index, token_block, first_token, first_head, batch;
  int rows, heads;

  // Rows past the last repeat it.
  [[nodiscard]] SICKLE_INLINE int token(int row) const { return first_token + sycl::min(row, rows - 1) / heads; }
  [[nodiscard]] SICKLE_INLINE int head(int row) const { return first_head + sycl::min(row, rows - 1) % heads; }
};

struct BlockedAttention : Attention {
  int heads_per_block, tokens_per_block;
  int first_plane = 0, planes;  // a plane is a block's heads in one batch
  int splits = 1;
  LiveTiles live;
  float* partials = nullptr;

  BlockedAttention(const Attention& attention, int max_rows)
      : Attention(attention),
        heads_per_block(largest_divisor(sharing_heads(), max_rows)),
        tokens_per_block(std::min(max_rows / heads_per_block, tokens())),
        planes(heads() / heads_per_block * batches()),
        live{mask, tokens(), key_count(), tokens_per_block} {}

  // Gives each block up to `most` work-groups, while there are places for them.
  void split(Plan& plan, int places, int most) {
    splits = std::max(std::min(places / blocks(), most), 1);

    if (splits > 1) partials = plan.scratch<float>(int64_t{blocks()} * partial_floats());
  }

  [[nodiscard]] SICKLE_INLINE int blocks() const { return live.blocks() * planes; }
  [[nodiscard]] SICKLE_INLINE int value_size() const { return static_cast<int>(values.shape[0]); }

  // The last tokens see the most keys, so they go first.
  [[nodiscard]] SICKLE_INLINE Block block(int index) const {
    const int head_blocks = heads() / heads_per_block, plane = first_plane + index % planes;
    const int token_block = live.blocks() - 1 - index / planes, first_token = token_block * tokens_per_block;
    return {.index = index,
            .token_block = token_block,
            .first_token = first_token,
            .first_head = plane % head_blocks * heads_per_block,
            .batch = plane / head_blocks,
            .rows = sycl::min(tokens_per_block, tokens() - first_token) * heads_per_block,
            .heads = heads_per_block};
  }

  [[nodiscard]] SICKLE_INLINE float* output_row(const Block& block, int row) const {
    return reinterpret_cast<float*>(output.row(block.head(row), block.token(row), block.batch));
  }

  [[nodiscard]] SICKLE_INLINE PartialRows partials_of(const Block& block) const {
    return {partials + block.index * partial_floats(), value_size(), splits};
  }

  template <int at_once>
  SICKLE_INLINE void write_output(const Item& item, const Block& block, const PartialRows& parts, int used,
                                  int first_row, int end_row) const {
    parts.merge<at_once>(item, first_row, end_row, used,
                         [&](int row, int place, const RunningSoftmax& softmax, Pack<float, 4> sums) {
                           for (float& sum : sums.at) sum *= softmax.normalizer();
                           store(output_row(block, row) + place, sums);
                         });
  }

 private:
  static int largest_divisor(int number, int limit) {
    int divisor = std::min(number, limit);
    while (number % divisor != 0) --divisor;
    return divisor;
  }

  [[nodiscard]] SICKLE_INLINE int partial_floats() const {
    return tokens_per_block * heads_per_block * splits * PartialRows::floats(value_size());
  }
};

}  // namespace sickle
