#!/bin/bash
# rehearse.sh FOLDER: runs a copy of the packed folder on the simulated driver, as if on another
# machine: with no network, checkout, build tree, Criterion, jemalloc or environment.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/../../.." && pwd)

if [ "$1" != --inside ]; then
    work=$(mktemp -d)
    trap 'rm -rf "$work"' EXIT
    cp -a "$1" "$work/folder"
    cp "$0" "$work/rehearse.sh"
    python3 -m venv --without-pip "$work/python"
    "$checkout/build/python/venv/bin/pip" --python "$work/python/bin/python" install -q numpy
    cuda=$(realpath "${CUDA_HOME:-/usr/local/cuda}")
    [[ $cuda != "$checkout"/* ]] || { cp -a "$cuda" "$work/cuda" && cuda=$work/cuda; }
    apart=(unshare --mount --net)
    [ "$(id -u)" = 0 ] || apart+=(--map-root-user)
    cd "$work"
    "${apart[@]}" env -i HOME="$work" CUDA_HOME="$cuda" PATH="$work/python/bin:/usr/bin:/bin" \
        ./rehearse.sh --inside "$checkout"
    exit
fi

ip link set lo up
mount -t tmpfs none "$2"
/sbin/ldconfig -p | awk '/lib(criterion|jemalloc|csv)\.so\.[0-9]/ { print $NF }' |
    xargs -n 1 mount --bind /dev/null

# gives STATUS REPORT ARGUMENT...: shows only the totals, unless the exit status is another.
gives() {
    local wanted=$1 out=$2 status=0
    folder/run --out "$out" "${@:3}" >log 2>&1 || status=$?
    [ $status = "$wanted" ] || { cat log && sed '/^## Figures/q' "$out/report.md" && exit 1; }
    tail -n 1 log
}

gives 1 none
grep -q 'There is no GPU' log

gives 75 simulated --sim --part 0.01
gives 0 simulated --sim --quick
sed -n '/^| Group/,/^$/p' simulated/report.md
for group in check library preload python benchmark; do
    grep -q "^| $group | [1-9][0-9]* | 0 | [0-9]* | 0 |" simulated/report.md
done

# A real driver has no controls, so their names are spoilt: the tests that need them must skip.
mkdir blind
for library in folder/build/lib/gpupool/sim/*; do
    perl -pe 's/gpupool_sim_(?!copy_machine)/gpupool_xxx_/g' "$library" >"blind/${library##*/}"
done
LD_LIBRARY_PATH=$PWD/blind gives 0 real library preload
grep -q '^| library | [1-9][0-9]* | 0 | [1-9][0-9]* | 0 |' real/report.md
