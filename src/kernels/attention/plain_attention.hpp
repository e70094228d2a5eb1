#pragma once

#include "kernels/attention/attention.hpp"

namespace sickle {

// The optional inputs that only the plain kernel reads. One that is absent has no shape.
struct Indirection {
  Tensor lists;    // [columns of the mask, batches]: the cache's row for each
  Tensor biases;   // [entries, heads, tokens of all batches]
  Tensor entries;  // [columns of the mask, tokens of all batches]: the bias that adds to each

  [[nodiscard]] SICKLE_INLINE int cache_row(int column, int batch) const {
    return lists.shape[0] == 0 ? column : lists.at<int32_t>(column, batch);
  }

  [[nodiscard]] SICKLE_INLINE float bias(int column, int head, int64_t token) const {
    const int32_t entry = biases.shape[0] == 0 ? -1 : entries.at<int32_t>(column, token);
    return entry >= 0 && entry < biases.shape[0] ? biases.at<float>(entry, head, token) : 0;
  }
};

// False only if a head does not fit in local memory.
bool plan_plain_attention(Plan& plan, const Attention& attention, const Indirection& indirection = {});

}  // namespace sickle
