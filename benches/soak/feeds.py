"""Writers that keep putting new records into each kind of source."""

import io
import json
import random
import threading
import time
import zipfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import polars
from rig.site import Site, put

from .count import Record

PARTS = "abcd"
Batches = list[list[Record]]
Write = Callable[[list[Record]], object]


class Feeds:
    """Each feed has a thread. Once `stop` returns, the sources hold all that they ever will."""

    def __init__(self, site: Site) -> None:
        self._site, self._stopping = site, threading.Event()
        self._threads: list[threading.Thread] = []

    def start(self) -> None:
        for thread in self._threads:
            thread.start()

    def stop(self) -> None:
        self._stopping.set()
        for thread in self._threads:
            thread.join()

    def repeat(self, pause_s: float, step: Callable[[], object]) -> None:
        def run() -> None:
            while not self._stopping.wait(random.uniform(0, 2 * pause_s)):
                with suppress(ConnectionError):  # its server is being restarted
                    step()

        self._threads.append(threading.Thread(target=run, daemon=True))

    def batches(self, pause_s: float, most: int, write: Write, each: Batches | None = None) -> list[Record]:
        """Gives the list of all that was handed to `write`, which grows. `each` is given the same, batch by batch."""
        sent: list[Record] = []

        def step() -> None:
            batch = [Record(len(sent) + n, random.choice(PARTS)) for n in range(1, random.randint(1, most) + 1)]
            sent.extend(batch)
            if each is not None:
                each.append(batch)
            write(batch)

        self.repeat(pause_s, step)
        return sent

    def growing_file(self, folder: Path) -> list[Record]:
        def append(batch: list[Record]) -> None:
            with (folder / "log.csv").open("a") as file:
                file.write(_csv(batch))

        put(folder / "log.csv", "id,part\n")
        return self.batches(0.1, 20, append)

    def webhook(self, job: str, part: str) -> list[Record]:
        """One sender, with a part of its own. It sends each batch until that is acknowledged, as a sender should."""
        sent: list[Record] = []

        def send(batch: list[Record]) -> None:
            sent.extend(batch := [record._replace(part=part) for record in batch])
            for _ in range(2000):
                with suppress(OSError):
                    if self._site.request("POST", f"/hooks/{job}", _objects(batch))[0] // 100 == 2:
                        return
                time.sleep(0.05)

        self.batches(0.1, 10, send)
        return sent


def _objects(batch: list[Record]) -> list[dict[str, object]]:
    return [record._asdict() for record in batch]


def _csv(batch: list[Record]) -> str:
    return "".join(f"{record.id},{record.part}\n" for record in batch)


def _xml(batch: list[Record]) -> str:
    return "<rs>" + "".join(f"<r><id>{number}</id><part>{part}</part></r>" for number, part in batch) + "</rs>"


def _zip(batch: list[Record]) -> bytes:
    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for start in range(0, len(batch), 100):
            archive.writestr(f"{start:04}.csv", "id,part\n" + _csv(batch[start : start + 100]))
    return data.getvalue()


def _parquet(batch: list[Record]) -> bytes:
    polars.DataFrame(_objects(batch)).write_parquet(data := io.BytesIO(), row_group_size=100)
    return data.getvalue()


def _workbook(batch: list[Record]) -> bytes:
    polars.DataFrame(_objects(batch)).write_excel(data := io.BytesIO())
    return data.getvalue()


# By a file's extension.
FORMATS: dict[str, Callable[[list[Record]], str | bytes]] = {
    "csv": lambda batch: "id,part\n" + _csv(batch),
    "json": lambda batch: json.dumps(_objects(batch)),
    "jsonl": lambda batch: "".join(json.dumps(fields) + "\n" for fields in _objects(batch)),
    "xml": _xml,
    "zip": _zip,
    "parquet": _parquet,
    "xlsx": _workbook,
    "txt": lambda batch: "".join(f"{number:09}{part:3}\n" for number, part in batch),
}
USUAL_FORMATS = ("csv", "json", "jsonl", "xml", "zip", "parquet")


def into_files(folder: Path, formats: Sequence[str] = USUAL_FORMATS) -> Write:
    """Makes a whole file of each batch, in any of the formats."""

    def write(batch: list[Record]) -> None:
        extension = random.choice(formats)
        put(folder / f"{batch[0].id:09}.{extension}", FORMATS[extension](batch))

    return write
