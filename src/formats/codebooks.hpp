#pragma once

#include <array>
#include <cstdint>

namespace sickle {

// The tables that some formats index. The plugin reads them out of the host's ggml.
struct alignas(16) Codebooks {
  std::array<int8_t, 16> iq4_nl;

  // For encoding: entry h is for the values from h / 2 - 128 up to the next half, since levels meet at halves.
  struct alignas(2) Nearest {
    uint8_t code;
    int8_t level;
  };
  std::array<Nearest, 512> iq4_nl_nearest;

  // Grids: a byte for each of eight or four positive magnitudes.
  std::array<uint64_t, 256> iq2_xxs;
  std::array<uint64_t, 512> iq2_xs;
  std::array<uint64_t, 1024> iq2_s;
  std::array<uint32_t, 256> iq3_xxs;
  std::array<uint32_t, 512> iq3_s;

  // Eight weights of -1, 0 or 1, as the bytes 0, 8 and 16.
  std::array<uint64_t, 2048> iq1;
};

}  // namespace sickle
