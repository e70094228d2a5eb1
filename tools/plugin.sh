#!/usr/bin/env bash
# Builds OUT/libggml-sycl.so for the ggml in GGML_ROOT. It loads the core from the build folder.
# shellcheck source=tools/build.sh
source "$(dirname "$0")/build.sh"

make_plugin() {
  configure_and_build ggml-sycl-extra ur_adapter_cuda
  publish "$build/lib/extra/libggml-sycl.so" "$(absolute "${OUT:-$checkout/build}")"
}

choose_present_targets
choose_host
locked "$build" make_plugin
