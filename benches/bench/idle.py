"""What it costs to find nothing new."""

import json
import time
from pathlib import Path

from rig.servers import Server
from rig.site import FROM_FOLDER, TO_FOLDER, Site, finished_files, put, wait_until

from . import orders
from .race import Plan, Result, megabytes, race, timed

WATCHED_S = 10


def idle_poll(plan: Plan) -> Result:
    count = plan.count(200_000)
    with Site(plan.memory) as site:
        for number in range(count):
            (site.inbox / f"{number:07}.csv").write_text(f"id\n{number}\n")
        site.job(FROM_FOLDER, '[[sink]]\ntype = "stdout"')
        stdout = site.dir / "stdout"
        timed(site, site.command("run", "--once"))
        assert stdout.read_bytes().count(b"\n") == count, "the first poll did not deliver each file once"

        def check(_: list[Path]) -> None:
            assert b'"id"' not in stdout.read_bytes(), "a file was delivered again"

        peers = {"`find`": ["find", "in", "-printf", "%p %s %T@\n"]}
        return race(plan, site, f"A poll of {count:,} files with nothing new", peers, check, reset=lambda: None)


def idle_mailbox(plan: Plan) -> Result:
    count = plan.count(50_000)
    with Site(plan.memory) as site, Server("dovecot") as server:
        for number in range(count):
            header = f"From: a@example.com\nMessage-ID: <{number}@example.com>\nContent-Type: text/csv; name=a.csv"
            (Path(server["maildir"]) / f"cur/1.M{number:07}.bench:2,").write_text(f"{header}\n\nid\n{number}\n")
        site.job("[source]", server["keys"], '[[sink]]\ntype = "stdout"')
        stdout = site.dir / "stdout"
        timed(site, site.command("run", "--once"))
        assert stdout.read_bytes().count(b"\n") == count, "the first poll did not deliver each attachment once"

        def check(_: list[Path]) -> None:
            assert not stdout.read_bytes(), "an attachment was delivered again"

        return race(plan, site, f"A poll of {count:,} messages with nothing new", {}, check, reset=lambda: None)


def log_tail(plan: Plan) -> Result:
    rows = plan.rows(8_000_000)
    with Site(plan.memory) as site:
        log = site.inbox / "orders.csv"
        orders.write(log, rows)
        site.job(FROM_FOLDER, 'on_change = "append"', TO_FOLDER)
        timed(site, site.command("run", "--once"))
        with log.open("a") as file:
            file.write("1,,,,,,,,,\n")
        seconds, mib = timed(site, site.command("run", "--once"))
        *earlier, last = finished_files(site.outbox)
        orders.check(earlier, rows)
        assert json.loads(last.read_text())["id"] == "1"
        return Result(f"One line added to a log of {megabytes(log)}", f"{seconds:.2f} s", mib, seconds=seconds)


def idle_jobs(plan: Plan) -> Result:
    count = plan.count(1000)
    with Site(plan.memory) as site:
        for number in range(count):
            site.job('schedule = "1s"', FROM_FOLDER, TO_FOLDER, name=f"job{number}")
        site.start()
        wait_until("every job's first poll", lambda: all(job["last_poll"] for job in site.jobs().values()))
        before = site.cpu_seconds()
        time.sleep(WATCHED_S)
        share, mib = (site.cpu_seconds() - before) / WATCHED_S, site.memory_mib()
        put(site.inbox / "proof.csv", "id\n1\n")
        wait_until("every job to show that it still polls", lambda: len(finished_files(site.outbox)) == count)
        return Result(f"{count:,} idle jobs, each polling every second", f"{share:.1%} of a core", mib)
