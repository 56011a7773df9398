"""Files for banks and for people: fixed width with a footer of totals, and workbooks."""

import subprocess
from pathlib import Path

import polars
from rig.site import FROM_FOLDER, TO_FOLDER, Site

from . import orders
from .conversions import DUCKDB_CSV, duckdb, python
from .race import Plan, Result, megabytes, race

FIXED = """format = "fixed"
[sink.fixed]
columns.id = { at = "1-10", align = "right", pad = "0" }
columns.customer = "11-40"
columns.email = "41-80"
columns.sku = "81-92"
columns.price = { at = "93-104", align = "right", pad = "0" }
totals = ["price"]
header = '"H" + (.seq | lpad(6; "0"))'
footer = '"T" + (.count | lpad(10; "0")) + (.totals.price | lpad(18; "0"))'
"""
# The peers write the same lines, but are spared the footer and the check that each value fits.
POLARS_LINES = """import polars
c = polars.col
line = c('id').str.zfill(10) + c('customer').str.pad_end(30) + c('email').str.pad_end(40) + c('sku').str.pad_end(12)
lines = polars.scan_csv('in/orders.csv', infer_schema=False).select(H000001=line + c('price').str.zfill(12))
lines.sink_csv('{}', quote_style='never')
"""
DUCKDB_LINES = f"""copy (select concat(lpad(id, 10, '0'), rpad(customer, 30, ' '), rpad(email, 40, ' '),
rpad(sku, 12, ' '), lpad(price, 12, '0')) H000001 from {DUCKDB_CSV}) to 'out/orders.txt' (format csv, quote '')"""

CAST = '[[transform]]\ntype = "fields"\ncast = { id = "int", quantity = "int", price = "decimal" }'
POLARS_XLSX = "import polars; polars.read_csv('in/orders.csv').write_excel('out/orders.xlsx')"
XLSXWRITER = """import csv, xlsxwriter
options = {'constant_memory': True, 'strings_to_numbers': True, 'strings_to_formulas': False, 'strings_to_urls': False}
with xlsxwriter.Workbook('out/orders.xlsx', options) as book, open('in/orders.csv', newline='') as file:
    sheet = book.add_worksheet()
    for number, row in enumerate(csv.reader(file)):
        sheet.write_row(number, 0, row)
"""


def csv_fixed(plan: Plan) -> Result:
    rows = plan.rows(5_000_000)
    with Site(plan.memory) as site:
        orders.write(source := site.inbox / "orders.csv", rows)
        site.job(FROM_FOLDER, TO_FOLDER, FIXED)
        subprocess.run(python(POLARS_LINES.format("expected")), cwd=site.dir, check=True)
        size = (expected := site.dir / "expected").stat().st_size
        prices = polars.scan_csv(source, schema_overrides={"price": polars.Decimal(20, 2)}).select("price")
        footer = f"T{rows:010}{prices.sum().collect().item():018}\n".encode()

        def check(files: list[Path]) -> None:
            (file,) = files
            subprocess.run(["cmp", f"--bytes={size}", file, expected], check=True)
            with file.open("rb") as written:
                written.seek(size)
                assert written.read() == (b"" if file.name == "orders.txt" else footer), "the footer is wrong"

        peers = {"polars": python(POLARS_LINES.format("out/orders.txt")), "DuckDB": duckdb(DUCKDB_LINES)}
        work = f"CSV to fixed width with totals: {rows:,} rows, {megabytes(source)}"
        return race(plan, site, work, peers, check, rows=rows)


def csv_xlsx(plan: Plan) -> Result:
    rows = plan.rows(200_000)
    with Site(plan.memory) as site:
        orders.write(source := site.inbox / "orders.csv", rows)
        site.job(FROM_FOLDER, CAST, TO_FOLDER, 'format = "xlsx"')
        expected = polars.read_csv(source)

        def check(files: list[Path]) -> None:
            assert polars.concat(polars.read_excel(file) for file in files).equals(expected), "a cell is wrong"

        peers = {"XlsxWriter": python(XLSXWRITER), "polars": python(POLARS_XLSX)}
        return race(plan, site, f"CSV to a workbook: {rows:,} rows, {megabytes(source)}", peers, check, rows=rows)
