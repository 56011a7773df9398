"""Mirrors and upserts between PostgreSQL tables, and the polls that find a table at its worst."""

import shlex
import subprocess
import time

from rig.servers import Server
from rig.site import FROM_FOLDER, TO_FOLDER, Site, finished_files

from . import orders
from .databases import COPY_OUT, CREATE, check_table, load_orders, start_postgres
from .race import Plan, Result, cpu_seconds, race, start_afresh, timed


def mirror_job(site: Site, source: Server, target: Server, *source_keys: str) -> None:
    site.job(
        f'[source]\ntype = "sql"\nurl = "{source["reader_url"]}"\ntables = ["*"]',
        *source_keys,
        f'[[sink]]\ntype = "sql"\nurl = "{target["url"]}"\nmode = "mirror"',
    )


def mirror(plan: Plan) -> Result:
    rows = plan.rows(1_000_000)
    with Site(plan.memory) as site, start_postgres() as source, start_postgres() as target:
        load_orders(site, source, rows)
        mirror_job(site, source, target)

        def reset() -> None:
            start_afresh(site)
            target.sql("drop table if exists orders, tidepoll_checkpoints", CREATE, "checkpoint")

        ends = ([*source.psql(), "-c", "copy orders to stdout"], [*target.psql(), "-c", "copy orders from stdin"])
        peers = {"COPY piped into COPY": ["sh", "-c", " | ".join(map(shlex.join, ends))]}
        work = f"A first mirror: {rows:,} rows"
        return race(plan, site, work, peers, lambda _: check_table(site, target, rows), reset, rows)


def compare(plan: Plan) -> Result:
    rows = plan.rows(1_000_000)
    with Site(plan.memory) as site, start_postgres() as source, start_postgres() as target:
        load_orders(site, source, rows)
        mirror_job(site, source, target)
        timed(site, site.command("run", "--once"))
        peers = {"`psql` COPY": [*source.psql(), "--output=/dev/null", "-c", COPY_OUT.removesuffix(" csv header")]}
        work = f"A comparison that finds nothing: {rows:,} rows"
        result = race(plan, site, work, peers, lambda _: None, reset=lambda: None, rows=rows)
        source.sql("delete from orders where id = 15000")
        timed(site, site.command("run", "--once"))
        assert target.sql("select count(*) from orders") == [str(rows - 1)], "a delete was not found"
        return result


def upsert(plan: Plan) -> Result:
    rows = plan.rows(1_000_000)
    with Site(plan.memory) as site, start_postgres() as postgres:
        orders.write(site.inbox / "orders.csv", rows)
        load_orders(site, postgres, rows)
        postgres.sql("update orders set status = 'old'", "alter table orders rename to before")
        sink = f'[[sink]]\ntype = "sql"\nurl = "{postgres["url"]}"\ntable = "orders"\nmode = "upsert"\nkey = "id"'
        site.job(FROM_FOLDER, sink)

        def reset() -> None:
            start_afresh(site)
            half = "insert into orders select * from before where id % 2 = 0 order by id"
            postgres.sql("drop table if exists orders, tidepoll_checkpoints", CREATE, half, "vacuum analyze orders")
            postgres.sql("checkpoint")

        update = ", ".join(f"{name} = excluded.{name}" for name in list(orders.COLUMNS)[1:])
        steps = ["create temp table s (like orders)", "\\copy s from in/orders.csv csv header"]
        steps += [f"insert into orders select * from s on conflict (id) do update set {update}"]
        peers = {"A staged COPY": [*postgres.psql(), "-1", *(f"--command={step}" for step in steps)]}
        work = f"An upsert of CSV, half of whose keys are taken: {rows:,} rows"
        return race(plan, site, work, peers, lambda _: check_table(site, postgres, rows), reset, rows)


def ties(plan: Plan) -> Result:
    rows = plan.rows(800_000)
    with Site(plan.memory) as site, start_postgres() as postgres:
        load_orders(site, postgres, rows)
        postgres.sql("alter table orders add day date default '2020-03-01'", "create index on orders (day)", "analyze")
        source = f'[source]\ntype = "sql"\nurl = "{postgres["reader_url"]}"\ntable = "orders"\nwatermark = "day"'
        site.job(f"{source}\ncolumns = {list(orders.COLUMNS)}", TO_FOLDER)

        def rows_read() -> int:
            time.sleep(1)  # a session reports as it ends
            by_index = "select sum(idx_tup_read) from pg_stat_user_indexes"
            return int(postgres.sql(f"select sum(seq_tup_read) + ({by_index}) from pg_stat_user_tables")[0])

        before = rows_read()
        seconds, mib = timed(site, site.command("run", "--once"))
        orders.check(finished_files(site.outbox), rows)
        ours = f"{seconds:.2f} s; the server reads {(rows_read() - before) / rows:.1f} times the rows"
        return Result(f"{rows:,} rows that tie, with an index on the watermark alone", ours, mib, seconds=seconds)


def open_transaction(plan: Plan) -> Result:
    rows = plan.rows(1_000_000)
    with (
        Site(plan.memory) as site,
        start_postgres() as postgres,
        subprocess.Popen(postgres.psql(), stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as slow,
    ):
        assert slow.stdin and slow.stdout
        load_orders(site, postgres, rows)
        print("begin; insert into orders (id) values (1) returning id;", file=slow.stdin, flush=True)
        slow.stdout.readline()
        site.job(
            f'[source]\ntype = "sql"\nurl = "{postgres["reader_url"]}"\ntable = "orders"\nwatermark = "id"', TO_FOLDER
        )
        timed(site, site.command("run", "--once"))
        before = cpu_seconds()
        seconds, mib = timed(site, site.command("run", "--once"))
        cpu = cpu_seconds() - before
        orders.check(finished_files(site.outbox), rows)
        print("commit; select 1;", file=slow.stdin, flush=True)
        slow.stdout.readline()
        timed(site, site.command("run", "--once"))
        late = finished_files(site.outbox)[-1]
        assert late.read_text().startswith('{"id":1,'), "the late row did not arrive"
        work = f"A poll with nothing new, while an open transaction keeps {rows:,} rows unsettled"
        return Result(work, f"{cpu:.2f} s of CPU, in {seconds:.2f} s", mib, seconds=seconds)
