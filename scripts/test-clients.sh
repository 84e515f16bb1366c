#!/bin/bash
# Runs other people's CUDA runtimes on the simulated driver, with and without the preload. Each must
# copy the same data both ways, and have its allocations pooled. Needs the build of scripts/test.sh.
#
# Usage: scripts/test-clients.sh [openacc|openmp|pycuda|cuda_core|numba]...
set -euo pipefail
cd "$(dirname "$0")/.."
. scripts/setup.sh
install_packages scripts/packages-clients.txt
find_cuda_headers
folder=$PWD/build/clients
venv=$folder/venv
sim=$PWD/build/lib/gpupool/sim
mkdir -p "$folder"

pip_install() {
    [ -x "$venv/bin/python" ] || python3 -m venv "$venv"
    "$venv/bin/pip" install -q --disable-pip-version-check --no-compile "$@"
}

# numba-cuda's IPC does not work with later bindings.
install_nvidia_packages() {
    pip_install 'numba-cuda[cu13]==0.30.*' 'cuda-bindings==13.0.*' 'cuda-core==1.2.*' \
        pytest filecheck cffi
}

compare() {
    LD_LIBRARY_PATH=$sim:$CUDA_HOME/lib64 GPUPOOL_SIM=capacity:3GiB,races:abort MOST_MISSES=75 \
        PYTHONDONTWRITEBYTECODE=1 timeout 300 \
        tests/gpu/compare.sh "$PWD/build/lib/libgpupool_preload.so" "$@"
}

[ $# -gt 0 ] || set -- openacc openmp pycuda cuda_core numba
for client; do
    echo "--- $client"
    case $client in
    openacc | openmp)
        # GCC would have ptxas check its PTX for a GPU that CUDA no longer knows.
        gcc -O1 -Wall -Werror -no-pie "-f$client" -foffload=nvptx-none \
            -foffload-options=nvptx-none=-misa=sm_75 "tests/clients/$client.c" -o "$folder/$client"
        compare "$folder/$client"
        ;;
    pycuda)
        if [ ! -f "$CUDA_HOME/include/curand.h" ]; then
            echo "skipped: PyCUDA is built from source, which needs the CUDA toolkit"
            continue
        fi
        CUDA_ROOT=$CUDA_HOME LIBRARY_PATH=$CUDA_HOME/lib64/stubs \
            pip_install numpy pycuda==2026.1
        compare "$venv/bin/python" tests/clients/with_pycuda.py
        ;;
    cuda_core | numba)
        install_nvidia_packages
        compare "$venv/bin/python" "tests/clients/with_$client.py"
        ;;
    *) echo "there is no client $client" >&2 && exit 2 ;;
    esac
done
