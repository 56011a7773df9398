"""Transforms that keep state, and the replay of dead letters."""

import csv
import json
import shutil
from collections import Counter, deque
from collections.abc import Iterator
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

from rig.site import FROM_FOLDER, TO_FOLDER, Site, finished_files

from . import orders
from .conversions import duckdb
from .race import Plan, Result, race, start_afresh, timed

WINDOWS = """SELECT STREAM ticker, FLOOR(ROWTIME TO MINUTE) AS m, COUNT(*) AS n, SUM(price) AS total,
MAX(CAST(price AS DECIMAL(9,2))) AS top FROM input GROUP BY ticker, FLOOR(ROWTIME TO MINUTE)"""
BATCH = """copy (select ticker, date_trunc('minute', t) m, count(*) n, sum(price) total, max(price) top
from read_csv('in/bids.csv', header = true,
columns = {id: 'bigint', t: 'timestamp', ticker: 'text', price: 'decimal(9,2)'})
group by all order by m) to 'out/bids.json'"""
SLIDING_BATCH = """copy (select id, avg(v) over (partition by k order by t range interval 1 hour preceding) mean
from read_csv('in/bids.csv', header = true, columns = {id: 'bigint', t: 'timestamp', k: 'text', v: 'int'})
order by t) to 'out/bids.json'"""

JOIN = """[[transform]]
type = "sql"
event_time = "at"
idle = "0s"
query = '''SELECT STREAM o.id, o.customer, p.amount FROM input AS o LEFT JOIN payments AS p
ON p.order_id = o.id AND p.ROWTIME BETWEEN o.ROWTIME AND o.ROWTIME + INTERVAL '1' HOUR'''
[transform.sources.payments]
type = "file"
path = "payments"
settle = "0s"
event_time = "at"
"""
JOIN_BATCH = """copy (select o.id, o.customer, p.amount
from read_csv('in/orders.csv', header = true, columns = {id: 'text', t: 'timestamp', customer: 'text'}) o
left join read_csv('payments/paid.csv', header = true, columns = {order_id: 'text', t: 'timestamp', amount: 'text'}) p
on p.order_id = o.id and p.t between o.t and o.t + interval 1 hour) to 'out/joined.json'"""

FULL_JOIN = """copy (select coalesce(n.id, o.id) id, n.id is null _deleted, n
from read_csv('in/new.csv', all_varchar = true) n full join read_csv('old.csv', all_varchar = true) o on n.id = o.id
where n is distinct from o) to 'out/changes.json'"""


def records(files: list[Path]) -> Iterator[Any]:
    for file in files:
        with file.open("rb") as lines:
            yield from map(json.loads, lines)


def group(plan: Plan) -> Result:
    rows = plan.rows(2_000_000)
    with Site(plan.memory) as site:
        orders.write(site.inbox / "orders.csv", rows)
        site.job(FROM_FOLDER, '[[transform]]\ntype = "group"\nby = ["sku"]', TO_FOLDER)

        def check(files: list[Path]) -> None:
            if files[0].suffix == ".csv":  # sort takes a line for a row, so only its size tells
                assert files[0].stat().st_size == (site.inbox / "orders.csv").stat().st_size
                return
            sizes = Counter[str]()
            for one in records(files):
                ids = [int(member["id"]) for member in one["records"] if member["sku"] == one["sku"]]
                assert ids == sorted(set(ids)) and one["sku"] not in sizes, "a group is split or out of order"
                sizes[one["sku"]] = len(ids)
            assert sizes.total() == rows

        sort = ["env", "LC_ALL=C", "sort", "-st,", "-k6,6", "-S64M", "-T.", "-oout/orders.csv", "in/orders.csv"]
        return race(plan, site, f"`group`: {rows:,} rows", {"`sort` in 64 MiB": sort}, check, rows=rows)


