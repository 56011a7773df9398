"""A bank statement of several layouts, with its totals checked, beside tools that do the same."""

import random
from pathlib import Path

import polars
from rig.site import FROM_FOLDER, TO_FOLDER, Site

from .conversions import python
from .race import Plan, Result, megabytes, race

BATCH = 100
JOB = """format = "fixed"
[source.fixed]
layouts.header = { starts = "H", columns = { batch = "2-9" } }
layouts.detail = { starts = "D", columns = { id = "2-11", account = "12-28", cents = "29-38", name = "39-60" } }
layouts.trailer = { starts = "T", columns = { count = "2-11", cents = "12-29" } }
records = "detail"
totals = ["cents"]
footer_check = '(.trailer.count | tonumber) == .count and (.trailer.cents | tonumber) == .totals.cents'
[[transform]]
type = "map"
expr = '{id, account, cents, name, batch: $meta.above.header.batch}'
"""
POLARS = """
import polars
line = polars.col('line')
cut = lambda first, last: line.str.slice(first - 1, last - first + 1).str.strip_chars(' ')
lines = polars.scan_csv('in/statement.dat', has_header=False, new_columns=['line'], quote_char=None, infer_schema=False)
details = lines.with_columns(batch=polars.when(line.str.starts_with('H')).then(cut(2, 9)).forward_fill())
details = details.filter(line.str.starts_with('D'))
details = details.select(id=cut(2, 11), account=cut(12, 28), cents=cut(29, 38), name=cut(39, 60), batch='batch')
found = details.select(polars.len(), polars.col('cents').cast(int).sum())
stated = lines.filter(line.str.starts_with('T')).select(count=cut(2, 11).cast(int), cents=cut(12, 29).cast(int))
found, stated = polars.collect_all([found, stated])
assert found.rows() == stated.rows()
details.sink_ndjson('out/statement.jsonl')
"""


def layouts(plan: Plan) -> Result:
    rows, dice = plan.rows(5_000_000), random.Random(7)
    amounts = [dice.randrange(10**7) for _ in range(BATCH)]
    tails = [f"{dice.randrange(10**12):<17}{cents:010}{f'PAYEE {cents}':<22}\n" for cents in amounts]
    with Site(plan.memory) as site:
        with (source := site.inbox / "statement.dat").open("w") as file:
            for batch in range(rows // BATCH):
                file.write(f"H{batch:08}\n" + "".join(f"D{batch * BATCH + n:010}{t}" for n, t in enumerate(tails)))
            file.write(f"T{rows:010}{sum(amounts) * (rows // BATCH):018}\n")
        site.job(FROM_FOLDER, JOB, TO_FOLDER)

        def check(files: list[Path]) -> None:
            got = polars.scan_ndjson(files).select(polars.col("id", "batch", "cents").cast(int), "name").collect()
            assert got["id"].equals(polars.int_range(rows, eager=True)), "a record is lost, repeated or moved"
            assert (got["batch"] == got["id"] // BATCH).all(), "a record has the wrong header"
            assert (got["name"] == "PAYEE " + got["cents"].cast(str)).all(), "a field is wrong"

        work = f"A statement of three layouts, with totals: {rows:,} rows, {megabytes(source)}"
        return race(plan, site, work, {"polars": python(POLARS)}, check, rows=rows)
