"""Concurrency, the built-in queue and latency. The state is on disk, where syncing costs what it does in use."""

import json
import statistics
import subprocess
import time
from collections.abc import Callable

from rig.loopback import Endpoint
from rig.senders import post_all
from rig.site import FROM_FOLDER, TO_FOLDER, Site, finished_files, put, wait_until

from . import orders
from .databases import start_postgres
from .race import Plan, Result, timed

KEYS = 1000
SENDERS = 64


def concurrency(plan: Plan) -> Result:
    def send(lanes: int, count: int) -> tuple[float, float]:
        with Site(plan.disk) as site, Endpoint(delay_s=0.010) as endpoint:
            put(site.inbox / "a.csv", "id,key\n" + "".join(f"{n},{n % KEYS}\n" for n in range(count)))
            site.job(f'concurrency = {lanes}\nordering_key = "key"', FROM_FOLDER, endpoint.sink)
            seconds, mib = timed(site, site.command("run", "--once"))
            ids = [int(json.loads(arrival.body)["id"]) for arrival in endpoint.arrivals]
            by_key = [sorted(some, key=lambda n: n % KEYS) for some in (ids, range(count))]
            assert by_key[0] == by_key[1], "a record was lost, repeated or overtaken"
            return count / seconds, mib

    (one, _), (many, mib) = send(1, plan.count(500)), send(64, plan.count(32_000))
    work = f"`concurrency = 64` over {KEYS:,} keys, to an endpoint that takes 10 ms"
    return Result(work, f"{many:,.0f} records/s", mib, f"`concurrency = 1` {one:,.0f} records/s", f"{many / one:.1f}×")


def cluster_state(plan: Plan) -> Result:
    count = plan.count(20_000)

    def send(state_url: str | None) -> tuple[float, float]:
        with Site(plan.disk) as site, Endpoint() as endpoint:
            put(site.inbox / "a.csv", "id\n" + "".join(f"{n}\n" for n in range(count)))
            site.job(FROM_FOLDER, endpoint.sink)
            site.state_url = state_url
            seconds, mib = timed(site, site.command("run", "--once"))
            ids = [int(json.loads(arrival.body)["id"]) for arrival in endpoint.arrivals]
            assert ids == list(range(count)), "a record was lost, repeated or overtaken"
            return count / seconds, mib

    with start_postgres() as postgres:
        (local, _), (shared, mib) = send(None), send(postgres["url"])
    work = f"One request at a time, with the state in PostgreSQL: {count:,} records"
    return Result(
        work, f"{shared:,.0f} records/s", mib, f"a local state {local:,.0f} records/s", f"{shared / local:.2f}×"
    )


def webhooks(plan: Plan) -> Result:
    count, alone = plan.count(100_000), plan.count(500)
    with Site(plan.disk) as site:
        site.job(f'[source]\ntype = "webhook"\ntoken = "{site.token}"', TO_FOLDER)
        site.start()
        start = time.monotonic()
        post_all(site, "job", SENDERS, count)
        seconds, files = time.monotonic() - start, finished_files(site.outbox)
        ids = sorted(json.loads(line)["id"] for file in files for line in file.read_bytes().splitlines())
        assert ids == list(range(count)), "a record was lost or repeated"
        start = time.monotonic()
        post_all(site, "job", 1, alone)
        ms = (time.monotonic() - start) / alone * 1000
        figures = f"{count / seconds:,.0f} requests/s, {count / len(files):.0f} to a file; {ms:.1f} ms for a lone one"
        return Result(
            f"Webhooks from {SENDERS} senders into files: {count:,} requests", figures, site.memory_mib("VmHWM")
        )


def queue(plan: Plan) -> Result:
    rows = plan.rows(2_000_000)
    with Site(plan.disk) as site:
        orders.write(site.inbox / "orders.csv", rows)
        site.job('schedule = "manual"', FROM_FOLDER, '[[sink]]\ntype = "queue"\nqueue = "orders"', name="publish")
        site.job('[source]\ntype = "queue"\nqueue = "orders"', TO_FOLDER, name="subscribe")
        site.start()
        start = time.monotonic()
        site.request("POST", "/v1/jobs/publish/trigger")
        wait_until("the subscriber", lambda: site.jobs()["subscribe"]["delivered"] >= rows, seconds=60 + rows / 10_000)
        seconds = time.monotonic() - start
        orders.check(finished_files(site.outbox), rows)
        work = f"CSV through the built-in queue to JSON Lines: {rows:,} records"
        return Result(
            work, f"{seconds:.2f} s, {rows / seconds:,.0f} records/s", site.memory_mib("VmHWM"), seconds=seconds
        )


def watch(plan: Plan) -> Result:
    with Site(plan.disk) as site:
        source = f"{FROM_FOLDER}\nwatch = true"
        return latency(plan, site, "`watch`: a new file", source, lambda n: put(site.inbox / f"{n}.csv", f"id\n{n}\n"))


def notify(plan: Plan) -> Result:
    with (
        Site(plan.disk) as site,
        start_postgres() as postgres,
        subprocess.Popen(postgres.psql(), stdin=subprocess.PIPE, text=True) as psql,
    ):
        postgres.sql("create table events (id int primary key)")
        source = f'[source]\ntype = "sql"\nurl = "{postgres["reader_url"]}"\ntable = "events"\nwatermark = "id"'

        def insert(number: int) -> None:
            print(f"insert into events values ({number}) \\; notify events;", file=psql.stdin, flush=True)

        return latency(plan, site, "`notify`: an INSERT", f'{source}\nnotify = "events"', insert)


def latency(plan: Plan, site: Site, what: str, source: str, change: Callable[[int], None]) -> Result:
    """The clock starts before the change is made, so its own cost counts too."""
    count, started = plan.count(200), []
    with Endpoint() as endpoint:
        site.job('schedule = "1h"', source, endpoint.sink)
        site.start()
        wait_until("the first poll", lambda: site.jobs()["job"]["last_poll"])
        time.sleep(0.5)
        for number in range(count):
            started.append(time.monotonic())
            change(number)
            wait_until("a delivery", lambda: len(endpoint.arrivals) >= len(started), seconds=10)
            time.sleep(0.02)
        assert [int(json.loads(arrival.body)["id"]) for arrival in endpoint.arrivals] == list(range(count))
        ms = [(arrival.at - start) * 1000 for arrival, start in zip(endpoint.arrivals, started, strict=True)]
    figures = f"median {statistics.median(ms):.1f} ms, 95th percentile {statistics.quantiles(ms, n=20)[-1]:.1f} ms"
    return Result(f"{what} to its HTTP request, {count} times", figures, site.memory_mib("VmHWM"))
