"""Runs gpupool's GPU tests, most important first, and writes a report. Give it an idle GPU."""

import argparse
import json
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from host import Host
from plan import Step
from report import Report

FOLDER = Path(__file__).resolve().parents[4]
UNFINISHED = 75
LONGEST_S = 510  # of a step, and of a part


def parse(groups: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="run", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help=f"a step, or a group: {', '.join(groups)}")
    add("--out", type=Path, default=Path("gpupool-report"), help="the report's folder")
    add(
        "--part",
        nargs="?",
        type=float,
        const=LONGEST_S,
        metavar="SECONDS",
        help="stop within 9 minutes, or that time; the same command then goes on",
    )
    add("--again", action="store_true", help="run those that have a result too")
    add("--sim", action="store_true", help="use the simulated driver")
    add("--quick", action="store_true", help="only check that the benchmark runs")
    return parser.parse_args()


def describe(host: Host, commit: str) -> dict[str, str]:
    info = host.describe()
    if not info["devices"]:
        sys.exit(f"There is no GPU ({info['problem']}). --sim uses the simulated driver.")
    return {
        "Build": f"{commit} ({info['build']})",
        "Devices": ", ".join(device["name"] for device in info["devices"]),
        "Driver": f"for CUDA {info['driver']}" + ", SIMULATED" * host.simulated,
    }


def run_part(host: Host, report: Report, steps: list[Step], seconds: float) -> None:
    """A step that the end of the part cuts short is left for the next, which starts with it."""
    deadline = time.monotonic() + seconds
    for step in steps:
        left = LONGEST_S if step is steps[0] else min(deadline - time.monotonic(), LONGEST_S)
        if left <= 0:
            return
        result = host.run(step, left)
        if result.verdict == "failed" and left < LONGEST_S and result.seconds >= left:
            return
        report.add(step, result)
        print(
            f"{result.verdict:8}{result.seconds:6.1f} s  {step.name}  {result.detail}", flush=True
        )


def main() -> int:
    plan = json.loads((FOLDER / "plan.json").read_text())
    steps = [Step(**step) for step in plan["steps"]]
    options = parse(list(dict.fromkeys(step.group for step in steps)))
    if set(str(FOLDER)) & set(" :"):
        sys.exit(f"Move {FOLDER}: LD_PRELOAD cannot take a path with a space or a colon.")
    names = set(options.names)
    if unknown := names - {name for step in steps for name in (step.group, step.name)}:
        sys.exit(f"There is no step or group {', '.join(sorted(unknown))}.")
    chosen = [step for step in steps if not names or names & {step.group, step.name}]
    with tempfile.TemporaryDirectory(prefix="gpupool-tests-") as scratch:
        host = Host(FOLDER, Path(scratch), options.sim, options.quick)
        report = Report(options.out, steps, describe(host, plan["commit"]))
        for step in chosen * options.again:
            report.results.pop(step.name, None)
        waiting = [step for step in chosen if step.name not in report.results]
        run_part(host, report, waiting, options.part or float("inf"))
    counts = Counter(map(report.verdict, chosen))
    print(", ".join(f"{count} {word}" for word, count in counts.items()) + f": see {report.page}")
    return UNFINISHED if counts["not run"] else int(counts["failed"] > 0)


if __name__ == "__main__":
    sys.exit(main())
