"""A mirror of a PostgreSQL table as a Delta table."""

import shlex
import sys
from pathlib import Path

import polars as pl
from rig.site import TO_FOLDER, Site

from .databases import COPY_OUT, load_orders, start_postgres
from .race import Plan, Result, race, timed

INTO_DELTA_RS = """
import sys, deltalake, pyarrow.csv as csv
rows = csv.open_csv(sys.stdin.buffer, parse_options=csv.ParseOptions(newlines_in_values=True))
deltalake.write_deltalake("out/orders", rows)
"""


def size(table: Path) -> int:
    return sum(file.stat().st_size for file in table.rglob("*") if file.is_file())


def delta_mirror(plan: Plan) -> Result:
    rows = plan.rows(2_000_000)
    with Site(plan.memory) as site, start_postgres() as postgres:
        load_orders(site, postgres, rows)
        source = f'[source]\ntype = "sql"\nurl = "{postgres["reader_url"]}"\ntables = ["*"]'
        site.job(source, TO_FOLDER, 'format = "delta"\nmode = "mirror"')
        table = site.outbox / "orders"

        def check(_: list[Path]) -> None:
            ids = pl.read_delta(str(table), columns=["id"])["id"]
            assert len(ids) == ids.n_unique() == rows, "the table has other rows than its source"

        ends = ([*postgres.psql(), "-c", COPY_OUT], [sys.executable, "-c", INTO_DELTA_RS])
        peers = {"COPY piped into delta-rs": ["sh", "-c", " | ".join(map(shlex.join, ends))]}
        first = race(plan, site, f"A first Delta mirror: {rows:,} rows", peers, check, rows=rows)

        before = size(table)
        postgres.sql(f"update orders set status = 'lost' where id % {max(rows // 1000, 1)} = 0")
        timed(site, site.command("run", "--once"))
        check([])
        lost = (pl.read_delta(str(table), columns=["status"])["status"] == "lost").sum()
        assert [str(lost)] == postgres.sql("select count(*) from orders where status = 'lost'"), "an update was missed"
        ours = f"{first.ours}; {lost:,} scattered updates then add {size(table) / before - 1:.2%} to its bytes"
        return Result(first.work, ours, first.peak_mib, first.peers, first.speed_up, first.seconds)
