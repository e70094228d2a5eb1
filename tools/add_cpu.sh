#!/usr/bin/env bash
# `sickle add-cpu`: installs the run-time of the SYCL CPU device where the core looks for it.
set -euo pipefail
export PATH  # bash's own default, if the environment has none
tools=$(dirname "$0")
# shellcheck source=tools/conda.sh
source "$tools/conda.sh"

add_on=$cache/cpu

install_add_on() {
  cmp --silent "$tools/cpu.yml" "$add_on/packages" && return
  rm -rf "$add_on"
  install_environment "$add_on" "$tools/cpu.yml" "the CPU run-time" "600 MB"
  cp "$tools/cpu.yml" "$add_on/packages"
}

locked "$add_on" install_add_on
say "Ready. Select the CPU with ONEAPI_DEVICE_SELECTOR=opencl:cpu"
