"""The sections that measure memory and driver time, by replays on the simulated driver."""

import json
import os
import statistics
import subprocess
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cases
import made_traces
from cases import MIB
from table import Table

from machine import Machine

Result = dict[str, Any]
LAG, PASSES, LONG_PASSES, SHORT_PASSES = 1000, 200, 1000, 20
EXPANDABLE = "pytorch-expandable"


class ReplayError(Exception):
    pass


@dataclass(frozen=True)
class Lab:
    machine: Machine
    more_traces: Sequence[Path]
    asked_passes: int | None

    def passes(self, usual: int) -> int:
        return self.asked_passes or (2 if self.machine.quick else usual)

    def run(self, *arguments: str | Path, conf: str = "") -> Result:
        settings = ",".join(filter(None, [os.environ.get("GPUPOOL_CONF"), conf]))
        done = subprocess.run(
            [self.machine.command, *arguments, "--json"],
            env={**os.environ, "GPUPOOL_CONF": settings},
            capture_output=True,
            text=True,
        )
        if done.returncode:
            reason = done.stderr.strip() or "out of memory"
            raise ReplayError(f"{' '.join(map(str, arguments))}: {reason}")
        return dict(json.loads(done.stdout))

    def replays(
        self, traces: Iterable[Path], passes: int, *options: str, conf: str = ""
    ) -> list[Result]:
        """With the usual lag, unless `options` give another."""
        options = (f"--lag={LAG}", f"--passes={passes}", *options)
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as workers:
            return list(workers.map(lambda t: self.run("replay", t, *options, conf=conf), traces))

    def goal(self, table: Table, name: str, value: float, limit: float) -> None:
        table.row(name, [value], self.machine.verdict(value <= limit, f"at most {limit:.3g}"))


def name_of(trace: Path) -> str:
    return trace.name.removesuffix(".gz").removesuffix(".csv")


def waste_after(result: Result, passes: int) -> float:
    peak = max(step["peak_reserved_bytes"] for step in result["growth"] if step["pass"] <= passes)
    return float(peak / result["peak_live_bytes"] - 1) * 100


def total(results: Iterable[Result], key: str) -> float:
    return float(sum(result[key] or 0 for result in results))


def waste_rows(table: Table, traces: Sequence[Path], results: Sequence[Result]) -> None:
    for trace, result in zip(traces, results, strict=True):
        times = [result[key] for key in ("cold_driver_ms", "warm_driver_ms", "driver_ms")]
        wastes = [waste_after(result, 1), result["waste_percent"]]
        table.row(name_of(trace), [*wastes, *times, result["device_waits"]])


def waste_table(lab: Lab, conf: str = "") -> tuple[Table, list[Result]]:
    passes = lab.passes(PASSES)
    title = f"Waste in % and driver time in ms: {passes:,} passes, a lag of {LAG:,}"
    columns = ["pass 1", "waste", "cold ms", "warm ms", "last ms", "last waits"]
    table = Table(", ".join(filter(None, [title, conf])), columns)
    results = lab.replays(lab.machine.traces, passes, conf=conf)
    waste_rows(table, lab.machine.traces, results)
    return table, results


def waste(lab: Lab) -> None:
    table, results = waste_table(lab)
    wastes = [result["waste_percent"] for result in results]
    lab.goal(table, "mean waste", statistics.mean(wastes), 1.6)
    lab.goal(table, "worst waste", max(wastes), 3)
    lab.goal(table, "cold ms, in all", total(results, "cold_driver_ms"), 320)
    lab.goal(table, "warm ms, in all", total(results, "warm_driver_ms"), 50)
    if lab.more_traces:
        table.group("Other traces")
        waste_rows(table, lab.more_traces, lab.replays(lab.more_traces, lab.passes(PASSES)))


def no_moves(lab: Lab) -> None:
    table, results = waste_table(lab, "moves:0%")
    table.row("cold ms, in all", [total(results, "cold_driver_ms")])
    lab.goal(table, "warm ms, in all", total(results, "warm_driver_ms"), 1)


