#pragma once

#include <array>
#include <cstdint>

namespace sickle {

// The tables that some formats index. The plugin reads them out of the host's ggml.
struct alignas(16) Codebooks {
  std::array<int8_t, 16> iq4_nl;
};

}  // namespace sickle
