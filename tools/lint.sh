#!/usr/bin/env bash
# Checks formatting, Python and shell, then runs clang-tidy on the C++ files that match FILES.
# shellcheck source=tools/build.sh
source "$(dirname "$0")/build.sh"

cd "$checkout"
say "clang-format"
find cmake examples src tests \( -name '*.cpp' -o -name '*.hpp' -o -name '*.h' \) -exec clang-format --dry-run --Werror {} +
say "ruff and mypy"
ruff format --check --quiet
ruff check --quiet
mypy bench tools tests
say "shellcheck"
shellcheck --external-sources cmake/*.sh packaging/*/*.sh tools/*.sh .ci/run
say "clang-tidy"
choose_targets spir64
locked "$build" configure
# icpx reads the toolchain's folders from a file that clang-tidy does not know of.
read -ra compiler_flags <"$ICPXCFG" || true
run-clang-tidy -p "$build" -quiet -j "$(nproc)" "${compiler_flags[@]/#/-extra-arg=}" "${FILES:-.}"
