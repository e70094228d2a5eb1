#!/usr/bin/env bash
set -euo pipefail

# conda's flags are for host code, and the kernels' compiler refuses some of them.
unset CFLAGS CXXFLAGS CPPFLAGS LDFLAGS
export CONDA_PREFIX=$BUILD_PREFIX SICKLE_CUDA_ROOT=$PREFIX ICPXCFG=$BUILD_PREFIX/bin/x86_64-conda-linux-gnu-icpx.cfg
cmake --preset default -B build/conda -DSICKLE_TARGETS="$SICKLE_TARGETS" -DGGML_ROOT="$PREFIX" -DBUILD_TESTING=OFF
cmake --build build/conda --target installed_files --parallel "$CPU_COUNT"
# The run-time libraries are packages of their own.
cmake --install build/conda --component Sickle --prefix "$PREFIX/lib"
ln --symbolic ../lib/sickle/sickle "$PREFIX/bin/sickle"
