#include "kernels/attention/staged_cache.hpp"

#include "kernels/attention/cache_slices.hpp"
#include "kernels/indexing.hpp"
#include "kernels/launch.hpp"

namespace sickle {

Tensor StagedCache::stage(Plan& plan, int first, int count) const {
  const int64_t bytes = plane_bytes(cache_), slices = cache_.shape[0] / slice_size;
  const Tensor staged = reshaped({.data = memory_ - first * bytes, .block_bytes = 2, .type = Type::bf16}, cache_.shape);
  // In the order of llama.cpp's cache, where a key's heads lie side by side.
  const Indexer places({slices, count, cache_.shape[1], 1});
  for_each(plan, "stage cache", slices * count * cache_.shape[1],
           [=, cache = cache_, heads = Divisor(cache_.shape[2]), codebooks = plan.codebooks()](int64_t index) {
             const Coordinates at = places.element(index);
             const auto [batch, head] = heads.divide(first + at.i1);
             const std::byte* row = cache.row(at.i2, head, batch);
             SlicePairs pairs{};
             SlicedCacheFormats::visit(cache.type, [&]<class F>(F) SICKLE_INLINE_LAMBDA {
               pairs = cache_slice<F>(row, static_cast<int>(at.i0), *codebooks);
             });
             if (operand_for(cache.type) == Operand::f16)
               for (uint32_t& pair : pairs.at)
                 pair =
                     make_pair<Operand::bf16>(pair_element<Operand::f16>(pair, 0), pair_element<Operand::f16>(pair, 1));
             store(staged.row(at.i2, head, batch) + at.i0 * sizeof pairs, pairs);
           });
  return staged;
}

}  // namespace sickle
