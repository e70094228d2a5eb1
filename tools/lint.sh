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
linter=$(environment_folder lint "$checkout/tools/lint.yml")
locked "$linter" install_environment "$linter" "$checkout/tools/lint.yml" clang-tidy "700 MB"
# It knows neither icpx's options nor the folders that icpx reads from a file, and takes kernels for host code.
mkdir -p "$build/lint"
sed -E 's/ -f(no-)?sycl\S*| -fp-model=\S+//g' "$build/compile_commands.json" >"$build/lint/compile_commands.json"
read -ra flags <"$ICPXCFG" || true
flags+=(-w "-isystem$toolchain/include")
PATH=$linter/bin:$PATH run-clang-tidy -p "$build/lint" -quiet -j "$(nproc)" "${flags[@]/#/-extra-arg=}" "${FILES:-.}"
