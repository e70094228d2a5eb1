#!/usr/bin/env bash
# Builds and runs the tests whose names match TESTS.
# shellcheck source=tools/build.sh
source "$(dirname "$0")/build.sh"

# whisper.cpp's ggml is the one that gets the extra plugin.
whisper=$checkout/tests/hosts/whisper.yml
host=$(environment_folder whisper "$whisper")
locked "$host" install_environment "$host" "$whisper" whisper.cpp "200 MB"

choose_present_targets
build_targets all
choose_device
say "Testing on $device"
ctest --test-dir "$build" --parallel 2 --output-on-failure --no-tests=error --tests-regex "${TESTS:-.}"