def changes(plan: Plan, full_rows: int = 2_000_000) -> Result:
    rows = plan.rows(full_rows)
    moved = max(rows // 100 // orders.BLOCK, 1) * orders.BLOCK
    with Site(plan.memory) as site:
        orders.write(site.inbox / "old.csv", rows)
        site.job(FROM_FOLDER, '[[transform]]\ntype = "changes"\nkey = "id"', TO_FOLDER)
        timed(site, site.command("run", "--once"))
        yesterday = site.state.rename(site.dir / ".yesterday")
        (site.inbox / "old.csv").rename(site.dir / "old.csv")
        orders.write(site.inbox / "new.csv", rows, skipped_blocks=moved // orders.BLOCK)

        def reset() -> None:
            start_afresh(site)
            shutil.copytree(yesterday, site.state)

        def check(files: list[Path]) -> None:
            found = sorted((int(one["id"]) - orders.BLOCK, one.get("_deleted", False)) for one in records(files))
            assert found == [(n, True) for n in range(moved)] + [(rows + n, False) for n in range(moved)]

        work = f"`changes`: two snapshots of {rows:,} rows, {2 * moved:,} differences"
        return race(plan, site, work, {"DuckDB, a full join": duckdb(FULL_JOIN)}, check, reset, rows=rows)


def changes_small(plan: Plan) -> Result:
    return changes(plan, 200_000)


def windows(plan: Plan) -> Result:
    rows = plan.rows(5_000_000)
    with Site(plan.memory) as site:
        expected = Counter[str]()
        with (site.inbox / "bids.csv").open("w", newline="") as file:
            out = csv.writer(file, lineterminator="\n")
            out.writerow(["id", "at", "ticker", "price"])
            for second in range(rows // 100):
                at = (datetime(2026, 3, 1) + timedelta(seconds=second)).isoformat()
                for n in range(100):
                    ticker, cents = f"T{(second * 7 + n * 13) % 500}", (second * 31 + n * 17) % 9999 * 100 + n
                    out.writerow([second * 100 + n, at, ticker, f"{cents / 100:.2f}"])
                    expected[f"{ticker} {at[8:10]} {at[11:16]}"] += cents
        transform = f'[[transform]]\ntype = "sql"\nevent_time = "at"\nidle = "0s"\nquery = """{WINDOWS}"""'
        site.job(FROM_FOLDER, transform, TO_FOLDER)

        def check(files: list[Path]) -> None:
            totals = [
                (f"{r['ticker']} {r['m'][8:10]} {r['m'][11:16]}", round(r["total"] * 100)) for r in records(files)
            ]
            assert len(totals) == len(expected) and dict(totals) == expected, "a window is wrong"

        work = f"Tumbling windows: {rows:,} CSV rows into {len(expected):,}"
        return race(plan, site, work, {"DuckDB, as a batch": duckdb(BATCH)}, check, rows=rows)


def sliding(plan: Plan) -> Result:
    rows, keys, in_an_hour = plan.rows(1_000_000), 2_000, 91  # a key has a row each 40 s, and both ends count
    with Site(plan.memory) as site:
        recent: list[deque[int]] = [deque(maxlen=in_an_hour) for _ in range(keys)]
        expected: list[float] = []
        with (site.inbox / "bids.csv").open("w") as file:
            file.write("id,at,k,v\n")
            for n in range(rows):
                at = datetime(2026, 3, 1) + timedelta(milliseconds=20 * n)
                file.write(f"{n},{at.isoformat()},{n % keys},{n % 977}\n")
                (values := recent[n % keys]).append(n % 977)
                expected.append(sum(values) / len(values))
        query = "SELECT STREAM id, AVG(v) OVER (PARTITION BY k RANGE INTERVAL '1' HOUR PRECEDING) AS mean FROM input"
        transform = f'[[transform]]\ntype = "sql"\nevent_time = "at"\nidle = "0s"\nquery = "{query}"'
        site.job(FROM_FOLDER, transform, TO_FOLDER)

        def check(files: list[Path]) -> None:
            for n, (found, mean) in enumerate(zip(records(files), expected, strict=True)):
                assert int(found["id"]) == n and abs(found["mean"] - mean) < 1e-4, f"row {n} is wrong"

        work = f"A sliding hour for each of {keys:,} keys: {rows:,} CSV rows"
        return race(plan, site, work, {"DuckDB, as a batch": duckdb(SLIDING_BATCH)}, check, rows=rows)


def join(plan: Plan) -> Result:
    rows, start = plan.rows(1_000_000), datetime(2026, 3, 1)
    delays = [n * 7919 % 4500 for n in range(rows)]  # in seconds; a fifth are paid too late
    with Site(plan.memory) as site:
        with (site.inbox / "orders.csv").open("w") as file:
            file.write("id,at,customer\n")
            file.writelines(f"{n},{(start + timedelta(seconds=n)).isoformat()},C{n % 5003}\n" for n in range(rows))
        (site.dir / "payments").mkdir()
        with (site.dir / "payments/paid.csv").open("w") as file:
            file.write("order_id,at,amount\n")
            for second, n in sorted((n + delay, n) for n, delay in enumerate(delays)):
                file.write(f"{n},{(start + timedelta(seconds=second)).isoformat()},{n % 977}.50\n")
        site.job(FROM_FOLDER, JOIN, TO_FOLDER)

        def check(files: list[Path]) -> None:
            found = sorted((int(one["id"]), one["amount"]) for one in records(files))
            assert found == [(n, f"{n % 977}.50" if delay <= 3600 else None) for n, delay in enumerate(delays)]

        work = f"A left join within an hour: two CSV files of {rows:,} rows"
        return race(plan, site, work, {"DuckDB, as a batch": duckdb(JOIN_BATCH)}, check, rows=2 * rows)


def replay(plan: Plan) -> Result:
    rows = plan.rows(1_000_000)
    with Site(plan.disk) as site:
        orders.write(site.inbox / "orders.csv", rows)
        refusing = '[[transform]]\ntype = "map"\nexpr = \'error("not yet")\''
        site.job('on_error = "dead-letter"', FROM_FOLDER, refusing, TO_FOLDER)
        timed(site, ["sh", "-c", '"$@" 2>/dev/null || true', "sh", *site.command("run", "--once")])
        assert not finished_files(site.outbox)
        site.job('on_error = "dead-letter"', FROM_FOLDER, '[[transform]]\ntype = "map"\nexpr = "."', TO_FOLDER)
        runs = [timed(site, site.command(*words)) for words in (["dead-letters", "replay", "job"], ["run", "--once"])]
        seconds, mib = sum(seconds for seconds, _ in runs), max(mib for _, mib in runs)
        orders.check(finished_files(site.outbox), rows)
        return Result(f"Replaying {rows:,} dead letters", f"{seconds:.2f} s", mib, seconds=seconds)
