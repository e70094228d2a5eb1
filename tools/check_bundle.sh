#!/usr/bin/env bash
# Checks a bundle built for the default GGML_ROOT: small, complete, and working wherever it is unpacked.
# shellcheck source=tools/build.sh
source "$(dirname "$0")/build.sh"

bundle=${1:?usage: check_bundle.sh sickle.tar.xz}
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT
mkdir "$scratch/any folder"
tar --extract --file "$bundle" --directory "$scratch/any folder"
unpacked="$scratch/any folder/sickle"

size=$(stat --format=%s "$bundle")
((size < 35000000)) || fail "the bundle has $size bytes, over its limit of 35 MB"

readelf=x86_64-conda-linux-gnu-readelf
for library in "$unpacked"/*.so*; do
  if "$readelf" --dynamic "$library" | grep -E 'PATH.*(\[|:)/'; then fail "$library looks for libraries in a fixed folder"; fi
  if "$readelf" --version-info "$library" | grep -E 'GLIBCXX_3\.4\.3[1-9]|CXXABI_1\.3\.1[4-9]'; then
    fail "$library needs a newer libstdc++ than GCC 12's"
  fi
  # Hosts bring ggml, and every system has the C and C++ run-times.
  needed=$(ldd "$library") || fail "$library cannot be loaded"
  if grep -F '=>' <<<"$needed" | grep -Fv "$unpacked" |
    grep -Ev '^\s(libggml-base|libstdc\+\+|libgcc_s|libc|libm|libdl|librt|libpthread)\.so'; then
    fail "$library needs libraries that the bundle lacks"
  fi
done

model=$(python "$checkout/tools/chat_model.py" q8_0)
answer=$(env -i GGML_BACKEND_PATH="$unpacked/libggml-sycl.so" ONEAPI_DEVICE_SELECTOR=opencl:cpu \
  OCL_ICD_VENDORS="$toolchain/lib/intel-ocl-cpu/libintelocl.so" \
  "$toolchain/bin/llama-completion" --device SYCL0 --model "$model" --verbosity 1 --ctx-size 256 --predict 2 --temp 0 \
  -no-cnv --prompt "The capital of France is" </dev/null)
[[ $answer == *Paris* ]] || fail "the bundle's model answered '$answer'"
say "The bundle has $size bytes and runs a model from an empty environment"
