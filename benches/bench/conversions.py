"""One format to another, beside converters that keep no state."""

import os
import shlex
import sys
from collections.abc import Callable, Mapping
from pathlib import Path

import polars
from rig.site import FROM_FOLDER, TO_FOLDER, Site

from . import orders
from .orders import Order
from .race import Plan, Result, megabytes, race

# No peer is asked to guess types, which tidepoll does not do either.
POLARS_CSV = "import polars; polars.scan_csv('in/orders.csv', infer_schema=False).sink_ndjson('out/orders.jsonl')"
DUCKDB_CSV = "read_csv('in/orders.csv', all_varchar = true)"
LXML = """
import orjson, lxml.etree
with open('out/orders.jsonl', 'wb') as out:
    for _, order in lxml.etree.iterparse('in/orders.xml', tag='order'):
        out.write(orjson.dumps({field.tag: field.text for field in order}, option=orjson.OPT_APPEND_NEWLINE))
        order.getparent().remove(order)
"""
JQ = '{id, who: (.customer + " of " + .city), bulk: (if (.quantity | tonumber) > 25 then "yes" else "no" end)}'
CAST_FILTER_MAP = """
[[transform]]
type = "fields"
cast = { id = "int", quantity = "int", price = "decimal", ordered_at = "timestamp" }
[[transform]]
type = "filter"
expr = '.status != "returned"'
[[transform]]
type = "map"
expr = '{id, ordered_at, email: (.email | ascii_upcase), total: (.price * .quantity)}'
"""


def csv_jsonl(plan: Plan) -> Result:
    duck = duckdb(f"copy (from {DUCKDB_CSV}) to 'out/orders.jsonl' (format json)")
    peers = {"polars": python(POLARS_CSV), "DuckDB": duck}
    return convert(plan, plan.memory, "CSV to JSON Lines", "csv", 10_000_000, TO_FOLDER, peers)


def csv_jsonl_disk(plan: Plan) -> Result:
    peers = {"polars and `sync`": ["sh", "-c", f"{shlex.join(python(POLARS_CSV))} && sync out/orders.jsonl"]}
    return convert(plan, plan.disk, "CSV to JSON Lines on disk", "csv", 10_000_000, TO_FOLDER, peers)


def csv_xml(plan: Plan) -> Result:
    """DuckDB has no XML writer, but is quick at building the same text."""
    escaped = "replace(replace(replace({}, '&', '&amp;'), '<', '&lt;'), '>', '&gt;')"
    fields = ", ".join(f"'<{name}>', {escaped.format(name)}, '</{name}>'" for name in orders.COLUMNS)
    options = "header false, quote '', escape '', prefix '<records>', suffix '</records>'"
    query = f"select concat('<record>', {fields}, '</record>') from {DUCKDB_CSV}"
    peers = {"DuckDB": duckdb(f"copy ({query}) to 'out/orders.xml' (format csv, {options})")}
    return convert(plan, plan.memory, "CSV to XML", "csv", 2_000_000, f'{TO_FOLDER}\nformat = "xml"', peers)


def json_csv(plan: Plan) -> Result:
    columns = dict.fromkeys(orders.COLUMNS, "varchar")
    peers = {
        "DuckDB": duckdb(f"copy (from read_json('in/orders.json', columns = {columns})) to 'out/orders.csv'"),
        "polars": python("import polars; polars.read_json('in/orders.json').write_csv('out/orders.csv')"),
    }
    return convert(plan, plan.memory, "A JSON array to CSV", "json", 1_000_000, f'{TO_FOLDER}\nformat = "csv"', peers)


def xml_jsonl(plan: Plan) -> Result:
    peers = {"lxml and orjson": python(LXML)}
    return convert(plan, plan.memory, "XML to JSON Lines", "xml", 500_000, TO_FOLDER, peers)


def jq_map(plan: Plan) -> Result:
    def reshape(order: Order) -> Order:
        bulk = "yes" if int(order["quantity"]) > 25 else "no"
        return {"id": order["id"], "who": f"{order['customer']} of {order['city']}", "bulk": bulk}

    job = f"[[transform]]\ntype = \"map\"\nexpr = '{JQ}'\n{TO_FOLDER}"
    peers = {"jq": ["sh", "-c", f"jq -c {shlex.quote(JQ)} in/orders.jsonl > out/orders.jsonl"]}
    return convert(plan, plan.memory, "A jq `map` over JSON Lines", "jsonl", 500_000, job, peers, reshape)


def cast_filter_map(plan: Plan) -> Result:
    rows = plan.rows(5_000_000)
    with Site(plan.memory) as site:
        orders.write(source := site.inbox / "orders.csv", rows)
        site.job(FROM_FOLDER, CAST_FILTER_MAP, TO_FOLDER)
        given = polars.scan_csv(source, schema_overrides={"price": polars.Decimal(10, 2)})
        cents = (polars.col("price") * 100).cast(polars.Int64) * polars.col("quantity")
        kept = given.filter(polars.col("status") != "returned")
        expected = kept.select("id", polars.col("email").str.to_uppercase(), total=cents).collect()

        def check(files: list[Path]) -> None:
            cents = (polars.col("total") * 100).round().cast(polars.Int64)
            assert polars.scan_ndjson(files).select("id", "email", cents).collect().equals(expected), "a row is wrong"

        query = """select id, ordered_at, upper(email) email, price * quantity total
        from read_csv('in/orders.csv', types = {price: 'decimal(10,2)'}) where status <> 'returned'"""
        peers = {"DuckDB": duckdb(f"copy ({query}) to 'out/orders.json'")}
        return race(plan, site, f"`cast`, `filter` and `map`: {rows:,} CSV rows", peers, check, rows=rows)


def csv_parquet(plan: Plan) -> Result:
    peers = {"polars": python(POLARS_CSV.replace("ndjson", "parquet").replace("jsonl", "parquet"))}
    return convert(plan, plan.memory, "CSV to Parquet", "csv", 5_000_000, f'{TO_FOLDER}\nformat = "parquet"', peers)


def parquet_jsonl(plan: Plan) -> Result:
    peers = {
        "polars": python("import polars; polars.scan_parquet('in/orders.parquet').sink_ndjson('out/orders.jsonl')")
    }
    return convert(plan, plan.memory, "Parquet to JSON Lines", "parquet", 5_000_000, TO_FOLDER, peers)


def convert(
    plan: Plan,
    place: Path,
    work: str,
    extension: str,
    full_rows: int,
    job: str,
    peers: Mapping[str, list[str]],
    reshape: Callable[[Order], Order] = dict,
) -> Result:
    rows = plan.rows(full_rows)
    with Site(place) as site:
        source = site.inbox / f"orders.{extension}"
        orders.write(source, rows)
        with source.open() as file:
            os.fsync(file)  # or the first runner would pay for it
        site.job(FROM_FOLDER, job)
        work = f"{work}: {rows:,} rows, {megabytes(source)}"
        return race(plan, site, work, peers, lambda files: orders.check(files, rows, reshape), rows=rows)


def python(script: str) -> list[str]:
    return [sys.executable, "-c", script]


def duckdb(statement: str) -> list[str]:
    return python(f"import duckdb; duckdb.sql({statement!r})")
