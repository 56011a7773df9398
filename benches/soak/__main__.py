"""Runs every source, transform and sink through kills, server restarts and full disks, and counts what arrived."""

import argparse
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from itertools import cycle
from pathlib import Path

from rig.servers import Server
from rig.site import Site

from . import routes, transforms
from .count import Route
from .jobs import Jobs
from .level import history_for, watch

ROUTES = {define.__name__.replace("_", "-"): define for define in [*routes.ALL, *transforms.ALL]}
KILLS_PER_FAULT = 15
# The longest that the daemon may live: mostly short, but at times long enough for a whole FTPS transfer.
LIVES_S = [0.45] * 19 + [3.0]
OUTAGE_S = 2
CALM_S = 15
STALLED_S = 45


def restart(server: Server) -> None:
    server.stop()
    time.sleep(OUTAGE_S)
    server.start()


def fill(disk: Path) -> None:
    """Takes every free byte, again and again, since tidepoll frees some."""
    deadline = time.monotonic() + OUTAGE_S
    with (disk / "ballast").open("wb", buffering=0) as ballast:
        while time.monotonic() < deadline:
            try:
                ballast.write(bytes(1 << 20))
            except OSError:
                time.sleep(0.005)
    (disk / "ballast").unlink()


def torment(jobs: Jobs, options: argparse.Namespace, disks: list[Path]) -> tuple[Counter[str], list[str]]:
    """Gives what was done, and each time that the daemon ended by itself without cause."""
    site, done, dice = jobs.site, Counter[str](), random.Random(options.seed)
    complaints: list[str] = []
    targets: list[Server | Path] = [*jobs.servers.values(), *disks]
    dice.shuffle(targets)
    turns, target = cycle(targets), None
    fault: Future[None] | None = None
    due = 0
    with ThreadPoolExecutor(1) as background:
        while done["kills"] < options.kills and len(complaints) < 20:
            if fault and fault.done():
                fault = fault.result()
            if not fault and done["kills"] >= due:
                target, due = next(turns), done["kills"] + KILLS_PER_FAULT
                fault = (
                    background.submit(fill, target) if isinstance(target, Path) else background.submit(restart, target)
                )
                done["full disks" if isinstance(target, Path) else "server restarts"] += 1
            state_is_full = fault is not None and target == site.state.parent
            try:
                status = site.spawn().wait(dice.uniform(0.01, dice.choice(LIVES_S)) * options.slow)
                if not (state_is_full and status == 1):
                    complaints.append(f"The daemon ended with status {status}: {site.log.read_text()[-400:]}")
                done["exits on a full state disk"] += state_is_full
                time.sleep(0.1)
            except subprocess.TimeoutExpired:
                site.kill()
                done["kills"] += 1
                if done["kills"] % 100 == 0:
                    print(f"{done['kills']} kills", file=sys.stderr)
            with (site.dir / "stdout").open("a") as stdout:
                stdout.write("\n")  # ends a line that the kill cut short
    if fault:
        fault.result()
    return done, complaints


def drain(jobs: Jobs) -> None:
    """Waits until nothing is missing, or nothing more has come for long."""
    least, since = sys.maxsize, time.monotonic()
    while least and time.monotonic() < since + STALLED_S:
        if (missing := sum(tally.lost + tally.unknown for tally in map(Route.tally, jobs.routes))) < least:
            least, since = missing, time.monotonic()
        time.sleep(2)  # at the end too, for a repeat to show itself


def other_complaints(jobs: Jobs) -> list[str]:
    complaints = []
    for name, job in jobs.site.jobs().items():
        if job["state"] not in ("idle", "running"):
            complaints.append(f"The job {name} is {job['state']}: {job['last_error']}")
    for endpoint in jobs.endpoints:
        pairs = {(arrival.body, arrival.idempotency_key) for arrival in endpoint.arrivals}
        if not len(pairs) == len(dict(pairs)) == len({key for _, key in pairs}):
            complaints.append("Records and idempotency keys are not one to one.")
    complaints += filter(None, (check() for check in jobs.checks))
    if "panicked" in jobs.site.log.read_text(errors="replace"):
        complaints.append("The log tells of a panic.")
    return complaints


def soak(jobs: Jobs, options: argparse.Namespace, disks: list[Path]) -> bool:
    site, minutes, start = jobs.site, options.minutes, time.monotonic()
    subprocess.run(site.command("check"), check=True, stdout=subprocess.DEVNULL)
    site.start()  # a queue keeps messages only for the subscribers that it knows
    jobs.feeds.start()
    time.sleep(1)
    if minutes:
        done, complaints = Counter(kills=0), watch(site, minutes)
    else:
        site.kill()
        done, complaints = torment(jobs, options, disks)
    early = [len(set(route.arrived())) for route in jobs.routes]
    sent_early = [len(route.sent()) for route in jobs.routes]

    if not minutes:
        site.start()
    time.sleep(CALM_S)
    jobs.feeds.stop()
    drain(jobs)
    complaints += other_complaints(jobs)

    print("| Source | Sink | Promise | Records | Delivered between kills | Lost | Repeated | Out of order | Unknown |")
    print("|---" * 9 + "|")
    for route, arrived, sent in zip(jobs.routes, early, sent_early, strict=True):
        tally = route.tally()
        promise = "exactly once" if route.exactly_once else "at least once"
        cells = [route.source, route.sink, promise, f"{tally.sent:,}", f"{arrived / max(sent, 1):.0%}", *tally[1:]]
        print(f"| {' | '.join(map(str, cells))} |")
        if route.broken(tally):
            complaints.append(f"{route.source} to {route.sink} broke its promise.")
    faults = ", ".join(f"{count:,} {what}" for what, count in done.items())
    print(f"\n{faults}, in {time.monotonic() - start:.0f} s with seed {options.seed}.")
    print(f"Memory at the end: {site.memory_mib():.0f} MiB, after a peak of {site.memory_mib('VmHWM'):.0f} MiB.")
    print("\n".join(complaints) or "Every promise held.")
    return not complaints


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/soak", description=__doc__)
    parser.add_argument("routes", nargs="*", metavar="ROUTE", help=f"default: all of {', '.join(ROUTES)}")
    parser.add_argument("--kills", type=int, default=1000, help="default: 1000")
    parser.add_argument("--minutes", type=int, default=0, help="run one daemon for this long, without faults")
    parser.add_argument("--slow", type=float, default=1, help="let the daemon live this many times as long")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="for the order and times of faults")
    parser.add_argument("--disks", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--evidence", type=Path, required=True, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.routes) - set(ROUTES):
        parser.error(f"there is no route {min(unknown)}; there are {', '.join(ROUTES)}")
    out, state = options.disks / "out", options.disks / "state"
    if not (out.is_mount() and state.is_mount()):
        parser.error("only disks that scripts/soak has mounted may be filled")

    with Site(Path(tempfile.gettempdir()), state / "tidepoll") as site, ExitStack() as stack:
        held = False
        try:
            jobs = Jobs(site, out, stack, history_for(options.minutes))
            for name in dict.fromkeys(options.routes or ROUTES):
                ROUTES[name](jobs)
            held = soak(jobs, options, [out, state])
        finally:
            site.kill()
            if not held:
                shutil.rmtree(options.evidence, ignore_errors=True)
                for folder in (site.dir, options.disks):
                    with suppress(shutil.Error):  # sockets cannot be copied
                        shutil.copytree(folder, options.evidence, dirs_exist_ok=True)
                print(f"The jobs, the log, the state and the local output are in {options.evidence}", file=sys.stderr)
    return int(not held)


sys.exit(main())
