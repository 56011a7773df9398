"""The independent count: what was put into a source against what a sink holds. It never asks tidepoll."""

import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import polars
from rig.site import finished_files


class Record(NamedTuple):
    """Within one part, a source holds its records in the order of their IDs."""

    id: int
    part: str


Reader = Callable[[], list[Record]]


class Tally(NamedTuple):
    sent: int
    lost: int
    repeated: int
    out_of_order: int
    unknown: int  # never sent, or changed on the way


@dataclass(frozen=True)
class Route:
    source: str
    sink: str
    sent: Reader
    arrived: Reader
    exactly_once: bool = True

    def tally(self) -> Tally:
        sent, arrived = set(self.sent()), self.arrived()
        firsts = dict.fromkeys(arrived)
        highest: dict[str, int] = {}
        overtaken = 0
        for record in firsts:
            overtaken += record.id < highest.get(record.part, 0)
            highest[record.part] = max(record.id, highest.get(record.part, 0))
        return Tally(len(sent), len(sent - set(firsts)), len(arrived) - len(firsts), overtaken, len(set(firsts) - sent))

    def broken(self, tally: Tally) -> bool:
        repeats = self.exactly_once and tally.repeated
        return bool(not tally.sent or tally.lost or tally.out_of_order or tally.unknown or repeats)


DAMAGED = Record(-1, "damaged")


def parse(line: bytes) -> Record:
    try:
        fields = json.loads(line)
        return Record(int(fields["id"]), fields["part"])
    except (ValueError, KeyError, TypeError):
        return DAMAGED


def in_folder(folder: Path) -> Reader:
    return lambda: [parse(line) for file in finished_files(folder) for line in file.read_bytes().splitlines()]


def in_parquet(folder: Path) -> Reader:
    def rows(file: Path) -> Iterable[tuple[int | str, str]]:
        return polars.read_parquet(file, columns=["id", "part"]).rows()

    return lambda: [Record(int(number), part) for file in finished_files(folder) for number, part in rows(file)]


def in_stream(file: Path) -> Reader:
    """A kill may cut a stream's line short. That record counts only once it arrives whole."""
    return lambda: [record for record in map(parse, file.read_bytes().splitlines()) if record != DAMAGED]


def in_rows(rows: Callable[[], Iterable[str]]) -> Reader:
    return lambda: [Record(int(number), part) for number, part in (row.split("\t") for row in rows())]
