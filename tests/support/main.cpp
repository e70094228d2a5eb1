// Usage: sickle_tests [GoogleTest's options] [FILE...], where a FILE such as ops/norm.cpp selects the tests in it.
// The tests run on the first GPU, or else on the CPU device. GGML_BACKEND_PATH names another plugin.
#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>
#include <format>
#include <iostream>
#include <span>

#include "support/harness.hpp"

namespace {

std::string filter_for(std::span<char*> files) {
  std::string filter;
  const auto& all = *testing::UnitTest::GetInstance();
  for (int s = 0; s < all.total_test_suite_count(); ++s) {
    for (int t = 0; t < all.GetTestSuite(s)->total_test_count(); ++t) {
      const testing::TestInfo& test = *all.GetTestSuite(s)->GetTestInfo(t);
      if (std::ranges::any_of(files, [&](const char* file) { return std::string_view(test.file()).ends_with(file); }))
        filter += std::format("{}.{}:", test.test_suite_name(), test.name());
    }
  }
  return filter;
}

}  // namespace

int main(int argc, char** argv) {
  setenv("ONEAPI_DEVICE_SELECTOR", "*:gpu;*:cpu", 0);
  setenv("SICKLE_REPLAY", "on", 0);  // so that the CPU device tests it too
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  testing::InitGoogleTest(&argc, argv);
  if (argc > 1 && GTEST_FLAG_GET(filter) == "*") {
    GTEST_FLAG_SET(filter, filter_for({argv + 1, argv + argc}));
    if (GTEST_FLAG_GET(filter).empty()) {
      std::cerr << "No tests are in " << argv[1] << "\n";
      return EXIT_FAILURE;
    }
  }
  const int status = RUN_ALL_TESTS();
  const sickle::test::Tally tally = sickle::test::tally();
  std::cout << tally.ran << " graphs ran on Sickle, and " << tally.refused << " were refused\n";
  return status;
}
