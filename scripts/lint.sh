#!/bin/sh
# Checks the library's layers and the format of all C, C++ and CUDA, and runs clang-tidy on all C
# and shellcheck on the scripts.
# Needs a tree configured as .ci/run does it. Python is checked by scripts/test-python.sh.
set -eu
cd "$(dirname "$0")/.."
build=${1:-build}

cmake --build "$build" --target gpupool_checked_objects gpupool_checked_hooks
find "$build"/tests/CMakeFiles/gpupool_checked_*.dir -name '*.c.o' \
    -exec python3 scripts/check_layers.py src {} +
git ls-files '*.c' '*.h' '*.cpp' '*.hpp' '*.cu' '*.cuh' | xargs clang-format --dry-run -Werror
git ls-files '*.sh' .ci/run | xargs shellcheck --external-sources --severity=warning
log=$build/clang-tidy.log
# The clients need GCC's offload headers and pragmas.
git ls-files '*.c' ':!tests/clients' | xargs -P "$(nproc)" -n 8 clang-tidy --quiet -p "$build" >"$log" 2>&1 ||
    { grep -v 'warnings\? generated' "$log"; exit 1; }
