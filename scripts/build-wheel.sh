#!/bin/sh
# Builds the wheel into build/python/dist, with the virtual environment build/python/venv.
set -eu
cd "$(dirname "$0")/.."
venv=build/python/venv

[ -x $venv/bin/python ] || python3 -m venv $venv
$venv/bin/pip install -q 'pip>=23.1' scikit-build-core
rm -rf build/python/dist
$venv/bin/pip wheel -q . -w build/python/dist --no-build-isolation \
    -C build-dir=build/python/cmake -C cmake.define.GPUPOOL_WERROR=ON
