#!/bin/bash
# Packs everything that needs a GPU into one folder: see docs/gpu-tests.md.
#
# Usage: scripts/pack-gpu-tests.sh [FOLDER]
set -euo pipefail
target=$(realpath -m "${1:-$(dirname "$0")/../build/gpu-tests}")
cd "$(dirname "$0")/.."
. scripts/setup.sh
set_up

# The rival from PyTorch is built against its headers, and loads the other machine's libraries.
torch=$(echo "${GPUPOOL_VENVS:-$PWD/build/frameworks}"/torch-2.11.0/lib/*/site-packages/torch)
if [ ! -d "$torch" ]; then
    fetch_wheels build/torch torch==2.11.0
    torch=$PWD/build/torch/torch
fi
fetch_rmm
fetch_wheels build/gpu-test-tools --no-compile 'pip==25.*' 'pytest==8.*' pluggy iniconfig \
    packaging pygments exceptiongroup typing-extensions 'tomli==2.0.*'

generator=$([ -f build/CMakeCache.txt ] || echo -GNinja)
# shellcheck disable=SC2086
cmake -S . -B build $generator -DGPUPOOL_TESTS=ON -DGPUPOOL_BENCHMARKS=ON \
    -DGPUPOOL_RMM_DIR="$PWD/build/rmm/librmm" -DGPUPOOL_TORCH_DIR="$torch" >/dev/null
cmake --build build >build/log || { cat build/log && exit 1; }
# These tests compile programs, which CI has done by now.
for test in $(ctest --test-dir build -N | grep -o 'cpp_\w*_compiles'); do
    [ "build/tests/bin/${test%_compiles}" -nt build/lib/libgpupool.so ] ||
        ctest --test-dir build --output-on-failure -R "^$test\$"
done
scripts/build-wheel.sh
python3 -B tests/gpu/folder/pack.py build "$target"
