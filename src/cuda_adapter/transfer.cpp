#include "cuda_adapter/transfer.hpp"

#include <cstring>

#include "cuda_adapter/driver.hpp"

namespace sickle::cuda_adapter {
namespace {

template <class Word>
Word as_word(std::span<const uint8_t> pattern) {
  Word word = 0;
  std::memcpy(&word, pattern.data(), sizeof word);
  return word;
}

}  // namespace

void copy(CUstream stream, void* to, const void* from, size_t bytes) {
  if (bytes == 0) return;
  driver().cuMemcpyAsync(reinterpret_cast<CUdeviceptr>(to), reinterpret_cast<CUdeviceptr>(from), bytes, stream);
}

void fill(CUstream stream, void* to, std::span<const uint8_t> pattern, size_t bytes) {
  if (bytes == 0) return;
  const auto address = reinterpret_cast<CUdeviceptr>(to);
  const size_t period = pattern.size();
  if (period == 0 || bytes % period != 0) throw Error("a fill must be a whole number of patterns");
  const size_t repeats = bytes / period;
  if (period == 1) {
    driver().cuMemsetD8Async(address, pattern[0], repeats, stream);
  } else if (period == 2 && address % 2 == 0) {
    driver().cuMemsetD16Async(address, as_word<uint16_t>(pattern), repeats, stream);
  } else if (period == 4 && address % 4 == 0) {
    driver().cuMemsetD32Async(address, as_word<uint32_t>(pattern), repeats, stream);
  } else {
    // The driver has no wider or unaligned fill: see the memory as rows of one pattern, and set it column by column.
    for (size_t column = 0; column < period; ++column)
      driver().cuMemsetD2D8Async(address + column, period, pattern[column], 1, repeats, stream);
  }
}

}  // namespace sickle::cuda_adapter
