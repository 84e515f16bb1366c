"""Times every part of gpupool beside its rivals. scripts/bench.sh builds what this needs."""

import argparse
import os
import re
import sys
from pathlib import Path

import allocations
import commands
import memory

from machine import Machine

TIMED = {
    "patterns": allocations.patterns,
    "scale": allocations.scale,
    "replays": allocations.replays,
    "kinds": allocations.kinds,
    "operations": allocations.operations,
    "observers": allocations.observers,
    "start": commands.start,
    "commands": commands.command_line,
    "python": commands.python,
}
# These use the simulated driver even where there is a GPU.
SIMULATED = {
    "jemalloc": allocations.jemalloc,
    "crowds": allocations.crowds,
    "crowded-misses": allocations.crowded_misses,
    "instructions": allocations.instructions,
    "stream-instructions": allocations.stream_instructions,
    "misses": allocations.misses,
}
# So do these, whose figures repeat exactly. They need only the gpupool command.
MEMORY = {
    "waste": memory.waste,
    "long-run": memory.long_run,
    "no-moves": memory.no_moves,
    "smallest": memory.smallest,
    "random": memory.random_lifetimes,
    "spread": memory.spread,
    "blocks": memory.blocks,
}

LEGEND = """\
mean ns, median, 99.9%  wall time of one step, as one thread sees it
speed-up                the fastest rival's mean over this one's
host B                  host memory for each live buffer, less the driver's own for whole blocks"""
SIMULATED_LEGEND = """\
calls, driver ns        a step's driver calls, and their SIMULATED time on an H100

Wall times are this CPU's time in the allocator and in the simulator's code, which has one lock.
They leave out `driver ns`; the speed-up adds the two, so it is an estimate. PyTorch and CUB are the
real code, over a stand-in for the CUDA runtime. jemalloc ignores streams."""


def processor() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"{len(os.sched_getaffinity(0))} x {model[1] if model else os.uname().machine}"


def main() -> int:
    sections = [*TIMED, *SIMULATED, *MEMORY]
    parser = argparse.ArgumentParser(prog="scripts/bench.sh", description=__doc__)
    parser.add_argument("--build", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--fetch", action="store_true", help="install the rivals first (6 GB)")
    parser.add_argument("--sim", action="store_true", help="use the simulated driver in any case")
    parser.add_argument("--quick", action="store_true", help="only check that everything runs")
    parser.add_argument(
        "--only",
        nargs="+",
        choices=[*sections, "memory"],
        default=sections,
        metavar="SECTION",
        help=f"{', '.join(sections)}; memory stands for the last {len(MEMORY)}",
    )
    parser.add_argument(
        "--traces",
        nargs="+",
        type=Path,
        default=[],
        metavar="FILE",
        help="more, for waste and smallest",
    )
    parser.add_argument("--passes", type=int, metavar="N", help="for the memory sections")
    options = parser.parse_args()
    chosen = [part for name in options.only for part in (MEMORY if name == "memory" else [name])]
    only_memory = MEMORY.keys() >= set(chosen)

    machine = Machine(options.build.resolve(), options.sim or only_memory, options.quick)
    simulator = Machine(machine.build, True, options.quick)
    print(f"Driver: {'SIMULATED' if machine.simulated else 'the GPU'}. CPUs: {processor()}.")
    if options.quick:
        print("This is a quick run, whose figures mean little.")
    if not only_memory:
        print(f"Load average: {os.getloadavg()[0]:.1f}. Other work spoils the means and the tails.")
        print(LEGEND, *[SIMULATED_LEGEND] * machine.simulated, sep="\n")
    for name in chosen:
        if name in TIMED:
            TIMED[name](machine)
        elif name in SIMULATED:
            SIMULATED[name](simulator)
        else:
            try:
                MEMORY[name](memory.Lab(simulator, options.traces, options.passes))
            except memory.ReplayError as error:
                simulator.failed.append(f"{name}: {error}")

    print()
    for name, reason in (machine.missing | simulator.missing).items():
        print(f"Missing: {name}: {reason}")
    for failure in machine.failed + simulator.failed:
        print(f"FAILED: {failure}")
    return bool(machine.failed or simulator.failed)


if __name__ == "__main__":
    sys.exit(main())
