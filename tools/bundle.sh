#!/usr/bin/env bash
# Writes OUT/sickle.tar.xz for the ggml in GGML_ROOT.
# shellcheck source=tools/build.sh
source "$(dirname "$0")/build.sh"

make_bundle() {
  configure_and_build bundle
  if [[ $targets == *sm_90a* ]]; then python "$checkout/tools/check_machine_code.py" "$build/lib/libsickle.so"; fi
  publish "$build/sickle.tar.xz" "$(absolute "${OUT:-$checkout/build}")"
}

choose_portable_targets
choose_host
locked "$build" make_bundle
