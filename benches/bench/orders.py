"""The data set, and the check that an output holds exactly that data, in order.

Orders come in blocks of 10,000 that differ only in their IDs: the block's number, then four digits.
Nothing else holds five digits in a row. So gigabytes can be written, and compared byte by byte, at
the speed of copying, while a real parser needs to read only two blocks.
"""

import csv
import io
import json
import random
import re
import subprocess
from collections.abc import Callable, Iterable
from datetime import UTC, datetime, timedelta
from functools import cache
from pathlib import Path
from xml.etree import ElementTree
from xml.sax.saxutils import escape

import polars

Order = dict[str, str]

BLOCK = 10_000
COLUMNS = {
    "id": "bigint primary key",
    "ordered_at": "timestamptz",
    "customer": "text",
    "email": "text",
    "city": "text",
    "sku": "text",
    "quantity": "int",
    "price": "numeric(10, 2)",
    "status": "text",
    "note": "text",
}
_BLOCK_NUMBER = "~~"
_SYLLABLES = ["ka", "lo", "mir", "an", "te", "su", "ron", "vi", "da", "el", "no", "bé"]
_CITIES = ["Lisbon", "Kraków", "Nairobi", "Québec", "Perth", "Lima", "札幌", "Tromsø", "Cape Town"]
_NOTES = ["", "gift", "call before delivery", "same as the last order"] * 3
_NOTES += ["side door, second bell", 'the 32" one & its <stand>', "first line\nsecond line"]  # quoted in CSV


@cache
def _block() -> list[Order]:
    dice = random.Random(7)

    def word() -> str:
        return "".join(dice.choices(_SYLLABLES, k=dice.randint(2, 3)))

    def order(number: int) -> Order:
        moment = datetime(2026, 1, 1, tzinfo=UTC) + timedelta(seconds=dice.randrange(365 * 86_400))
        values = [
            f"{_BLOCK_NUMBER}{number:04}",
            f"{moment:%Y-%m-%dT%H:%M:%SZ}",
            f"{word()} {word()}".title(),
            f"{word()}{dice.randrange(1000)}@mail.example.org".replace("é", "e"),
            dice.choice(_CITIES),
            f"SKU-{dice.randrange(100):02}-{dice.randrange(10_000):04}",
            str(dice.randint(1, 50)),
            f"{dice.randrange(500_000) / 100:.2f}",
            dice.choice(["placed", "packed", "shipped", "returned"]),
            dice.choice(_NOTES),
        ]
        return dict(zip(COLUMNS, values, strict=True))

    return [order(number) for number in range(BLOCK)]


def write(path: Path, rows: int, skipped_blocks: int = 0) -> None:
    """Writes the orders in the format that the file's extension names."""
    if path.suffix == ".parquet":
        write(plain := path.with_suffix(".csv"), rows, skipped_blocks)
        polars.scan_csv(plain, infer_schema=False).sink_parquet(path)
        return plain.unlink()
    objects = [json.dumps(order, ensure_ascii=False, separators=(",", ":")) for order in _block()]
    head, between, tail = "", "", ""
    match path.suffix:
        case ".csv":
            text = io.StringIO()
            csv.writer(text, lineterminator="\n").writerows(order.values() for order in _block())
            head, block = ",".join(COLUMNS) + "\n", text.getvalue()
        case ".jsonl":
            block = "\n".join(objects) + "\n"
        case ".json":
            head, block, between, tail = "[\n", ",\n".join(objects), ",\n", "\n]\n"
        case _:
            fields = ("".join(f"<{name}>{escape(value)}</{name}>" for name, value in o.items()) for o in _block())
            head, block, tail = "<orders>\n", "".join(f"<order>{f}</order>\n" for f in fields), "</orders>\n"
    pieces = block.encode().split(_BLOCK_NUMBER.encode())
    with path.open("wb") as file:
        for number in range(1, rows // BLOCK + 1):
            file.write((head if number == 1 else between).encode())
            file.write((b"%d" % (number + skipped_blocks)).join(pieces))
        file.write(tail.encode())


def check(files: list[Path], rows: int, reshape: Callable[[Order], Order] = dict) -> None:
    """Fails unless the files, end to end, hold every order once and in order, as `reshape` leaves it."""
    assert files, "there is no output"
    if files[0].suffix == ".parquet":
        polars.scan_parquet(files).sink_ndjson(plain := files[0].with_suffix(".jsonl"))
        files = [plain]
    last = rows // BLOCK
    with subprocess.Popen(["cat", *files], stdout=subprocess.PIPE) as cat:
        assert cat.stdout
        start = cat.stdout.read(8 << 20)
        first, second = start.index(b"%d" % BLOCK), start.index(b"%d" % (2 * BLOCK))
        pieces = re.split(rb"(?<!\d)1(?=\d{4})", start[first:second])
        unread = start[second:]
        for number in range(2, last):
            wanted = (b"%d" % number).join(pieces)
            unread += cat.stdout.read(max(0, len(wanted) - len(unread)))
            assert unread.startswith(wanted), f"the output goes wrong in the block from ID {number * BLOCK}"
            unread = unread[len(wanted) :]
        ends = start[:second] + unread + cat.stdout.read()
    expected = [order | {"id": order["id"].replace(_BLOCK_NUMBER, str(n))} for n in (1, last) for order in _block()]
    for found, order in zip(_parse(ends.decode(), files[0].suffix), map(reshape, expected), strict=True):
        assert _comparable(found) == _comparable(order), f"found {found}, not {order}"


def _parse(text: str, suffix: str) -> Iterable[Order]:
    if suffix == ".csv":
        return csv.DictReader(io.StringIO(text, newline=""))
    if suffix == ".xml":
        return ({field.tag: field.text or "" for field in order} for order in ElementTree.fromstring(text))
    return (json.loads(line, parse_int=str, parse_float=str) for line in text.splitlines())


def _comparable(order: Order) -> dict[str, object]:
    """Tools differ on whether an empty cell is null, and on how to spell a time."""
    return {name: datetime.fromisoformat(text) if name == "ordered_at" else text or "" for name, text in order.items()}
