#pragma once

#include <span>
#include <string_view>

#include "cli/trial.hpp"

namespace sickle::cli {

// A graph that runs one family of kernels.
struct Family {
  std::string_view name;
  double tolerance;  // for Trial::error
  void (*build)(Trial&);
};

std::span<const Family> families();

}  // namespace sickle::cli
