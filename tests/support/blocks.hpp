// Quantized tensors made of random bytes. They reach codes that no quantizer picks, and cost no search to make.
#pragma once

#include <limits>
#include <vector>

#include "support/builder.hpp"

namespace sickle::test {

inline constexpr std::array float_types{GGML_TYPE_F32, GGML_TYPE_F16, GGML_TYPE_BF16};

// What a KV cache can be quantized to.
inline constexpr std::array cache_types{GGML_TYPE_Q4_0, GGML_TYPE_Q4_1, GGML_TYPE_Q5_0,
                                        GGML_TYPE_Q5_1, GGML_TYPE_Q8_0, GGML_TYPE_IQ4_NL};

// Every quantized type that the host can decode.
std::vector<ggml_type> quantized_types();

// A dense tensor with no weight beyond `largest`. It views a leaf of bytes.
ggml_tensor* random_blocks(Builder& g, ggml_type type, const Shape& shape,
                           float largest = std::numeric_limits<float>::max());

}  // namespace sickle::test
