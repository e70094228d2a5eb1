# shellcheck shell=bash
# Source this to get the tools of environment.yml on PATH. They are installed on first use, in the user's cache folder.

checkout=$(realpath "$(dirname "${BASH_SOURCE[0]}")/..")
cache=${XDG_CACHE_HOME:-$HOME/.cache}/sickle
toolchain=$cache/tools-$(sha256sum <"$checkout/environment.yml" | cut -c1-12)

say() { printf '== %s\n' "$*" >&2; }

fail() {
  printf 'sickle: %s\n' "$*" >&2
  exit 1
}

# locked FOLDER COMMAND...: runs the command while no other run works on the folder.
locked() (
  mkdir -p "$(dirname "$1")"
  exec 9>"$1.lock"
  flock --nonblock 9 || { say "Waiting for another run that uses $1" && flock 9; }
  "${@:2}"
)

get_micromamba() {
  say "Getting micromamba"
  curl --fail --location --progress-bar --create-dirs --output "$cache/bin/micromamba.part" \
    https://github.com/mamba-org/micromamba-releases/releases/latest/download/micromamba-linux-64 ||
    fail "could not download micromamba; install micromamba, mamba or conda and try again"
  install "$cache/bin/micromamba.part" "$cache/bin/micromamba"
  rm "$cache/bin/micromamba.part"
}

# An environment cannot be moved into place, so a stamp tells a whole one from an interrupted one.
install_toolchain() {
  [[ ! -e $toolchain/.complete ]] || return 0
  local installer
  installer=$(type -P micromamba || type -P mamba || type -P conda) || {
    get_micromamba
    installer=$cache/bin/micromamba
  }
  say "Installing the compiler and llama.cpp in $toolchain (once; about 6 GB)"
  rm -rf "$toolchain"
  # The installers keep records in the home folder. Give them one in the cache, and the user's own settings.
  mkdir -p "$cache/mamba"
  ln --symbolic --force "$HOME"/.{condarc,mambarc,config} "$cache/mamba"
  HOME=$cache/mamba MAMBA_ROOT_PREFIX=$cache/mamba CONDA_PKGS_DIRS=$cache/packages \
    MAMBA_ALWAYS_YES=true CONDA_ALWAYS_YES=true CONDA_CHANNEL_PRIORITY=strict \
    "$installer" env create --prefix "$toolchain" --file "$checkout/environment.yml" >&2 ||
    fail "could not install the tools; the next run starts again from the packages already downloaded"
  touch "$toolchain/.complete"
}

[[ $cache == /* && $cache != *[[:space:]]* ]] ||
  fail "Intel's run-time needs an absolute path without spaces, not '$cache'; set XDG_CACHE_HOME to such a folder"
locked "$toolchain" install_toolchain

export CONDA_PREFIX=$toolchain
export PATH=$toolchain/bin:$toolchain/bin/compiler:$PATH
export ICPXCFG=$toolchain/bin/x86_64-conda-linux-gnu-icpx.cfg
export CCACHE_DIR=$cache/ccache CCACHE_BASEDIR=$checkout CCACHE_NOHASHDIR=1
