#!/usr/bin/env bash
# Tries a bundle that was built for the default GGML_ROOT, and `make install` from a clone of the last commit.
# Further arguments go to unittest.
set -euo pipefail
# shellcheck source=tools/environment.sh
source "$(dirname "$0")/environment.sh"

SICKLE_TEST_BUNDLE=$(realpath "${1:?usage: check_bundle.sh sickle.tar.xz}")
export SICKLE_TEST_BUNDLE
cd "$checkout"
python -m unittest --verbose --durations 0 "${@:2}" tests.install.install_test
