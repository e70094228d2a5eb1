#!/usr/bin/env bash
# Runs Sickle under the programs in GGML_ROOT, which include ggml's own tests and its RPC server.
# shellcheck source=tools/build.sh
source "$(dirname "$0")/build.sh"

[[ ${GGML_ROOT:-} ]] || fail "GGML_ROOT must name a llama.cpp that has its tests, such as Debian's in /usr"
choose_host
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT

# Debian spreads the programs over bin/ and several folders in libexec/.
for name in test-backend-ops test-opt ggml-rpc-server llama-{bench,finetune,imatrix,quantize,server}; do
  program=$(find "$host"/{bin,build/bin,libexec} -name "$name" -xtype f -print -quit 2>/dev/null) || true
  [[ $program ]] || fail "$host has no $name; docs/hosts.md lists the packages"
  ln --symbolic "$program" "$work/$name"
done

choose_present_targets
build_targets ggml-sycl
OUT=$work "$checkout/tools/plugin.sh"
choose_device
say "Testing on $device"
cd "$checkout"
SICKLE_TEST_HOSTS=$work SICKLE_TEST_PLUGIN=$work/libggml-sycl.so python -m unittest --verbose -k "*${TESTS:-}*" \
  tests/hosts/{llama_server,imatrix}_test.py tests/hosts/conformance/*_test.py
