#pragma once

#include <gtest/gtest.h>

#include <cstdlib>
#include <functional>
#include <initializer_list>
#include <iostream>
#include <utility>

namespace sickle::test {

// Runs `body` in a process that has not loaded the plugin yet, and that must then exit cleanly. A null value unsets
// its variable. Whatever the test does before this call is done in that process too.
inline void in_new_process(std::initializer_list<std::pair<const char*, const char*>> environment,
                           const std::function<void()>& body) {
  const auto run = [&] {
    for (const auto& [name, value] : environment) value ? setenv(name, value, 1) : unsetenv(name);
    EXPECT_NO_THROW(body());
    const testing::TestResult& result = *testing::UnitTest::GetInstance()->current_test_info()->result();
    for (int i = 0; i < result.total_part_count(); ++i) std::cerr << result.GetTestPartResult(i);
    std::exit(result.Failed() ? EXIT_FAILURE : EXIT_SUCCESS);
  };
  EXPECT_EXIT(run(), testing::ExitedWithCode(EXIT_SUCCESS), "");
}

}  // namespace sickle::test
