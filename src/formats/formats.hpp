// Every format, in lists that kernels are instantiated from.
#pragma once

#include "formats/floats.hpp"
#include "formats/fp4_quants.hpp"
#include "formats/fp8.hpp"
#include "formats/grid_quants.hpp"
#include "formats/k_quants.hpp"
#include "formats/low_bit_quants.hpp"
#include "formats/plain_quants.hpp"

namespace sickle {

template <class... Formats>
struct FormatList {
  static constexpr bool contains(Type type) { return ((Formats::type == type) || ...); }

  // Calls `use` with the trait of `type`, on the host or in a kernel. False if the list lacks it.
  template <class Use>
  SICKLE_INLINE static bool visit(Type type, const Use& use) {
    return ((Formats::type == type && (use(Formats{}), true)) || ...);
  }

  template <class... More>
  using With = FormatList<Formats..., More...>;
  template <class... More>
  using After = FormatList<More..., Formats...>;
};

#ifdef SICKLE_FEW_FORMATS  // for builds that only check that a target compiles
using QuantizedCacheFormats = FormatList<Q8_0>;
using QuantizedFormats = QuantizedCacheFormats::With<Q4_K, Q6_K>;
#else
// Q8_0 and the 4- and 5-bit block formats are what hosts offer for the KV cache.
using QuantizedCacheFormats = FormatList<Q8_0, Q4_0, Q4_1, Q5_0, Q5_1, IQ4_NL>;
using QuantizedFormats =
    QuantizedCacheFormats::With<Q2_K, Q3_K, Q4_K, Q5_K, Q6_K, IQ4_XS, IQ3_S, IQ3_XXS, IQ2_S, IQ2_XS, IQ2_XXS, IQ1_M,
                                IQ1_S, MXFP4, NVFP4, TQ2_0, TQ1_0, Q2_0, Q1_0>;
#endif
using WeightFormats = QuantizedFormats::With<F32, F16, BF16, F8_E4M3>;
using CacheFormats = QuantizedCacheFormats::With<F32, F16, BF16, F8_E4M3>;

using FloatFormats = FormatList<F32, F16, BF16>;
using ElementFormats = FloatFormats::With<F8_E4M3>;  // all that have no blocks

SICKLE_INLINE float load_element(const std::byte* from, Type type) {
  return type == F8_E4M3::type ? F8_E4M3::widen(load<uint8_t>(from)) : load_float(from, type);
}

}  // namespace sickle
