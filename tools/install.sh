#!/usr/bin/env bash
# Installs a bundle's files, for the ggml in GGML_ROOT, in PREFIX/lib/sickle.
# shellcheck source=tools/build.sh
source "$(dirname "$0")/build.sh"

make_install() {
  configure_and_build ggml-sycl-extra ur_adapter_cuda
  cmake --install "$build" --prefix "$libraries" >/dev/null
}

libraries=$(absolute "${PREFIX:-$HOME/.local}")/lib
choose_portable_targets
choose_host
locked "$build" make_install
say "Installed. Load it with GGML_BACKEND_PATH=$(printf %q "$libraries/sickle/libggml-sycl.so")"
