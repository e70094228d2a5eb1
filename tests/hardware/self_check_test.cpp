#include "graph/self_check.hpp"

#include <gmock/gmock.h>

#include <cstdlib>

#include "device/gemm.hpp"
#include "device/log.hpp"
#include "device/settings.hpp"

namespace sickle {
namespace {

using testing::AllOf;
using testing::HasSubstr;

std::string& warnings() {
  static std::string lines;
  return lines;
}

class SelfCheck : public testing::Test {
 protected:
  void SetUp() override {
    setenv("ONEAPI_DEVICE_SELECTOR", "*:gpu;*:cpu", 0);
    set_log_sink([](Level level, std::string_view line) noexcept {
      if (level == Level::warning) warnings() += line;
    });
    ASSERT_FALSE(Device::all().empty());
    warnings().clear();
  }

  static DeviceCaps own_caps() { return Device::all().front()->info().caps; }
  static DeviceCaps check(const DeviceCaps& caps) { return without_faulty_paths(*Device::all().front(), caps); }

  static DeviceCaps check(const Gemm& gemm) {
    DeviceCaps caps = own_caps();
    caps.gemm = &gemm;
    return check(caps);
  }
};

TEST_F(SelfCheck, TheDevicesOwnPathsPass) {
  ASSERT_TRUE(own_caps().gemm || settings().onemkl != true) << "the oneMKL module did not load";
  const DeviceCaps caps = check(own_caps());
  EXPECT_EQ(warnings(), "");
  EXPECT_EQ(caps.has_tiles, own_caps().has_tiles);
  EXPECT_EQ(caps.gemm, own_caps().gemm);
}

TEST_F(SelfCheck, ALibraryThatWritesNothingStepsAside) {
  EXPECT_EQ(check(Gemm{"idle", [](Queue&, const GemmProblem&) {}}).gemm, nullptr);
  EXPECT_THAT(warnings(), AllOf(HasSubstr("not using idle"), HasSubstr("differs from the portable kernel")));
}

TEST_F(SelfCheck, ALibraryThatThrowsStepsAside) {
  EXPECT_EQ(check(Gemm{"broken", [](Queue&, const GemmProblem&) { throw std::runtime_error("no such device"); }}).gemm,
            nullptr);
  EXPECT_THAT(warnings(), AllOf(HasSubstr("not using broken"), HasSubstr("no such device")));
}

// These compile many kernels on the CPU device, so only tools/vendors.sh runs them.
using SlowSelfCheck = SelfCheck;

DeviceCaps as_unproven_gpu(DeviceCaps caps) {
  caps.is_cpu = caps.is_proven = false;
  return caps;
}

TEST_F(SlowSelfCheck, SoundTilesPass) {
  EXPECT_TRUE(check(as_unproven_gpu(own_caps())).has_tiles);
  EXPECT_EQ(warnings(), "");
}

// Told that it has wider tiles than it was compiled for, the product leaves its output unwritten.
TEST_F(SlowSelfCheck, FaultyTilesStepAside) {
  DeviceCaps caps = as_unproven_gpu(own_caps());
  if (caps.matrix_units != MatrixUnits::none) GTEST_SKIP() << "this device has the wide tiles";
  caps.matrix_units = MatrixUnits::warp;
  caps.compute_units = 1;
  caps = check(caps);
  EXPECT_FALSE(caps.has_tiles);
  EXPECT_EQ(caps.matrix_units, MatrixUnits::none);
  EXPECT_THAT(warnings(), AllOf(HasSubstr("not using the matrix units"), HasSubstr("differs")));
}

}  // namespace
}  // namespace sickle
