// What a weight format is. Kernels see every format as rows of slices: sixteen consecutive weights each.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <numeric>

#include "device/bits.hpp"
#include "formats/codebooks.hpp"
#include "formats/tensor.hpp"

namespace sickle {

constexpr int slice_size = 16;

// How a slice's codes give its weights.
enum class Coding : uint8_t {
  centred,      // scale * (code - middle), for codes below 128
  shifted,      // scale * code + offset, for codes below 128 that lie around `middle`
  signed_byte,  // scale * int8(code)
  difference,   // scale * (code - less), both below 128
};

struct Slice {
  Words<4> codes;  // a byte for each weight, in order
  float scale;
  float offset = 0;
  Words<4> less{};
};

SICKLE_INLINE Words<4> joined(const Words<2>& first, const Words<2>& second) {
  return {first[0], first[1], second[0], second[1]};
}

// A GPU builds words from aligned loads. A CPU loads them from any address.
enum class Loads : uint8_t { aligned, unaligned };

// Reads a block in global or local memory, given what its address is a multiple of. Offsets must be
// multiples of the size read, or of that alignment if it is smaller. Up to four more bytes may be touched.
template <int alignment>
class BlockBytes {
 public:
  SICKLE_INLINE explicit BlockBytes(const std::byte* block, Loads loads = Loads::aligned)
      : block_(block), loads_(loads) {}

  [[nodiscard]] SICKLE_INLINE uint32_t byte(int offset) const { return load<uint8_t>(block_ + offset); }

  [[nodiscard]] SICKLE_INLINE uint32_t two_bytes(int offset) const {
    if constexpr (alignment >= 2) return load<uint16_t>(block_ + offset);
    return byte(offset) | byte(offset + 1) << 8;
  }

  [[nodiscard]] SICKLE_INLINE float half(int offset) const { return half_to_float(two_bytes(offset)); }

  template <int n>
  [[nodiscard]] SICKLE_INLINE Words<n> words(int offset) const {
    if (alignment < 4 && loads_ == Loads::unaligned) {
      Words<n> words;
      __builtin_memcpy(&words, block_ + offset, sizeof words);
      return words;
    }
    if constexpr (alignment >= alignof(Words<n>)) return load<Words<n>>(block_ + offset);
    if constexpr (alignment == 8 && n == 4) return joined(words<2>(offset), words<2>(offset + 8));
    const std::byte* from = block_ + offset;
    const uint32_t skew = alignment >= 4 ? 0 : static_cast<uint32_t>(reinterpret_cast<uintptr_t>(from)) & 3;
    const auto* aligned = reinterpret_cast<const uint32_t*>(from - skew);
    Words<n> words;
#pragma unroll
    for (int i = 0; i < n; ++i)
      words[i] = alignment >= 4 ? aligned[i] : funnel_shift(aligned[i], aligned[i + 1], 8 * skew);
    return words;
  }

 private:
  const std::byte* block_;
  Loads loads_;  // a constant, once all is inlined
};

// The base of a quantized format's trait. The trait adds
//   static Slice unpack(Bytes block, int slice, const Codebooks&);
// which is the inner loop of every product: it works on whole words, and has no branch on `slice`.
template <Type id, int size, int bytes, Coding how, int middle_code, int weights_per_scale>
struct BlockFormat {
  static constexpr Type type = id;
  static constexpr int block_size = size;
  static constexpr int block_bytes = bytes;
  static constexpr Coding coding = how;
  static constexpr int middle = middle_code;
  static constexpr bool pairs_share_scale = weights_per_scale >= 2 * slice_size;  // and offset
  using Bytes = BlockBytes<std::gcd(bytes, 16)>;
};

template <class F>
concept Quantized = requires { F::coding; };

// Slice number `slice` of the blocks that start at `row`.
template <Quantized F>
SICKLE_INLINE Slice unpack(const std::byte* row, uint32_t slice, const Codebooks& codebooks) {
  constexpr uint32_t slices = F::block_size / slice_size;
  return F::unpack(typename F::Bytes(row + static_cast<size_t>(slice / slices) * F::block_bytes),
                   static_cast<int>(slice % slices), codebooks);
}

// What the address of a run of four slices must be a multiple of. Two small blocks make a whole number of words.
template <Quantized F>
constexpr int run_alignment =
    std::gcd(F::block_bytes * (F::block_size < 4 * slice_size ? 2 : 1), F::block_size < 4 * slice_size ? 4 : 16);

// Slice `slice` of run number `run`, a run being four slices. The products know `slice` when they are
// compiled, and this form lets the compiler see which loads and scales a run's slices share.
template <Quantized F>
SICKLE_INLINE Slice unpack_run(const std::byte* row, uint32_t run, int slice, const Codebooks& codebooks) {
  constexpr uint32_t runs = F::block_size / (4 * slice_size);
  if constexpr (runs == 0)
    return unpack<F>(std::assume_aligned<run_alignment<F>>(row + run * (2 * F::block_bytes)), slice, codebooks);
  else
    return F::unpack(typename F::Bytes(row + run / runs * F::block_bytes), static_cast<int>(run % runs * 4) | slice,
                     codebooks);
}

// With any `less` taken from its codes, which are then signed bytes.
template <Quantized F>
SICKLE_INLINE Slice folded(Slice slice) {
  if constexpr (F::coding == Coding::difference) {
#pragma unroll
    for (int i = 0; i < 4; ++i) slice.codes[i] = (0x80808080 + slice.codes[i] - slice.less[i]) ^ 0x80808080;
  }
  return {slice.codes, slice.scale, slice.offset};
}

template <Quantized F>
SICKLE_INLINE Pack<float, slice_size> weights_of(const Slice& slice) {
  const Slice unpacked = folded<F>(slice);
  Pack<float, slice_size> weights;
#pragma unroll
  for (int i = 0; i < slice_size; ++i) {
    const int code = static_cast<int8_t>(unpacked.codes[i / 4] >> (8 * (i % 4)));
    weights[i] = unpacked.scale * static_cast<float>(F::coding == Coding::centred ? code - F::middle : code);
    if constexpr (F::coding == Coding::shifted) weights[i] += unpacked.offset;
  }
  return weights;
}

template <Quantized F>
SICKLE_INLINE Pack<float, slice_size> decode(const std::byte* row, uint32_t slice, const Codebooks& codebooks) {
  return weights_of<F>(unpack<F>(row, slice, codebooks));
}

// The bits that `mask` selects in each byte, after moving them down by `shift`.
template <int n>
SICKLE_INLINE Words<n> bit_fields(Words<n> words, int shift, uint32_t mask) {
#pragma unroll
  for (int i = 0; i < n; ++i) words[i] = words[i] >> shift & mask * 0x01010101;
  return words;
}

}  // namespace sickle
