"""Holding each row of a file to a schema, beside the same rules in other tools."""

import json

from rig.site import FROM_FOLDER, TO_FOLDER, Site

from . import orders
from .conversions import DUCKDB_CSV, duckdb, python
from .race import Plan, Result, race

STATUSES = ["placed", "packed", "shipped", "returned"]
SCHEMA = {
    "required": ["id", "customer", "email", "sku", "quantity", "price", "status"],
    "properties": {
        "id": {"type": "integer", "minimum": 1},
        "customer": {"type": "string", "maxLength": 40},
        "email": {"type": "string", "pattern": "^[^@]+@[^@]+$"},
        "sku": {"type": "string", "pattern": "^SKU-[0-9]{2}-[0-9]{4}$"},
        "quantity": {"type": "integer", "minimum": 1, "maximum": 50},
        "price": {"type": "number", "minimum": 0},
        "status": {"enum": STATUSES},
    },
}
# DuckDB reads no JSON Schema, so it gets the same rules as a condition.
RULES = f"""try_cast(id as bigint) >= 1 and length(customer) <= 40 and regexp_matches(email, '^[^@]+@[^@]+$')
and regexp_matches(sku, '^SKU-[0-9]{{2}}-[0-9]{{4}}$') and try_cast(quantity as int) between 1 and 50
and try_cast(price as decimal(18, 2)) >= 0 and status in {tuple(STATUSES)}"""
JSONSCHEMA_RS = """
import csv, jsonschema_rs, orjson
fits = jsonschema_rs.validator_for(orjson.loads(open('order.json').read())).is_valid
with open('in/orders.csv', newline='') as rows, open('out/orders.jsonl', 'wb') as out:
    for row in csv.DictReader(rows):
        if fits(row | {'id': int(row['id']), 'quantity': int(row['quantity']), 'price': float(row['price'])}):
            out.write(orjson.dumps(row, option=orjson.OPT_APPEND_NEWLINE))
"""


def validate(plan: Plan) -> Result:
    rows = plan.rows(2_000_000)
    with Site(plan.memory) as site:
        orders.write(site.inbox / "orders.csv", rows)
        (site.dir / "order.json").write_text(json.dumps(SCHEMA))
        site.job(FROM_FOLDER, '[[transform]]\ntype = "validate"\nschema = "order.json"', TO_FOLDER)
        peers = {
            "DuckDB, with the rules in SQL": duckdb(f"copy (from {DUCKDB_CSV} where {RULES}) to 'out/orders.jsonl'"),
            "jsonschema-rs in Python": python(JSONSCHEMA_RS),
        }
        work = f"`validate`: {rows:,} CSV rows"
        return race(plan, site, work, peers, lambda files: orders.check(files, rows), rows=rows)
