#include "ggml/codebooks.hpp"

#include <ggml.h>

#include <algorithm>
#include <numeric>

namespace sickle {

Codebooks read_codebooks() {
  struct {
    ggml_fp16_t scale = ggml_fp32_to_fp16(1);
    std::array<uint8_t, 16> codes{};
  } block;
  std::iota(block.codes.begin(), block.codes.end(), 0);
  std::array<float, 32> weights{};
  ggml_get_type_traits(GGML_TYPE_IQ4_NL)->to_float(&block, weights.data(), weights.size());
  Codebooks codebooks{};
  std::copy_n(weights.begin(), codebooks.iq4_nl.size(), codebooks.iq4_nl.begin());
  return codebooks;
}

}  // namespace sickle