def long_run(lab: Lab) -> None:
    late = lab.passes(LONG_PASSES)
    early = max(1, late * PASSES // LONG_PASSES)
    columns = [f"pass {early:,}", f"{late:,}", "rise", "last rise"]
    table = Table(f"Waste in % over a long run, with a lag of {LAG:,}", columns)
    rises = []
    for trace, result in zip(
        lab.machine.traces, lab.replays(lab.machine.traces, late), strict=True
    ):
        before, after = waste_after(result, early), waste_after(result, late)
        rises.append(after - before)
        table.row(name_of(trace), [before, after, rises[-1], result["growth"][-1]["pass"]])
    lab.goal(table, "mean rise", statistics.mean(rises), 0.2)
    lab.goal(table, "worst rise", max(rises), 0.2)


def smallest(lab: Lab) -> None:
    traces = [*lab.machine.traces, *lab.more_traces]
    allocators = [f"--allocator={name}" for name in ("pages", "pytorch", EXPANDABLE)]
    columns = ["live", "pages", "pytorch", "expandable", "% above"]
    table = Table(f"The smallest device in MiB, with a lag of {LAG:,}", columns)
    for passes in sorted({lab.asked_passes or 1, lab.passes(SHORT_PASSES)}):
        table.group(f"passes: {passes:,}")
        found = lab.run("compare", *traces, *allocators, f"--lag={LAG}", f"--passes={passes}")
        for trace, compared in zip(traces, found["traces"], strict=True):
            sizes = [result["smallest_device_bytes"] for result in compared["results"]]
            ours, best = sizes[0] or float("inf"), min(filter(None, sizes[1:]), default=None)
            met = not best or ours - best <= max(best / 200, 8 * MIB)
            values = [size and size // MIB for size in (compared["peak_live_bytes"], *sizes)]
            note = lab.machine.verdict(met, "at most 0.5% or 8 MiB")
            table.row(name_of(trace), [*values, best and (ours / best - 1) * 100], note)


def beside_expandable(lab: Lab, title: str, traces: Mapping[str, Path], passes: int) -> None:
    columns = ["live MiB", "pages", "expandable", "pages ms", "waits"]
    table = Table(f"{title}: waste in %, a lag of {LAG:,}, passes: {passes:,}", columns)
    # On a full device, each would give memory back, and show the device's size as its waste.
    ours, theirs = (
        lab.replays(traces.values(), passes, f"--allocator={name}", "--capacity=512GiB")
        for name in ("pages", EXPANDABLE)
    )
    for name, own, other in zip(traces, ours, theirs, strict=True):
        wastes = [own["waste_percent"], other["waste_percent"]]
        values = [own["peak_live_bytes"] // MIB, *wastes, own["driver_ms"], own["device_waits"]]
        table.row(name, values, lab.machine.verdict(wastes[0] <= wastes[1], "no more"))


def random_lifetimes(lab: Lab) -> None:
    steps = 1000 if lab.machine.quick else 100_000
    with tempfile.TemporaryDirectory() as folder:
        traces = {
            pattern.name: made_traces.write(
                Path(folder, f"{index}.csv"), made_traces.random_lifetimes(pattern, steps)
            )
            for index, pattern in enumerate(cases.RANDOM_LIFETIMES)
        }
        beside_expandable(lab, f"{steps:,} random lifetimes", traces, lab.passes(1))


def spread(lab: Lab) -> None:
    with tempfile.TemporaryDirectory() as folder:
        traces = {
            f"{name_of(trace)}, {streams} streams": made_traces.write(
                Path(folder, f"{streams}-{trace.stem}"), made_traces.spread(trace, streams)
            )
            for streams in (2, 32)
            for trace in lab.machine.traces
        }
        beside_expandable(lab, "Buffers on random streams", traces, lab.passes(5))


def blocks(lab: Lab) -> None:
    table = Table("The driver time of whole blocks, in ms", ["blocks", "cudamalloc", "ratio"])
    for lag in (0, LAG):
        ours, plain = (
            lab.replays(lab.machine.traces, lab.passes(3), f"--allocator={name}", f"--lag={lag}")
            for name in ("blocks", "cudamalloc")
        )
        for kind in ("cold", "warm"):
            own, other = (total(results, f"{kind}_driver_ms") for results in (ours, plain))
            note = lab.machine.verdict(own * 15 <= other, "at least 15")
            name = f"a {kind} pass of every trace, a lag of {lag:,}"
            table.row(name, [own, other, other / own if own else None], note)
