#pragma once

#include "device/item.hpp"
#include "kernels/attention/attention.hpp"

namespace sickle {

// Results over parts of the keys. For each row and part: the sums, then their softmax.
struct PartialRows {
  float* data;
  int size, parts;

  static constexpr int floats(int size) { return size + 4; }

  [[nodiscard]] SICKLE_INLINE float* at(int row, int part) const { return data + (row * parts + part) * floats(size); }

  // Calls use(row, place in it, softmax, four sums) with the total of the first `used` parts, for the rows from
  // `first_row` up to `end_row`. A work-item loads `at_once` parts together.
  template <int at_once, class Use>
  SICKLE_INLINE void merge(const Item& item, int first_row, int end_row, int used, const Use& use) const {
#pragma nounroll
    for (int index = first_row * size + 4 * item.id(); index < end_row * size; index += 4 * item.group_size()) {
      Part total;
#pragma nounroll
      for (int first = 0; first < used; first += at_once) {
        Part more[at_once];
#pragma unroll
        for (int i = 0; i < at_once; ++i) {
          const float* from = at(index / size, sycl::min(first + i, used - 1));
          more[i] = {load<Four>(from + index % size), load<RunningSoftmax>(from + size)};
          if (first + i >= used) more[i].softmax.top = masked_score;
        }
        total.add(more);
      }
      use(index / size, index % size, total.softmax, total.sums);
    }
  }

 private:
  using Four = Pack<float, 4>;

  struct Part {
    Four sums{};
    RunningSoftmax softmax;

    template <int n>
    SICKLE_INLINE void add(const Part (&others)[n]) {
      float top = masked_score;
#pragma unroll
      for (const Part& other : others) top = sycl::fmax(top, other.softmax.top);
      const float shrink = softmax.raise(top);
      for (float& sum : sums.at) sum *= shrink;
#pragma unroll
      for (const Part& other : others) {
        const float weight = softmax.weight(other.softmax.top);
        softmax.total += weight * other.softmax.total;
#pragma unroll
        for (int i = 0; i < 4; ++i) sums[i] += weight * other.sums[i];
      }
    }
  };
};

}  // namespace sickle
