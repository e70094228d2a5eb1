#!/usr/bin/env bash
# device_link.sh OUTPUT OBJECT COMPILER FLAG...: generates the machine code of an object's kernels.
# ccache keeps compilations only, so this script poses as a compiler whose source is the object's hash and the command.
set -euo pipefail

if [[ ${DEVICE_LINK:-} ]]; then eval "exec $DEVICE_LINK"; fi

output=$1 object=$2
shift 2
{ sha256sum <"$object" && echo "$*"; } >"$output.ii"
DEVICE_LINK=$(printf '%q ' "$@" "$object" -o "$output") CCACHE_COMPILERCHECK=content CCACHE_COMPILERTYPE=other \
  exec ccache "$0" -c "$output.ii" -o "$output"
