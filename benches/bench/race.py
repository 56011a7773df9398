"""How a benchmark is timed and reported."""

import resource
import shutil
import statistics
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from rig.site import Site, finished_files

from .orders import BLOCK


@dataclass(frozen=True)
class Plan:
    scale: float
    runs: int
    with_peers: bool
    memory: Path  # a folder in memory, which keeps a disk's noise out
    disk: Path
    other_build: Path | None = None  # of tidepoll, which runs as one more peer

    def count(self, full: int) -> int:
        return max(round(full * self.scale), 10)

    def rows(self, full: int) -> int:
        """A whole number of the data set's blocks."""
        return max(self.count(full) // BLOCK, 2) * BLOCK


@dataclass(frozen=True)
class Result:
    work: str
    ours: str
    peak_mib: float
    peers: str = ""
    speed_up: str = ""
    seconds: float | None = None  # where the time should grow in step with the input


def timed(site: Site, command: Sequence[str]) -> tuple[float, float]:
    """Seconds and peak MiB. A child of Python would count Python's own memory, so GNU time starts it."""
    peak = site.dir / "peak"
    with (site.dir / "stdout").open("wb") as stdout:
        start = time.monotonic()
        measured = ["time", "--format=%M", f"--output={peak}", *command]
        done = subprocess.run(measured, cwd=site.dir, stdout=stdout, stderr=subprocess.PIPE, text=True)
        seconds = time.monotonic() - start
    assert done.returncode == 0, f"{command[0]} failed: {done.stderr[-2000:]}"
    return seconds, int(peak.read_text()) / 1024


def cpu_seconds() -> float:
    """Of all the child processes that have ended."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def race(
    plan: Plan,
    site: Site,
    work: str,
    peers: Mapping[str, Sequence[str]],
    check: Callable[[list[Path]], None],
    reset: Callable[[], None] | None = None,
    rows: int | None = None,
) -> Result:
    """Runs the peers and `run --once` in turn, and checks what each leaves in `out/`, every time."""
    ours = site.command("run", "--once")
    other = {"the other build": [str(plan.other_build), *ours[1:]]} if plan.other_build else {}
    commands = {**(peers if plan.with_peers else {}), **other, "tidepoll": ours}
    runs: dict[str, list[tuple[float, float]]] = {name: [] for name in commands}
    for _ in range(plan.runs):
        for name, command in commands.items():
            reset() if reset else start_afresh(site)
            runs[name].append(timed(site, command))
            check(finished_files(site.outbox))
    figures = {name: (statistics.median(s for s, _ in run), max(mib for _, mib in run)) for name, run in runs.items()}
    seconds, peak_mib = figures.pop("tidepoll")
    return Result(
        work,
        f"{seconds:.2f} s" + (f", {rows / seconds / 1e6:.2f} million rows/s" if rows else ""),
        peak_mib,
        "; ".join(f"{name} {s:.2f} s, {mib:,.0f} MiB" for name, (s, mib) in figures.items()),
        f"{min(s for s, _ in figures.values()) / seconds:.2f}×" if figures else "",
        seconds,
    )


def start_afresh(site: Site) -> None:
    for folder in (site.outbox, site.state):
        shutil.rmtree(folder, ignore_errors=True)
    site.outbox.mkdir()


def megabytes(*files: Path) -> str:
    return f"{sum(file.stat().st_size for file in files) / 1e6:,.1f} MB"
