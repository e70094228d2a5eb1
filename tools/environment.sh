# shellcheck shell=bash
# Source this to get the tools of environment.yml on PATH. They are installed on first use, in the user's cache folder.

checkout=$(realpath "$(dirname "${BASH_SOURCE[0]}")/..")
cache=${XDG_CACHE_HOME:-$HOME/.cache}/sickle

# environment_folder NAME FILE: a change to the file makes a new folder.
environment_folder() { echo "$cache/$1-$(sha256sum <"$2" | cut -c1-12)"; }

toolchain=$(environment_folder tools "$checkout/environment.yml")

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

# install_environment FOLDER FILE CONTENTS SIZE
# An environment cannot be moved into place, so a stamp tells a whole one from an interrupted one.
install_environment() {
  [[ ! -e $1/.complete ]] || return 0
  local installer
  installer=$(type -P micromamba || type -P mamba || type -P conda) || {
    get_micromamba
    installer=$cache/bin/micromamba
  }
  say "Installing $3 in $1 (once; about $4)"
  rm -rf "$1"
  # The installers keep records in the home folder. Give them one in the cache, and the user's own settings.
  mkdir -p "$cache/mamba"
  ln --symbolic --force "$HOME"/.{condarc,mambarc,config} "$cache/mamba"
  HOME=$cache/mamba MAMBA_ROOT_PREFIX=$cache/mamba CONDA_PKGS_DIRS=$cache/packages \
    MAMBA_ALWAYS_YES=true CONDA_ALWAYS_YES=true CONDA_CHANNEL_PRIORITY=strict \
    "$installer" env create --prefix "$1" --file "$2" >&2 ||
    fail "could not install $3; the next run starts again from the packages already downloaded"
  touch "$1/.complete"
}

[[ $cache == /* && $cache != *[[:space:]]* ]] ||
  fail "Intel's run-time needs an absolute path without spaces, not '$cache'; set XDG_CACHE_HOME to such a folder"
locked "$toolchain" install_environment "$toolchain" "$checkout/environment.yml" "the compiler and llama.cpp" "6 GB"

export CONDA_PREFIX=$toolchain
export PATH=$toolchain/bin:$toolchain/bin/compiler:$PATH
export ICPXCFG=$toolchain/bin/x86_64-conda-linux-gnu-icpx.cfg
export CCACHE_DIR=$cache/ccache CCACHE_BASEDIR=$checkout CCACHE_NOHASHDIR=1
