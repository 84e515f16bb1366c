#!/bin/bash
# compare.sh PRELOAD PROGRAM [CHECK]: a check must pass and print the same with and without the
# preload, and the preload must have caught its allocations: if MOST_MISSES is set, with at most that
# percentage missing the cache. Prints what was caught, and the ratio of any timings.
# shellcheck disable=SC2094 # the pipe is a FIFO
set -euo pipefail
preload=$1 program=$2 check=${3:-}
work=$(mktemp -d)
trap '[ $? = 0 ] || cat "$work"/*.err >&2; rm -r "$work"' EXIT

plain() { "$program" "$1" 2>>"$work/plain.err"; }
# A GPU that goes missing only under the preload is a failure, not a skip.
pooled() {
    LD_PRELOAD=$preload GPUPOOL_CONF=stats:on "$program" "$1" 2>>"$work/pooled.err" || return 1
}

ipc() {
    "$1" ipc_owner <"$work/pipe" | "$2" ipc_guest >"$work/pipe"
}

four() {
    local job jobs=()
    for _ in 1 2 3 4; do
        "$1" sharer &
        jobs+=($!)
    done
    for job in "${jobs[@]}"; do wait "$job"; done
}

case $check in
ipc)
    plain probe
    mkfifo "$work/pipe"
    ipc plain plain
    ipc pooled plain
    ipc plain pooled
    ;;
four_processes)
    plain probe
    four plain
    four pooled
    ;;
*)
    plain "$check" >"$work/plain.out"
    pooled "$check" >"$work/pooled.out"
    diff "$work/plain.out" "$work/pooled.out"
    echo "$(wc -l <"$work/plain.out") lines of output agree"
    ;;
esac
grep ': [0-9]* allocations, ' "$work/pooled.err" | tee "$work/caught"
awk -v most="${MOST_MISSES:-100}" '/device 0: [1-9]/ && 100 - $7 <= most { pooled = 1 }
    END { exit !pooled }' "$work/caught"
awk -v check="$check" '/^seconds:/ { time[n++] = $2 }
    END { if (n) printf "%s: %g s plain, %g s preloaded, %.1fx\n", check, time[0], time[1],
                        time[0] / time[1] }' "$work/plain.err" "$work/pooled.err"
