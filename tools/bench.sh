#!/usr/bin/env bash
# Times Sickle and PEER under the llama.cpp in GGML_ROOT/bin. Arguments go to `python -m bench speed`.
# shellcheck source=tools/build.sh
source "$(dirname "$0")/build.sh"

choose_host
plugins=$(mktemp -d)
trap 'rm -r "$plugins"' EXIT
OUT=$plugins "$checkout/tools/plugin.sh"
choose_present_targets
build_targets sickle_command
ln --symbolic "$build/bin/sickle" "$plugins"

cd "$checkout"
python -m bench speed --hosts "$host/bin" --sickle "$plugins/libggml-sycl.so" --peer "${PEER:-cpu}" --rows="${ROWS:-}" "$@"
