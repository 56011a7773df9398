"""Each kind of source, with a feed that keeps filling it."""

import random
import subprocess
from collections.abc import Callable, Sequence
from email.message import EmailMessage
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

from rig.loopback import Endpoint
from rig.site import put

from .count import Record, in_rows, in_topic, kcat
from .feeds import FORMATS, PARTS, USUAL_FORMATS, Batches, into_files
from .jobs import Jobs, Source

DELETING = 'after = "delete"'


def folder_keys(jobs: Jobs) -> tuple[Path, str]:
    folder = jobs.site.dir / jobs.new_name()
    folder.mkdir()
    return folder, f'type = "file"\npath = "{folder}"\nsettle = "0s"\n'


def from_folder(
    jobs: Jobs,
    more: str = DELETING,
    formats: Sequence[str] = USUAL_FORMATS,
    most: int = 300,
    files: Batches | None = None,
) -> Source:
    """`files` is given the records of each file."""
    folder, keys = folder_keys(jobs)
    label = "folder" if formats == USUAL_FORMATS else f"folder of {' and '.join(formats)}"
    sent = jobs.feeds.batches(0.3, most, into_files(folder, formats), files)
    return Source(f"{label}, deleting" if DELETING in more else label, keys + more, sent.copy)


def from_growing_file(jobs: Jobs) -> Source:
    folder, keys = folder_keys(jobs)
    return Source("growing file", f'{keys}on_change = "append"', jobs.feeds.growing_file(folder).copy)


def from_server(jobs: Jobs, kind: str, more: str) -> Source:
    folder, keys = jobs.remote_folder(kind)
    return Source(kind, f'{keys}settle = "0s"\n{more}', jobs.feeds.batches(1, 200, into_files(folder)).copy)


def from_table(jobs: Jobs, kind: str, watermark: str, url: str = "reader_url") -> Source:
    (address, sql, serial), table = jobs.database(kind, url), jobs.new_name()
    stamp = ", made_at datetime(6) not null default now(6), index (made_at)" if watermark == "made_at" else ""
    sql(f"create table {table} (id {serial}, part varchar(9){stamp})")

    def insert(parts: list[str]) -> str:
        return f"insert into {table} (part) values " + ", ".join(f"('{part}')" for part in parts)

    jobs.feeds.repeat(0.4, lambda: sql(insert(random.choices(PARTS, k=random.randint(1, 20)))))
    if kind != "sqlite":
        # Rows that commit after later ones have been delivered. They have a part of their own, as they come late.
        wait = "select pg_sleep(1.5)" if kind == "postgres" else "select sleep(1.5)"
        jobs.feeds.repeat(1, lambda: sql("begin", insert(["late"]), wait, "commit"))
    keys = f'type = "sql"\nurl = "{address}"\ntable = "{table}"\nwatermark = "{watermark}"\nkey = "id"'
    label = f"{'ODBC' if url == 'odbc_url' else kind} by {watermark}"
    return Source(label, keys, in_rows(lambda: sql(f"select id, part from {table}")))


def from_api(jobs: Jobs, label: str, keys: str, answer: Callable[[dict[str, str], list[Record]], object]) -> Source:
    """`URL` in `keys` stands for the API, which gives what `answer` makes of a query and of all records so far."""
    sent = jobs.feeds.batches(0.1, 20, lambda _: None)
    api = Endpoint(page=lambda target: answer(dict(parse_qsl(urlsplit(target).query)), sent))
    keys = keys.replace("URL", jobs.stack.enter_context(api).url)
    return Source(label, f'type = "http"\nwatermark = "id"\nstart_after = 0\n{keys}', sent.copy)


def from_http(jobs: Jobs) -> Source:
    def answer(query: dict[str, str], sent: list[Record]) -> object:
        return [record._asdict() for record in sent[int(query["after"]) :][:1000]]

    return from_api(jobs, "HTTP", 'url = "URL?after={watermark}"', answer)


def from_parents(jobs: Jobs) -> Source:
    def answer(query: dict[str, str], sent: list[Record]) -> object:
        if not query:
            return [{"name": part} for part in PARTS]
        return [record._asdict() for record in sent[int(query["after"]) :] if record.part == query["of"]][:300]

    keys = 'url = "URL?of={parent.name}&after={watermark}"\nparent = { url = "URL" }'
    return from_api(jobs, "HTTP, with parents", keys, answer)


def from_exports(jobs: Jobs) -> Source:
    def answer(query: dict[str, str], sent: list[Record]) -> object:
        if "after" in query:
            return {"range": f"from={query['after']}&to={len(sent)}"}
        if "file" in query:
            return [record._asdict() for record in sent[int(query["from"]) : int(query["to"])]]
        return {"ready": random.random() < 0.5, "file": f"?file=1&from={query['from']}&to={query['to']}"}

    export = """{ status = '"?" + .range', ready = ".ready", download = ".file", every = "100ms" }"""
    return from_api(jobs, "HTTP, in exports", f'url = "URL?after={{watermark}}"\nexport = {export}', answer)


def from_webhook(jobs: Jobs, job: str) -> Source:
    keys = f'type = "webhook"\ntoken = "{jobs.site.token}"'
    senders = [jobs.feeds.webhook(job, part) for part in PARTS]
    return Source(
        "webhook, from four senders", keys, lambda: [it for sent in senders for it in sent], exactly_once=False
    )


def from_kafka(jobs: Jobs) -> Source:
    """The mock keeps 5 MiB of a partition, which at this pace lasts for hours."""
    kafka = jobs.server("kafka")

    def produce(batch: list[Record]) -> None:
        lines = "".join(f'{record.part}|{{"id": {record.id}, "part": "{record.part}"}}\n' for record in batch)
        command = [*kcat(kafka, "read"), "-P", "-K|", "-Xenable.idempotence=true"]
        subprocess.run(command, input=lines, text=True, capture_output=True)  # only what the topic took counts

    jobs.feeds.batches(0.5, 20, produce)
    return Source("Kafka", kafka["keys"].replace("orders", "read"), in_topic(kafka, "read"))


def from_mailbox(jobs: Jobs) -> Source:
    dovecot = jobs.server("dovecot")

    def deliver(batch: list[Record]) -> None:
        mail = EmailMessage()
        mail["From"], mail["Message-ID"] = "partner@example.com", f"<{batch[0].id}@example.com>"
        mail.set_content("Two files are attached.")
        for name, records in (("1.csv", batch[: len(batch) // 2]), ("2.csv", batch[len(batch) // 2 :])):
            mail.add_attachment(FORMATS["csv"](records), subtype="csv", filename=name)
        put(Path(dovecot["maildir"]) / f"new/{batch[0].id}.M1.soak", mail.as_bytes())

    return Source("mail, deleting", dovecot["keys"] + DELETING, jobs.feeds.batches(1, 100, deliver).copy)
