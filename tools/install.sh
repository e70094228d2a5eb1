#!/usr/bin/env bash
# Installs a bundle's files, for the ggml in GGML_ROOT, in PREFIX/lib/sickle, and links PREFIX/bin/sickle to the command.
# shellcheck source=tools/build.sh
source "$(dirname "$0")/build.sh"

# The new folder replaces the old one whole, so no file of an earlier release stays behind.
make_install() {
  mkdir -p "$prefix/lib" "$prefix/bin" || fail "PREFIX must be a folder that you can write to"
  configure_and_build installed_files
  local staging=$prefix/lib/.sickle-new
  rm -rf "$staging"
  cmake --install "$build" --prefix "$staging" >/dev/null
  # With this, a copy of the plugin works from any folder.
  patchelf --add-rpath "$prefix/lib/sickle" "$staging/sickle/libggml-sycl.so"
  rm -rf "$prefix/lib/sickle"
  mv "$staging/sickle" "$prefix/lib"
  rmdir "$staging"
  ln --symbolic --relative --force --no-target-directory "$prefix/lib/sickle/sickle" "$prefix/bin/sickle"
}

prefix=$(absolute "${PREFIX:-$HOME/.local}")
[[ ! -e $prefix/lib/sickle || -e $prefix/lib/sickle/libsickle.so ]] ||
  fail "$prefix/lib/sickle holds something other than an install of Sickle; choose another PREFIX"
choose_portable_targets
choose_host
locked "$build" make_install
say "Installed. Try: $(printf %q "$prefix/bin/sickle") check"
