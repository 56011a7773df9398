"""A mirror under the daemon, on the default schedule: what its idle tables cost, and how soon it finds a delete."""

import statistics
import time
from pathlib import Path

from rig.servers import Server
from rig.site import Site, wait_until

from .databases import load_orders, start_postgres
from .race import Plan, Result
from .tables import mirror_job

WATCHED_S = 40
# By then the rows have settled, and a poll has found nothing since.
SETTLING_POLLS = 6
DELETES = 5
KEYS = ["id int primary key", "id int primary key, updated_at timestamptz default now()", "id text primary key"]


def statement_log(postgres: Server) -> Path:
    settings = ["logging_collector = on", "log_rotation_size = 0", "log_rotation_age = 0", "log_statement = 'all'"]
    postgres.sql(*(f"alter system set {setting}" for setting in settings))
    postgres.stop()
    postgres.start()
    return Path(*postgres.sql("show data_directory", "select pg_current_logfile()"))


def statements(log: Path) -> int:
    """Without the benchmark's own."""
    text = log.read_bytes()
    return text.count(b"LOG:  statement: ") - text.count(b"LOG:  statement: insert into busy")


def idle_tables(plan: Plan) -> Result:
    count = plan.count(1000)
    tables = [f"t{number}" for number in range(count)]
    with Site(plan.memory) as site, start_postgres() as source, start_postgres() as target:
        for number, table in enumerate(tables):
            fill = f"insert into {table} (id, v) select n, n from generate_series(1, 100) n"
            source.sql(f"create table {table} ({KEYS[number % len(KEYS)]}, v text)", fill)
        source.sql("create table busy (id int)")
        logs = [statement_log(source), statement_log(target)]
        mirror_job(site, source, target, 'exclude = ["busy"]', 'watermark = "updated_at"')
        site.start()

        def have_settled() -> bool:
            time.sleep(1)
            polls = [job["polls"] for job in site.jobs().values()]
            return len(polls) == count and min(polls) >= SETTLING_POLLS

        wait_until("the tables to settle", have_settled, seconds=600)
        before, start = [statements(log) for log in logs], time.monotonic()
        while (seconds := time.monotonic() - start) < WATCHED_S:
            source.sql("insert into busy values (1)")
            time.sleep(0.5)
        at_source, at_target = ((statements(log) - then) / seconds for log, then in zip(logs, before, strict=True))
        mib = site.memory_mib()

        source.sql(*(f"delete from {table} where v = '50'" for table in tables))
        counts = [f"select count(*) from {table}" for table in tables]
        wait_until("the delete in each table", lambda: set(target.sql(*counts)) == {"99"})
        ours = f"{at_source:.1f} statements a second at the source, {at_target:.1f} at the target"
        return Result(f"A mirror of {count:,} idle tables, beside one that is busy", ours, mib)


def delete_found(plan: Plan) -> Result:
    rows = plan.rows(1_000_000)
    with Site(plan.memory) as site, start_postgres() as source, start_postgres() as target:
        load_orders(site, source, rows)
        mirror_job(site, source, target)
        site.start()

        def has_compared_again() -> bool:
            time.sleep(0.2)
            last = [job["last_comparison"] for job in site.jobs().values()]
            return bool(last and last[0] and not last[0]["changed"])

        wait_until("a comparison after the first load", has_compared_again, seconds=3600)

        def seconds_to_find(key: int) -> float:
            def is_gone() -> bool:
                time.sleep(0.1)
                return not target.sql(f"select id from orders where id = {key}")

            [_] = source.sql(f"delete from orders where id = {key} returning id")
            start = time.monotonic()
            wait_until("the delete", is_gone, seconds=3600)
            return time.monotonic() - start

        times = [seconds_to_find(15_000 + number) for number in range(DELETES)]
        assert target.sql("select count(*) from orders") == [str(rows - DELETES)], "other rows were deleted"
        [work] = [job["last_comparison"]["seconds"] for job in site.jobs().values()]
        ours = f"{statistics.median(times):.1f} s; at most {max(times):.1f} s. A comparison takes {work:.2f} s"
        return Result(f"A delete among {rows:,} rows, made just after a poll", ours, site.memory_mib("VmHWM"))
