"""The sections that time the speed programs, or count their instructions."""

import shutil
from collections.abc import Iterable, Sequence
from dataclasses import replace

import cases
from cases import ATTACHED, BLOCKS, DRIVER, PRELOAD, UNATTACHED, Pattern, Subject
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


def can_count(machine: Machine) -> bool:
    if not shutil.which("valgrind"):
        machine.missing["instruction counts"] = "needs valgrind"
    return "instruction counts" not in machine.missing


def instructions(machine: Machine) -> None:
    if not can_count(machine):
        return
    title = "Instructions outside the simulated driver, for one free and one allocation"
    table = Table(title, ["count", "misses"])
    growth = [(s, p, None) for s in (ATTACHED, UNATTACHED) for p in cases.STREAMS]
    growth += [(s, cases.MILLION, None) for s in (ATTACHED, cases.ANNOUNCED_BLOCKS)]
    for subject, pattern, limit in [
        *cases.INSTRUCTION_LIMITS,
        (UNATTACHED, cases.ONE, None),
        (BLOCKS, cases.ONE, None),
        *growth,
    ]:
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
