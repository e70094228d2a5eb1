# shellcheck shell=bash
# Source this for the functions that install conda-forge's packages in the user's cache folder.

HOME=${HOME:-~}
cache=${XDG_CACHE_HOME:-$HOME/.cache}/sickle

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
