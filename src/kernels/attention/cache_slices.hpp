// The keys and values that matrix units can take.
#pragma once

#include "formats/formats.hpp"
#include "formats/operands.hpp"
#include "kernels/attention/attention.hpp"

namespace sickle {

// A kernel tries them in order, and F16 is the usual one.
using SlicedCacheFormats = QuantizedCacheFormats::After<F16>::With<BF16, F8_E4M3>;

// Whether cache_slice() can read all of its rows.
inline bool has_whole_slices(const Tensor& cache) {
  return SlicedCacheFormats::contains(cache.type) && cache.shape[0] % slice_size == 0 &&
         is_aligned(cache, cache.type, cache.block_size == 1 ? copy_unit : std::gcd(cache.block_bytes, 4));
}

// In the operand of its type.
template <class F>
SICKLE_INLINE SlicePairs cache_slice(const std::byte* row, int slice, const Codebooks& codebooks) {
  if constexpr (Quantized<F>)
    return to_pairs<F>(unpack<F>(row, slice, codebooks));
  else
    return load_pairs<F>(row, slice);
}

}  // namespace sickle
