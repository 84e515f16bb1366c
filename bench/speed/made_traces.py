"""Traces that are made for the memory sections. They are seeded, so they are always the same."""

import csv
import gzip
import random
from collections.abc import Iterable, Iterator
from pathlib import Path

from cases import Pattern

Row = tuple[str, object, object, int]


def write(path: Path, rows: Iterable[Row]) -> Path:
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([("Action", "Pointer", "Size", "Stream"), *rows])
    return path


def random_lifetimes(pattern: Pattern, steps: int) -> Iterator[Row]:
    """The speed programs' `replace`: each step frees a random buffer and allocates another."""
    chance = random.Random(1)
    smallest, largest = pattern.sizes
    for step in range(pattern.live + steps):
        slot = step if step < pattern.live else int(chance.random() * pattern.live)
        stream = slot % pattern.streams
        if step >= pattern.live:
            yield "free", slot + 1, "", stream
        yield "allocate", slot + 1, int(smallest * (largest / smallest) ** chance.random()), stream


def spread(trace: Path, streams: int) -> Iterator[Row]:
    """A gzipped log, with each buffer allocated and freed on a random stream."""
    chance = random.Random(1)
    stream_of: dict[str, int] = {}
    with gzip.open(trace, "rt", newline="") as file:
        for row in csv.DictReader(file):
            if row["Action"] == "allocate":
                stream_of[row["Pointer"]] = int(chance.random() * streams)
            yield row["Action"], row["Pointer"], row["Size"], stream_of[row["Pointer"]]
