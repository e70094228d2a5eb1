// Formats with one scale for a block of 32 weights.
#pragma once

#include "formats/format.hpp"

namespace sickle {

// Half scale; 16 bytes whose low nibbles are the first slice and whose high nibbles are the second.
struct Q4_0 : BlockFormat<Type::q4_0, 32, 18, Coding::centred, 8, 32> {
  SICKLE_INLINE static Slice unpack(Bytes block, int slice, const Codebooks& /*codebooks*/) {
    return {bit_fields(block.words<4>(2), 4 * slice, 15), block.half(0)};
  }
};

// Half scale; 32 signed bytes.
struct Q8_0 : BlockFormat<Type::q8_0, 32, 34, Coding::signed_byte, 0, 32> {
  SICKLE_INLINE static Slice unpack(Bytes block, int slice, const Codebooks& /*codebooks*/) {
    return {block.words<4>(2 + slice_size * slice), block.half(0)};
  }
};

}  // namespace sickle
