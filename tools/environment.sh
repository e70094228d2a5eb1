# shellcheck shell=bash
# Source this to get the tools of environment.yml on PATH. They are installed on first use, in the user's cache folder.

checkout=$(realpath "$(dirname "${BASH_SOURCE[0]}")/..")
# shellcheck source=tools/conda.sh
source "$checkout/tools/conda.sh"

# environment_folder NAME FILE: a change to the file makes a new folder.
environment_folder() { echo "$cache/$1-$(sha256sum <"$2" | cut -c1-12)"; }

toolchain=$(environment_folder tools "$checkout/environment.yml")
locked "$toolchain" install_environment "$toolchain" "$checkout/environment.yml" "the compiler and llama.cpp" "6 GB"
SICKLE_CUDA_ROOT=$(environment_folder cuda "$checkout/tools/cuda.yml")
locked "$SICKLE_CUDA_ROOT" install_environment "$SICKLE_CUDA_ROOT" "$checkout/tools/cuda.yml" "NVIDIA's tools" "200 MB"

export CONDA_PREFIX=$toolchain SICKLE_CUDA_ROOT
export PATH=$toolchain/bin:$toolchain/bin/compiler:$SICKLE_CUDA_ROOT/bin:$PATH
export ICPXCFG=$toolchain/bin/x86_64-conda-linux-gnu-icpx.cfg
export CCACHE_DIR=$cache/ccache CCACHE_BASEDIR=$checkout CCACHE_NOHASHDIR=1 CCACHE_SLOPPINESS=locale
