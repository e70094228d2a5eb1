# shellcheck shell=bash
# Source this for the functions that configure and build Sickle.
set -euo pipefail
# shellcheck source=tools/vendor_tools.sh
source "$(dirname "${BASH_SOURCE[0]}")/vendor_tools.sh"

# absolute PATH: a user's path, in which no shell may have expanded the tilde.
absolute() { realpath --canonicalize-missing --no-symlinks -- "${1/#\~\//"$HOME"/}"; }

nvidia_targets() {
  # Cards from compute capability 10 on compile sm_80's PTX when they load it.
  { nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null || true; } |
    awk '$1 + 0 == 9 { print "sm_90a"; next } $1 + 0 >= 8 { print "sm_80"; next } $1 + 0 == 7.5 { print "sm_75" }'
}

present_targets() {
  local nvidia
  nvidia=$(nvidia_targets)
  echo "$nvidia"
  if [[ -z $nvidia ]] || grep -qs 0x8086 /sys/class/drm/renderD*/device/vendor; then echo spir64; fi
}

# choose_targets DEFAULT: sets `targets` to a CMake list, and `build` to the folder that is built for them.
choose_targets() {
  local wanted=${SICKLE_TARGETS:-$1} unknown
  wanted=$(tr -s ',;[:space:]' '\n' <<<"${wanted,,}" | sed '/^$/d' | LC_ALL=C sort -u)
  if unknown=$(grep -Fvxf "$checkout/tools/targets.txt" <<<"$wanted"); then
    fail "SICKLE_TARGETS takes $(xargs <"$checkout/tools/targets.txt"), not '$unknown'"
  fi
  targets=${wanted//$'\n'/;}
  build=$checkout/build/${targets//;/-}
}

has_intel_target() { [[ $targets =~ acm_|bmg_|lnl_|pvc ]]; }

choose_present_targets() { choose_targets "$(present_targets)"; }
choose_portable_targets() { choose_targets "sm_80 sm_90a spir64"; }

# Sets `host` to the ggml that GGML_ROOT names, for the target ggml-sycl-extra.
choose_host() {
  host=$(absolute "${GGML_ROOT:-$toolchain}")
  [[ -f $host/include/ggml-backend.h || -f $host/ggml/include/ggml-backend.h ]] ||
    fail "GGML_ROOT must hold include/ggml-backend.h, or be a llama.cpp source tree, and $host does not"
}

configure() {
  # CMake's cache holds the paths of the compiler and the checkout, and cannot follow them when they change.
  local origin="$toolchain $SICKLE_CUDA_ROOT $checkout" fresh=()
  [[ $(cat "$build/origin" 2>/dev/null) == "$origin" ]] || fresh=(--fresh)
  rm -f "$build/origin"
  cmake -S "$checkout" -B "$build" --preset default "${fresh[@]}" \
    -DSICKLE_TARGETS="$targets" -DSICKLE_EXTRA_GGML_ROOT="${host:-}" -DSICKLE_ONEMKL_ROOT="${onemkl:-}" >/dev/null
  echo "$origin" >"$build/origin"
}

configure_and_build() {
  if has_intel_target; then provide_ocloc; fi
  case ${ONEMKL:-off} in
    1 | [oO][nN]) provide_onemkl ;;
    0 | [oO][fF][fF]) ;;
    *) fail "ONEMKL takes on or off, not '$ONEMKL'" ;;
  esac
  configure
  say "Building for ${targets//;/, } in $build"
  cmake --build "$build" --target "$@" >&2
}

# build_targets TARGET...
build_targets() { locked "$build" configure_and_build "$@"; }

# publish FILE FOLDER: a program that has the old file open keeps it, and none sees half of the new one.
publish() {
  local destination=$2/${1##*/}
  mkdir -p "$2"
  cp "$1" "$destination.$$.part"
  mv "$destination.$$.part" "$destination"
  say "Wrote $destination"
}

list_devices() {
  GGML_BACKEND_PATH=$build/lib/libggml-sycl.so llama-completion --list-devices 2>"$build/devices.log" |
    sed -En 's/^ +(SYCL[0-9]+: .*) \([0-9]+ MiB, [0-9]+ MiB free\)$/\1/p'
}

# Sets `device` to the first one's name and description. The plugin offers the CPU only when the selector names it.
choose_device() {
  local devices
  devices=$(list_devices) || true
  if [[ -z $devices && -z ${ONEAPI_DEVICE_SELECTOR:-} && $targets == *spir64* ]]; then
    say "Sickle finds no GPU, so it uses the SYCL CPU device. That shows it working, but not its speed."
    export ONEAPI_DEVICE_SELECTOR=opencl:cpu
    # It has no cache of its own, and would compile every kernel again in every process.
    export SYCL_CACHE_PERSISTENT=1 SYCL_CACHE_DIR=$cache/kernels
    devices=$(list_devices) || true
  fi
  if [[ -z $devices ]]; then
    cat "$build/devices.log" >&2
    fail "no device runs code for ${targets//;/, }${ONEAPI_DEVICE_SELECTOR:+ under ONEAPI_DEVICE_SELECTOR=$ONEAPI_DEVICE_SELECTOR}"
  fi
  # shellcheck disable=SC2034
  device=${devices%%$'\n'*}
}
