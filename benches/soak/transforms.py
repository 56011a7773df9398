"""The jobs that transform. Beside each stands what it must give, worked out in Python."""

import hmac
import json
import random
from collections.abc import Callable

from rig.loopback import Endpoint
from rig.site import put

from .count import Reader, Record
from .feeds import FORMATS, PARTS, Batches
from .jobs import Jobs, Source
from .sinks import to_copy, to_delta, to_folder
from .sources import DELETING, folder_keys, from_folder, from_growing_file

NUMBERED = 'type = "fields"\ncast = { id = "int" }'


def jq(kind: str, expression: str) -> str:
    return f"type = '{kind}'\nexpr = '{expression}'"


def where(source: Source, holds: Callable[[int], object]) -> Reader:
    return lambda: [record for record in source.sent() if holds(record.id)]


def validate(jobs: Jobs) -> None:
    """A filter drops each third record. Of the others, each seventh breaks the contract and becomes a dead letter."""
    source, schema, rejects = from_folder(jobs), jobs.site.dir / "contract.json", to_folder(jobs)
    schema.write_text(json.dumps({"properties": {"id": {"type": "integer", "not": {"multipleOf": 7}}}}))
    transforms = NUMBERED, jq("filter", ".id % 3 != 0"), f'type = "validate"\nschema = "{schema}"'
    valid = source.then("filtered and validated", *transforms, sent=where(source, lambda n: n % 3 and n % 7))
    rejects = rejects._replace(
        label="folder, as dead letters",
        table="[dead_letter]",
        keys=f"{rejects.keys}\n[[dead_letter.transform]]\n{jq('map', '.record')}",
        sent=where(source, lambda n: n % 3 and not n % 7),
    )
    jobs.add("validate", valid, to_folder(jobs), rejects, settings='on_error = "dead-letter"')


def masks(jobs: Jobs) -> None:
    source, key = from_folder(jobs), random.randbytes(16).hex()
    hashes = {part: hmac.new(key.encode(), part.encode(), "sha256").hexdigest() for part in PARTS}

    def masked() -> list[Record]:
        return [Record(number, hashes[part]) for number, part in source.sent()]

    mask = f'type = "fields"\nmask_key = "{key}"\nmask = {{ part = "hash" }}'
    jobs.add("masks", source.then("masked", mask, sent=masked), to_folder(jobs))


def lookup(jobs: Jobs) -> None:
    """A file, a database and an API each add a letter to the part."""
    source, file = from_folder(jobs), jobs.site.dir / "parts.csv"
    file.write_text("part,next\n" + "".join(f"{part},{part}f\n" for part in PARTS))
    api = jobs.stack.enter_context(Endpoint(page=lambda target: {"next": target.rpartition("/")[2] + "h"}))
    places = (
        f'file = "{file}"\nkey = "part"',
        f'url = "{jobs.server("postgres")["reader_url"]}"\nquery = "select cast(:key as text) || \'s\' as next"',
        f'url = "{api.url}/{{key}}"',
    )
    take = jq("map", "{id, part: .found.next}")
    transforms = [it for place in places for it in (f'type = "lookup"\non = "part"\ninto = "found"\n{place}', take)]

    def found() -> list[Record]:
        return [Record(number, f"{part}fsh") for number, part in source.sent()]

    jobs.add("lookup", source.then("looked up", *transforms, sent=found), to_folder(jobs))


def dedupe(jobs: Jobs) -> None:
    """Each five IDs in a row share a key, also across files."""
    source = from_folder(jobs, most=30)
    transforms = NUMBERED, jq("map", ". + {key: (.id - (.id - 1) % 5)}"), 'type = "dedupe"\nkey = "key"'
    firsts = source.then("deduplicated", *transforms, sent=where(source, lambda n: n % 5 == 1))
    jobs.add("dedupe", firsts, to_folder(jobs), to_folder(jobs, "parquet"))


def group(jobs: Jobs) -> None:
    """A file's group comes out as its last ID and its size. A log's have no fixed ends, and are taken apart."""
    files: Batches = []
    by_part = 'type = "group"\nby = ["part"]'

    def groups() -> list[Record]:
        members = ([record for record in file if record.part == part] for file in files for part in PARTS)
        return [Record(some[-1].id * 1000 + len(some), some[-1].part) for some in members if some]

    summary = jq("map", "{id: (.records[-1].id * 1000 + (.records | length)), part}")
    grouped = from_folder(jobs, formats=["csv", "json"], files=files).then(
        "grouped", NUMBERED, by_part, summary, sent=groups
    )
    jobs.add("group", grouped, to_folder(jobs))
    jobs.add("stored-group", from_growing_file(jobs).then("grouped", by_part, jq("map", ".records[]")), to_folder(jobs))


