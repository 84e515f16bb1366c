"""The sections that time the speed programs, or count their instructions."""

import shutil
from collections.abc import Iterable, Sequence
from dataclasses import replace

import cases
from cases import ANNOUNCED, ATTACHED, BLOCKS, DRIVER, PRELOAD, UNATTACHED, Pattern, Subject
from table import Table

from machine import Figures, Machine

Results = list[tuple[Subject, Figures]]
COLUMNS = ["mean ns", "median", "99.9%", "speed-up", "host B", "calls", "driver ns"]


def in_reach(machine: Machine, patterns: Iterable[Pattern]) -> list[Pattern]:
    return [pattern for pattern in patterns if not machine.quick or pattern.live <= 5000]


def time_all(machine: Machine, subjects: Sequence[Subject], pattern: Pattern) -> Results:
    results = [(s, machine.time(s, pattern)) for s in subjects if machine.can_run(s)]
    return [(subject, figures) for subject, figures in results if figures]


def cost(figures: Figures) -> float:
    return figures["mean_ns"] + figures.get("driver_ns", 0)


def host_bytes(subject: Subject, figures: Figures, results: Results) -> float | None:
    if not subject.whole_blocks:
        return figures["host_bytes"]
    plain = [other["host_bytes"] for rival, other in results if rival is DRIVER]
    return figures["host_bytes"] - plain[0] if plain else None


def goal(machine: Machine, subject: Subject, pattern: Pattern) -> float | None:
    if machine.simulated or not pattern.goal:
        return None
    return {ATTACHED.name: pattern.goal, UNATTACHED.name: cases.UNATTACHED_GOAL}.get(subject.name)


def compare(machine: Machine, subjects: Sequence[Subject], pattern: Pattern, table: Table) -> None:
    results = time_all(machine, subjects, pattern)
    rivals = [(cost(f), s.name) for s, f in results if s.rival and not f["failures"]]
    best_ns, best = min(rivals, default=(None, None))
    table.group(pattern.name)
    for subject, figures in results:
        speed_up = best_ns / cost(figures) if best_ns and not subject.rival else None
        # With fewer buffers, the allocator's fixed tables would be most of the figure.
        crowded = pattern.live >= cases.MANY.live and pattern.workload == ("replace",)
        held = host_bytes(subject, figures, results) if crowded else None
        notes = ["fastest rival"] * (subject.name == best)
        if figures["failures"]:
            notes.append(f"out of memory {figures['failures']:,} times")
        if speed_up and (wanted := goal(machine, subject, pattern)):
            notes.append(machine.verdict(speed_up >= wanted, f"speed-up of {wanted:g}"))
        if held is not None and not subject.rival:
            limit = cases.HOST_BYTES_LIMIT
            notes.append(machine.verdict(held < limit, f"under {limit} B"))
        times = [figures[key] for key in ("mean_ns", "median_ns", "p999_ns")]
        driver = [figures.get("driver_calls"), figures.get("driver_ns")]
        table.row(subject.name, [*times, speed_up, held, *driver], ", ".join(filter(None, notes)))


def section(
    machine: Machine, title: str, subjects: Sequence[Subject], patterns: Iterable[Pattern]
) -> None:
    table = Table(title, COLUMNS)
    for pattern in in_reach(machine, patterns):
        compare(machine, subjects, pattern, table)


def patterns(machine: Machine) -> None:
    section(machine, "One free and one allocation", cases.DEVICE, cases.FIVE)


def scale(machine: Machine) -> None:
    section(machine, "The same, at scale and under strain", cases.DEVICE, cases.SCALE)


def kinds(machine: Machine) -> None:
    inputs = cases.SMALL_AND_LARGE
    section(machine, "Other calls, options and C++", cases.OTHER_DEVICE_CALLS, inputs)
    section(machine, "Pinned memory", cases.PINNED, inputs)
    section(machine, "Host memory", cases.HOST, inputs)


def operations(machine: Machine) -> None:
    table = Table("Other operations", COLUMNS)
    for name, (title, subjects, crowd) in cases.OPERATIONS.items():
        for pattern in in_reach(machine, [cases.ONE, crowd]):
            label = f"{title}, {pattern.live:,} live"
            operation = replace(pattern, name=label, workload=("operate", name), goal=None)
            compare(machine, subjects, operation, table)


def observers(machine: Machine) -> None:
    table = Table("Recording and leak tracking, for each event", ["ns without", "with", "added"])
    for pattern in cases.SMALL_AND_LARGE:
        table.group(pattern.name)
        for subject in (ATTACHED, BLOCKS, PRELOAD):
            plain = machine.time(subject, pattern)
            for option in cases.OBSERVERS:
                watched = replace(subject, environment={"GPUPOOL_CONF": option})
                if plain and (figures := machine.time(watched, pattern)):
                    before, after = plain["mean_ns"] / 2, figures["mean_ns"] / 2
                    name = f"{subject.name}, {option.partition(':')[0]}"
                    table.row(name, [before, after, after - before])


def replays(machine: Machine) -> None:
    subjects = [subject for subject in cases.DEVICE if subject is not PRELOAD]
    passes = [cases.replay(trace, cold) for trace in machine.traces for cold in (True, False)]
    section(machine, "Traces, for each event", subjects, passes)


