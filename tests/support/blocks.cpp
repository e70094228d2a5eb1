#include "support/blocks.hpp"

#include <algorithm>
#include <cmath>

namespace sickle::test {

std::vector<ggml_type> quantized_types() {
  std::vector<ggml_type> types;
  for (int number = 0; number < GGML_TYPE_COUNT; ++number) {
    const auto type = static_cast<ggml_type>(number);
    if (ggml_is_quantized(type) && ggml_get_type_traits(type)->to_float) types.push_back(type);
  }
  return types;
}

ggml_tensor* random_blocks(Builder& g, ggml_type type, const Shape& shape, float largest) {
  const Fill fill = [=](const Shape& leaf, Random& random) {
    std::vector<int8_t> block(ggml_type_size(type));
    std::vector<float> weights(ggml_blck_size(type));
    Values bytes;
    while (std::ssize(bytes) < leaf.elements()) {
      std::ranges::generate(block, [&] { return static_cast<int8_t>(random()); });
      ggml_get_type_traits(type)->to_float(block.data(), weights.data(), std::ssize(weights));
      if (std::ranges::all_of(weights, [=](float weight) { return std::abs(weight) <= largest; }))
        bytes.insert(bytes.end(), block.begin(), block.end());
    }
    return bytes;
  };
  ggml_tensor* blocks = g.tensor(type, shape);
  blocks->view_src = g.tensor(GGML_TYPE_I8, static_cast<int64_t>(ggml_nbytes(blocks)), fill);
  return blocks;
}

}  // namespace sickle::test
