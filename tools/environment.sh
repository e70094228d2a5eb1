# shellcheck shell=bash
# Source this to get the tools of environment.yml on PATH. They are installed on first use, in the user's cache folder.

checkout=$(realpath "$(dirname "${BASH_SOURCE[0]}")/..")
# shellcheck source=tools/conda.sh
source "$checkout/tools/conda.sh"

# environment_folder NAME FILE: a change to the file makes a new folder.
environment_folder() { echo "$cache/$1-$(sha256sum <"$2" | cut -c1-12)"; }

toolchain=$(environment_folder tools "$checkout/environment.yml")
locked "$toolchain" install_environment "$toolchain" "$checkout/environment.yml" "the compiler and llama.cpp" "6 GB"

export CONDA_PREFIX=$toolchain
export PATH=$toolchain/bin:$toolchain/bin/compiler:$PATH
export ICPXCFG=$toolchain/bin/x86_64-conda-linux-gnu-icpx.cfg
export CCACHE_DIR=$cache/ccache CCACHE_BASEDIR=$checkout CCACHE_NOHASHDIR=1
