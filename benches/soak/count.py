"""The independent count: what was put into a source against what a sink holds. It never asks tidepoll."""

import json
import subprocess
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import polars
from rig.servers import Server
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


def _records(table: polars.DataFrame) -> list[Record]:
    return [Record(int(number), part) for number, part in table.select("id", "part").rows()]


# By a sink's `format`.
FILE_READERS: dict[str, Callable[[Path], list[Record]]] = {
    "jsonl": lambda file: [parse(line) for line in file.read_bytes().splitlines()],
    "fixed": lambda file: [Record(int(line[:9]), line[9:].strip()) for line in file.read_text().splitlines()],
    "parquet": lambda file: _records(polars.read_parquet(file)),
    "xlsx": lambda file: _records(polars.read_excel(file)),
}


def in_folder(folder: Path, output: str = "jsonl") -> Reader:
    return lambda: [record for file in finished_files(folder) for record in FILE_READERS[output](file)]


def in_delta(folder: Path) -> Reader:
    """As delta-rs reads it. A table's rows have no order."""
    return lambda: sorted(_records(polars.read_delta(str(folder)))) if any(folder.glob("_delta_log/*.json")) else []


def kcat(kafka: Server, topic: str) -> list[str]:
    return ["kcat", "-q", "-b", f"127.0.0.1:{kafka.port}", "-t", topic]


def in_topic(kafka: Server, topic: str) -> Reader:
    return lambda: [parse(line) for line in subprocess.check_output([*kcat(kafka, topic), "-C", "-e"]).splitlines()]


def in_stream(file: Path) -> Reader:
    """A kill may cut a stream's line short. That record counts only once it arrives whole."""
    return lambda: [record for record in map(parse, file.read_bytes().splitlines()) if record != DAMAGED]


def in_rows(rows: Callable[[], Iterable[str]]) -> Reader:
    """A table that a sink has yet to make has none."""

    def read() -> list[Record]:
        try:
            return [Record(int(number), part) for number, part in (row.split("\t") for row in rows())]
        except ConnectionError as error:
            if "exist" not in str(error):
                raise
            return []

    return read
