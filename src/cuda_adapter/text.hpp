#pragma once

#include <algorithm>
#include <cctype>
#include <string>

namespace sickle::cuda_adapter {

inline std::string lower_case(std::string text) {
  std::ranges::transform(text, text.begin(), [](unsigned char letter) { return std::tolower(letter); });
  return text;
}

}  // namespace sickle::cuda_adapter
