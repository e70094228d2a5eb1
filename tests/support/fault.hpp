#pragma once

#include <string_view>

namespace sickle::test {

// While it lives, a call fails on its way from the SYCL run-time to its adapter. Those that count are the ones that
// allocate, free, copy, fill, launch, wait, or work on a graph.
class Fault {
 public:
  static constexpr std::string_view cause = "UR_RESULT_ERROR_DEVICE_LOST";

  struct Schedule {
    int after = 0;              // this many calls succeed first
    bool lasts = false;         // whether all later ones fail too
    std::string_view function;  // the only one that counts, if there is one
  };

  explicit Fault(const Schedule& schedule);
  ~Fault();
  Fault(const Fault&) = delete;
  Fault& operator=(const Fault&) = delete;

  // The function that failed first, or nothing.
  static std::string_view victim();
};

}  // namespace sickle::test