def jemalloc(machine: Machine) -> None:
    title = "Attached streams with captures:announced beside jemalloc: wall and driver ns"
    table = Table(title, ["gpupool", "jemalloc", "speed-up"])
    warm = [cases.replay(trace, cold=False) for trace in machine.traces]
    for pattern in in_reach(machine, [*cases.FIVE, *cases.SCALE, *warm]):
        results = time_all(machine, [ANNOUNCED, cases.JEMALLOC], pattern)
        if len(results) == 2:
            ours, theirs = (cost(figures) for _, figures in results)
            note = machine.verdict(ours <= theirs, "no slower")
            if failures := results[1][1]["failures"]:
                note += f"; jemalloc was out of memory {failures:,} times"
            table.row(pattern.name, [ours, theirs, theirs / ours], note)


def crowds(machine: Machine) -> None:
    title = "One free and one allocation among many streams: 8,000 live, 256 B-1 MiB"
    table = Table(title, ["mean ns", "calls", "driver ns", "slowdown"])
    for subject in (ATTACHED, ANNOUNCED, UNATTACHED):
        table.group(subject.name)
        for options in ([], ["--busy"]):
            few: float | None = None
            for pattern in (cases.on_streams(n, *options) for n in (cases.FEW, cases.CROWD)):
                if not (figures := machine.time(subject, pattern)):
                    break
                ratio = few and cost(figures) / few
                limit = cases.MOST_SLOWDOWN
                note = machine.verdict(ratio <= limit, f"at most {limit}") if ratio else ""
                values = [figures[key] for key in ("mean_ns", "driver_calls", "driver_ns")]
                table.row(pattern.name, [*values, ratio], note)
                few = cost(figures)


def crowded_misses(machine: Machine) -> None:
    title = "A miss of 16-32 MiB on an attached stream, beside many streams or pending buffers"
    table = Table(title, ["mean ns", "count", "calls", "driver ns", "misses"])
    for subject, pattern in cases.CROWDED_MISSES:
        timed = machine.time(subject, pattern)
        counted = can_count(machine) and not machine.quick and machine.count(subject, pattern)
        if timed:
            share = timed["steps"] / timed["misses"]
            count = counted["instructions"] * share if counted else None
            driver = [timed["driver_calls"] * share, timed["driver_ns"] * share]
            table.row(pattern.name, [timed["mean_ns"] * share, count, *driver, timed["misses"]])


def can_count(machine: Machine) -> bool:
    if not shutil.which("valgrind"):
        machine.missing["instruction counts"] = "needs valgrind"
    return "instruction counts" not in machine.missing


def instructions(machine: Machine) -> None:
    growth = [(UNATTACHED, pattern, None) for pattern in cases.STREAMS]
    growth += [(s, cases.MILLION, None) for s in (ATTACHED, cases.ANNOUNCED_BLOCKS)]
    plain = [(UNATTACHED, cases.ONE, None), (BLOCKS, cases.ONE, None)]
    count_pairs(machine, [*cases.INSTRUCTION_LIMITS, *plain, *growth])


def stream_instructions(machine: Machine) -> None:
    limit = cases.STREAM_INSTRUCTIONS
    rows = [(s, p, limit) for s in (ATTACHED, ANNOUNCED) for p in cases.EVERY_STREAM_COUNT]
    count_pairs(machine, rows)


def count_pairs(machine: Machine, rows: Iterable[tuple[Subject, Pattern, int | None]]) -> None:
    if not can_count(machine):
        return
    title = "Instructions outside the simulated driver, for one free and one allocation"
    table = Table(title, ["count", "misses"])
    for subject, pattern, limit in rows:
        if in_reach(machine, [pattern]) and (figures := machine.count(subject, pattern)):
            count = figures["instructions"]
            note = machine.verdict(round(count) <= limit, f"at most {limit}") if limit else ""
            table.row(f"{subject.name}: {pattern.name}", [count, figures.get("misses")], note)


def misses(machine: Machine) -> None:
    if not can_count(machine):
        return
    title = "A miss: instructions outside the simulated driver, beside its calls and their time"
    table = Table(title, ["count", "calls", "driver ns", "misses"])

    def totals(subject: Subject, pattern: Pattern) -> list[float]:
        figures = machine.count(subject, pattern)
        keys = ("instructions", "driver_calls", "driver_ns")
        return (
            [*(figures[k] * figures["steps"] for k in keys), figures["misses"]] if figures else []
        )

    def row(name: str, sums: Sequence[float]) -> None:
        if sums and sums[-1]:
            table.row(name, [*(value / sums[-1] for value in sums[:-1]), sums[-1]])

    for subject in (BLOCKS, ATTACHED):
        row(f"{subject.name}: {cases.GROWTH.name}", totals(subject, cases.GROWTH))
    # The two passes have nearly the same hits.
    for trace in machine.traces:
        cold, warm = (cases.replay(trace, is_cold) for is_cold in (True, False))
        sums = zip(totals(ATTACHED, cold), totals(ATTACHED, warm), strict=False)
        row(f"attached: {cold.name} less warm", [first - second for first, second in sums])
