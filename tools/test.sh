#!/usr/bin/env bash
# Builds and runs the tests whose names match TESTS. LABEL chooses one of the sets that are otherwise left out.
# shellcheck source=tools/build.sh
source "$(dirname "$0")/build.sh"

label=${LABEL:-}
label=${label,,}
case $label in
  '') goal=all choice=(--parallel 2) ;;
  gpu_schedule) goal=sickle_tests choice=(--parallel 2 --build-config "$label" --label-regex "$label") ;;
  sanitizers) goal=sanitizers_tests choice=(--parallel 2 --build-config "$label" --label-regex "$label") ;;
  large) goal=large_tests choice=(--build-config "$label" --label-regex "$label") ;;
  *) fail "LABEL takes gpu_schedule, large or sanitizers, not '$LABEL'" ;;
esac

# whisper.cpp's ggml is the one that gets the extra plugin.
whisper=$checkout/tests/hosts/whisper.yml
host=$(environment_folder whisper "$whisper")
locked "$host" install_environment "$host" "$whisper" whisper.cpp "200 MB"

choose_present_targets
build_targets "$goal"
choose_device
say "Testing on $device"
ctest --test-dir "$build" "${choice[@]}" --output-on-failure --no-tests=error --tests-regex "${TESTS:-.}"
