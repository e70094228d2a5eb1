# shellcheck shell=bash
# Source this for the tools that only some builds need, and that conda-forge does not have in the compiler's release.
# shellcheck source=tools/environment.sh
source "$(dirname "${BASH_SOURCE[0]}")/environment.sh"

ocloc_folder=$cache/ocloc
onemkl_folder=$cache/onemkl-2025.3.1

# Debian unstable's, unpacked with its own C library. Nothing outside the folder changes.
install_ocloc() {
  [[ ! -e $ocloc_folder/bin/ocloc ]] || return 0
  grep -qsx ID=debian /etc/os-release ||
    fail "building for an Intel card needs ocloc on PATH; install your system's intel-ocloc and Intel's graphics compiler"
  say "Installing ocloc in $ocloc_folder (once; about 300 MB)"
  rm -rf "$ocloc_folder"
  mkdir -p "$ocloc_folder"/{bin,apt/lists/partial,apt/archives/partial}
  cd "$ocloc_folder" || return
  local mirror package programs libraries=$ocloc_folder/usr/lib/x86_64-linux-gnu
  # shellcheck disable=SC2016
  mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' | awk '!/security/ && !seen++')
  echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror unstable main" >apt/sources.list
  local apt=(apt-get -qq -oDir::Etc::SourceList="$PWD/apt/sources.list" -oDir::Etc::SourceParts=/nonexistent
    -oDir::State::Lists="$PWD/apt/lists" -oDir::State::status=/dev/null -oDir::Cache="$PWD/apt"
    -oDebug::NoLocking=true -oAPT::Sandbox::User="$(id -un)")
  { "${apt[@]}" update && "${apt[@]}" install --download-only --no-install-recommends intel-ocloc libigc2 libigdfcl2; } ||
    fail "could not get ocloc from Debian unstable; put one on PATH"
  for package in apt/archives/*.deb; do dpkg-deb --extract "$package" .; done
  rm -r apt
  programs=("$PWD"/usr/bin/ocloc*)
  printf '#!/usr/bin/env bash\nexec %q --library-path %q %q "$@"\n' \
    "$libraries/ld-linux-x86-64.so.2" "$libraries" "${programs[0]}" | install /dev/stdin bin/ocloc
}

provide_ocloc() {
  if type -P ocloc >/dev/null; then return; fi
  locked "$ocloc_folder" install_ocloc
  PATH=$PATH:$ocloc_folder/bin
}

# Intel's own packages, without the copy of the SYCL run-time that they would bring.
install_onemkl() {
  [[ ! -e $onemkl_folder/.complete ]] || return 0
  say "Installing oneMKL in $onemkl_folder (once; about 700 MB)"
  python -m pip install --quiet --no-deps --no-cache-dir --ignore-installed --root-user-action ignore \
    --prefix "$onemkl_folder" {onemkl-sycl-blas,onemkl-sycl-include,mkl,mkl-include}=="${onemkl_folder##*-}" >&2 ||
    fail "could not install oneMKL"
  touch "$onemkl_folder/.complete"
}

# Sets `onemkl` to its folder.
provide_onemkl() {
  locked "$onemkl_folder" install_onemkl
  # shellcheck disable=SC2034
  onemkl=$onemkl_folder
}
