#include "ggml/codebooks.hpp"

#include <ggml.h>

#include <algorithm>
#include <array>
#include <bit>
#include <vector>

namespace sickle {
namespace {

// How to make a block whose first weights are one entry of a format's table. The block is zero but for its half
// factor, in bytes 0 and 1, and the entry's index, whose low byte is byte 2.
struct Probe {
  ggml_type type;
  float factor;       // brings the weights to the whole numbers that the table holds
  int high_byte = 3;  // for the rest of the index
  int8_t addend = 0;
};

template <class Entry, size_t entries>
void read_table(std::array<Entry, entries>& table, const Probe& probe) {
  std::vector<uint8_t> block(ggml_type_size(probe.type));
  std::vector<float> weights(ggml_blck_size(probe.type));
  std::ranges::copy(std::bit_cast<std::array<uint8_t, 2>>(ggml_fp32_to_fp16(probe.factor)), block.begin());
  for (size_t index = 0; index < entries; ++index) {
    block[2] = index & 0xff;
    block[probe.high_byte] = index >> 8;
    ggml_get_type_traits(probe.type)->to_float(block.data(), weights.data(), std::ssize(weights));
    std::array<int8_t, sizeof(Entry)> bytes{};
    for (size_t i = 0; i < bytes.size(); ++i) bytes[i] = static_cast<int8_t>(weights[i] + probe.addend);
    table[index] = std::bit_cast<Entry>(bytes);
  }
}

}  // namespace

Codebooks read_codebooks() {
  Codebooks codebooks{};
  read_table(codebooks.iq4_nl, {GGML_TYPE_IQ4_NL, 1});
  const auto& levels = codebooks.iq4_nl;
  uint8_t code = 0;
  for (int halves = -256; auto& nearest : codebooks.iq4_nl_nearest) {
    while (code + 1 < std::ssize(levels) && halves >= levels[code] + levels[code + 1]) ++code;
    nearest = {code, levels[code]};
    ++halves;
  }
  read_table(codebooks.iq2_xxs, {GGML_TYPE_IQ2_XXS, 8});
  read_table(codebooks.iq2_xs, {GGML_TYPE_IQ2_XS, 8});
  read_table(codebooks.iq2_s, {GGML_TYPE_IQ2_S, 8, 66});
  read_table(codebooks.iq3_xxs, {GGML_TYPE_IQ3_XXS, 4});
  read_table(codebooks.iq3_s, {GGML_TYPE_IQ3_S, 1, 66});
  read_table(codebooks.iq1, {GGML_TYPE_IQ1_S, 8, 34, 7});  // the weights are -7, 1 and 9, having moved up
  return codebooks;
}

}  // namespace sickle
