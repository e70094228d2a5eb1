#!/usr/bin/env bash
# What can be checked of other vendors' cards without one. The hot kernels compile for SICKLE_TARGETS, in a few formats
# and with no spills on Intel's cards. oneMKL and the check of the matrix units run on the CPU device.
# shellcheck source=tools/build.sh
source "$(dirname "$0")/build.sh"

hot_files=(matmul/{vector,tiled} attention/{short,plain,tiled}_attention)

compile_hot_kernels() {
  local file objects=()
  for file in "${hot_files[@]}"; do objects+=("src/kernels_${file//\//_}_cpp.device.o"); done
  CXXFLAGS=-DSICKLE_FEW_FORMATS build_targets "${objects[@]}"
}

# ocloc describes each kernel in plain text.
check_intel_kernels() {
  local notes
  notes=$(find "$build/src" -name '*.device.o' -exec grep -ahE '^ +(- name|spill_size|has_dpas):' {} +)
  grep -q has_dpas <<<"$notes" || fail "no kernel uses Intel's matrix units"
  awk '$2 == "name:" { kernel = $3 }
       $1 == "spill_size:" { print $2, "bytes in", kernel; found = 1 }
       END { exit found }' <<<"$notes" >&2 || fail "those kernels spill registers"
}

check_gpu_targets() {
  choose_targets "acm_g10 bmg_g21 gfx90a sm_75 sm_80"
  build+=-hot
  compile_hot_kernels
  if has_intel_target; then check_intel_kernels; fi
  say "The hot kernels compile for ${targets//;/, }"
}

test_on_cpu() {
  SICKLE_TARGETS='' choose_targets spir64
  provide_onemkl
  build_targets sickle_tests hardware_tests
  export ONEAPI_DEVICE_SELECTOR=opencl:cpu SYCL_CACHE_PERSISTENT=1 SYCL_CACHE_DIR=$cache/kernels
  SICKLE_ONEMKL=on "$build/bin/hardware_tests" --gtest_brief=1 --gtest_filter='SelfCheck.TheDevicesOwnPathsPass'
  SICKLE_ONEMKL=on "$build/bin/sickle_tests" --gtest_brief=1 --gtest_filter='LargeProduct.*'
  "$build/bin/hardware_tests" --gtest_brief=1 --gtest_filter='SlowSelfCheck.*'
}

# Each keeps about one core busy.
check_gpu_targets &
compiling=$!
test_on_cpu &
status=0
wait $! || status=$?
wait "$compiling" && exit "$status"
