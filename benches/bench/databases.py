"""Into and out of PostgreSQL, beside its own COPY."""

from dataclasses import replace

from rig.servers import Server
from rig.site import FROM_FOLDER, TO_FOLDER, Site

from . import orders
from .race import Plan, Result, megabytes, race, start_afresh

CREATE = f"create table orders ({', '.join(f'{name} {kind}' for name, kind in orders.COLUMNS.items())})"
COPY_OUT = "copy (select * from orders order by id) to stdout csv header"


def start_postgres() -> Server:
    """With PostgreSQL's own defaults, where the tests have traded durability for speed."""
    postgres = Server("postgres")
    postgres.sql(*(f"alter system reset {setting}" for setting in ("fsync", "shared_buffers", "ssl")))
    postgres.stop()
    postgres.start()
    return postgres


def load_orders(site: Site, postgres: Server, rows: int) -> None:
    source = site.dir / "orders.csv"
    orders.write(source, rows)
    load = f"\\copy orders from '{source}' (format csv, header, freeze)"
    postgres.sql("begin", CREATE.replace(" primary key", ""), load, "commit")
    postgres.sql("alter table orders add primary key (id)", "analyze", "checkpoint")
    source.unlink()


def check_table(site: Site, postgres: Server, rows: int) -> None:
    dump = site.outbox / "table.csv"
    postgres.sql(f"\\o {dump}", COPY_OUT)
    orders.check([dump], rows)


def postgres_jsonl(plan: Plan) -> Result:
    return poll_table(plan, plan.rows(2_000_000))


def postgres_first_poll(plan: Plan) -> Result:
    return poll_table(replace(plan, runs=1), plan.rows(10_000_000))


def poll_table(plan: Plan, rows: int) -> Result:
    with Site(plan.memory) as site, start_postgres() as postgres:
        load_orders(site, postgres, rows)
        site.job(
            f'[source]\ntype = "sql"\nurl = "{postgres["reader_url"]}"\ntable = "orders"\nwatermark = "id"', TO_FOLDER
        )
        peers = {"`psql` COPY to CSV": [*postgres.psql(), "--output=out/orders.csv", f"--command={COPY_OUT}"]}
        work = f"PostgreSQL to JSON Lines: {rows:,} rows"
        result = race(plan, site, work, peers, lambda files: orders.check(files, rows), rows=rows)
        state = megabytes(*(file for file in site.state.rglob("*") if file.is_file()))
        return replace(result, ours=f"{result.ours}; state {state}")


def csv_postgres(plan: Plan) -> Result:
    rows = plan.rows(1_000_000)
    with Site(plan.memory) as site, start_postgres() as postgres:
        orders.write(site.inbox / "orders.csv", rows)
        site.job(FROM_FOLDER, f'[[sink]]\ntype = "sql"\nurl = "{postgres["url"]}"\ntable = "orders"')

        def reset() -> None:
            start_afresh(site)
            postgres.sql("drop table if exists orders, tidepoll_checkpoints", CREATE, "checkpoint")

        peers = {"`psql` COPY": [*postgres.psql(), "--command=\\copy orders from in/orders.csv csv header"]}
        work = f"CSV into PostgreSQL, exactly-once: {rows:,} rows"
        return race(plan, site, work, peers, lambda _: check_table(site, postgres, rows), reset, rows)
