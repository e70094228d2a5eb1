// Many rows would each decode the same keys and values again, so for them a cache is decoded once, into scratch.
#pragma once

#include "kernels/plan.hpp"

namespace sickle {

// A few of a cache's planes at a time as bf16. A plane is one head of one batch.
class StagedCache {
 public:
  static int64_t plane_bytes(const Tensor& cache) { return 2 * cache.shape[0] * cache.shape[1]; }

  StagedCache(Plan& plan, const Tensor& cache, int planes)
      : cache_(cache), memory_(plan.scratch<std::byte>(planes * plane_bytes(cache))) {}

  // Adds the launch that decodes these planes. The result has the cache's shape, but only they can be read.
  Tensor stage(Plan& plan, int first, int count) const;

 private:
  Tensor cache_;
  std::byte* memory_;
};

}  // namespace sickle