def changes(jobs: Jobs) -> None:
    """Each file lists all of some keys, in `part`. Each version of a key has a new ID, and some keys go."""
    (folder, keys), present = folder_keys(jobs), dict[str, int]()
    versions: list[Record] = []

    def latest() -> list[Record]:
        return [Record(number, part) for part, number in present.copy().items()]

    def write_snapshot() -> None:
        for part in random.sample(list(present), len(present) // 50):
            del present[part]
        for part in [f"k{number}" for number in random.sample(range(300), 10)]:
            versions.append(Record(len(versions) + 1, part))
            present[part] = len(versions)
        put(folder / f"{len(versions):09}.csv", FORMATS["csv"](latest()))

    jobs.feeds.repeat(0.5, write_snapshot)
    source = Source("snapshots", keys + DELETING, latest).then("as changes", 'type = "changes"\nkey = "part"')
    history, events = to_copy(jobs, "postgres", "history", order="_valid_from"), to_folder(jobs)
    events = events._replace(keys=f"{events.keys}\n[[sink.transform]]\n{jq('filter', '$meta.deleted | not')}")
    sinks = (sink._replace(sent=versions.copy) for sink in (history, events))
    jobs.add("changes", source, to_copy(jobs, "mariadb", "mirror"), *sinks)


def deletes(jobs: Jobs) -> None:
    """Each fifth record deletes the one that came three before it."""
    source = from_folder(jobs, formats=["jsonl"], most=30)

    def left() -> list[Record]:
        sent = source.sent()
        return [record for record in sent if record.id % 5 and (record.id % 5 != 2 or record.id + 3 > len(sent))]

    events = jq("map", "if .id % 5 == 0 then {id: (.id - 3), part: null} end"), jq("delete", ".part == null")
    jobs.add("deletes", source.then("with deletes", *events, sent=left), to_delta(jobs, "mirror", 'key = "id"'))


def windows(jobs: Jobs) -> None:
    """An ID is a second. Each window of ten comes out as the sum of its IDs, and the last stays open."""
    source = from_growing_file(jobs)
    timed = "SELECT STREAM id, TIMESTAMP '2020-01-01 00:00:00' + id * INTERVAL '1' SECOND AS at FROM input"
    summed = "SELECT STREAM SUM(id) AS id, 'sum' AS part FROM input GROUP BY STEP(ROWTIME BY INTERVAL '10' SECOND)"

    def sums() -> list[Record]:
        return [Record(sum(range(start, start + 10)), "sum") for start in range(0, len(source.sent()) - 9, 10)]

    queries = f'type = "sql"\nquery = "{timed}"', f'type = "sql"\nevent_time = "at"\nquery = "{summed}"'
    jobs.add("windows", source.then("in windows", *queries, sent=sums), to_folder(jobs))


def join(jobs: Jobs) -> None:
    """An ID is a second on both sides. A row comes out with both its parts, once both sides are past its bound."""
    left, right = from_growing_file(jobs), from_growing_file(jobs)
    timed = jq("map", ". + {at: (.id | tonumber + 1577836800 | todate)}")
    query = (
        "SELECT STREAM l.id, l.part || r.part AS part FROM input AS l JOIN other AS r "
        "ON r.id = l.id AND r.ROWTIME BETWEEN l.ROWTIME AND l.ROWTIME + INTERVAL '5' SECOND"
    )
    keys = f'type = "sql"\nevent_time = "at"\nquery = "{query}"\n[transform.sources.other]\n{right.keys}'
    keys += f'\nevent_time = "at"\n[[transform.sources.other.transform]]\n{timed}'

    def pairs() -> list[Record]:
        return [Record(one.id, one.part + other.part) for one, other in zip(left.sent(), right.sent(), strict=False)][
            :-6
        ]

    jobs.add("join", left.then("joined with another", timed, keys, sent=pairs), to_folder(jobs))


ALL = [validate, masks, lookup, dedupe, group, changes, deletes, windows, join]
