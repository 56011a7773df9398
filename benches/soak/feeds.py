"""Writers that keep putting new records into each kind of source."""

import io
import json
import random
import threading
import time
import zipfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import polars
from rig.site import Site, put

from .count import Record

PARTS = "abcd"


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

    def batches(self, pause_s: float, most: int, write: Callable[[list[Record]], object]) -> list[Record]:
        """Gives the list of all that was handed to `write`, which grows."""
        sent: list[Record] = []

        def step() -> None:
            batch = [Record(len(sent) + n, random.choice(PARTS)) for n in range(1, random.randint(1, most) + 1)]
            sent.extend(batch)
            write(batch)

        self.repeat(pause_s, step)
        return sent

    def files(self, folder: Path, pause_s: float, most: int) -> list[Record]:
        """Whole files, in each format by turns."""

        def write(batch: list[Record]) -> None:
            objects = [record._asdict() for record in batch]
            elements = "".join(f"<r><id>{record.id}</id><part>{record.part}</part></r>" for record in batch)
            formats: dict[str, str | bytes] = {
                "csv": "id,part\n" + _csv(batch),
                "json": json.dumps(objects),
                "jsonl": "".join(json.dumps(fields) + "\n" for fields in objects),
                "xml": f"<rs>{elements}</rs>",
                "zip": _zip(batch),
                "parquet": _parquet(batch),
            }
            extension = random.choice(list(formats))
            put(folder / f"{batch[0].id:09}.{extension}", formats[extension])

        folder.mkdir(exist_ok=True)
        return self.batches(pause_s, most, write)

    def growing_file(self, folder: Path) -> list[Record]:
        def append(batch: list[Record]) -> None:
            with (folder / "log.csv").open("a") as file:
                file.write(_csv(batch))

        folder.mkdir()
        put(folder / "log.csv", "id,part\n")
        return self.batches(0.1, 20, append)

    def webhook(self, job: str) -> list[Record]:
        """Sends each batch until it is acknowledged, as a sender should."""

        def send(batch: list[Record]) -> None:
            for _ in range(2000):
                with suppress(OSError):
                    if self._site.request("POST", f"/hooks/{job}", [r._asdict() for r in batch])[0] // 100 == 2:
                        return
                time.sleep(0.05)

        return self.batches(0.1, 10, send)


def _csv(batch: list[Record]) -> str:
    return "".join(f"{record.id},{record.part}\n" for record in batch)


def _zip(batch: list[Record]) -> bytes:
    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for start in range(0, len(batch), 100):
            archive.writestr(f"{start:04}.csv", "id,part\n" + _csv(batch[start : start + 100]))
    return data.getvalue()


def _parquet(batch: list[Record]) -> bytes:
    polars.DataFrame([record._asdict() for record in batch]).write_parquet(data := io.BytesIO(), row_group_size=100)
    return data.getvalue()
