#!/bin/sh
# Builds and runs the benchmark: see docs/benchmark.md.
#
# Usage: scripts/bench.sh [--fetch] [--sim] [--quick] [--only SECTION...] [--traces FILE...] [--passes N]
# The rivals and frameworks are those that $PYTHON can import; --fetch installs them under build/.
set -eu
cd "$(dirname "$0")/.."
build=$PWD/build/speed
venv=$build/venv
mkdir -p "$build"

# Runs a step of the build, and shows its output only if it fails.
quietly() {
    "$@" >"$build/log" 2>&1 || { cat "$build/log" >&2 && return 1; }
}

folder_of() {
    "$python" -c 'import importlib.util as u, sys
spec = u.find_spec(sys.argv[1])
print(spec.submodule_search_locations[0] if spec else "")' "$1"
}

case " $* " in *" --fetch "*)
    python3 -m venv "$venv"
    "$venv/bin/pip" install -q --no-compile torch==2.11.0 'cupy-cuda13x==14.3.*' 'numba-cuda==0.30.*'
    # Its headers and libraries are all that is used, and it pins other parts of the toolkit.
    "$venv/bin/pip" install -q --no-deps 'librmm-cu13==26.10.*' 'rapids-logger==0.3.*'
    ;;
esac
if [ -x "$venv/bin/python" ]; then python=$venv/bin/python; else python=python3; fi
python=${PYTHON:-$python}

echo "Building in $build" >&2
quietly cmake -S . -B "$build" -G Ninja -DGPUPOOL_BENCHMARKS=ON \
    -DGPUPOOL_TORCH_DIR="$(folder_of torch)" -DGPUPOOL_RMM_DIR="$(folder_of librmm)"
quietly cmake --build "$build" --target speed

# This checkout's Python package; if it cannot be built, it is named as missing. $PYTHON's
# environment is not changed.
case " $* " in
*" python "*) with_python=yes ;;
*" --only "*) with_python= ;;
*) with_python=yes ;;
esac
if [ "$with_python" ]; then
    rm -rf "$build/package"
    quietly "$python" -m pip install --target "$build/package" \
        --config-settings build-dir="$build/wheel" --config-settings cmake.define.GPUPOOL_TOOL=OFF \
        . || true
fi
exec "$python" -B bench/speed/suite.py --build "$build" "$@"
