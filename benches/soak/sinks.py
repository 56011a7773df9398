"""Each kind of sink, with a way to read what it holds."""

import json
from pathlib import Path

from rig.loopback import Endpoint

from .count import Record, in_delta, in_folder, in_rows, in_stream, in_topic, parse
from .jobs import Jobs, Sink

FIXED_COLUMNS = 'fixed = { columns = { id = "1-9", part = "10-12" } }'


def to_folder(jobs: Jobs, output: str = "jsonl") -> Sink:
    folder = jobs.out / jobs.new_name()
    keys = f'type = "file"\npath = "{folder}"\nformat = "{output}"\n{FIXED_COLUMNS if output == "fixed" else ""}'
    return Sink("folder" if output == "jsonl" else f"folder of {output}", keys, in_folder(folder, output))


def to_delta(jobs: Jobs, mode: str, more: str = "") -> Sink:
    folder = jobs.out / jobs.new_name()
    keys = f'type = "file"\npath = "{folder}"\nformat = "delta"\nmode = "{mode}"\ncommit_every = "0s"\n{more}'
    return Sink(f"Delta, {mode}", keys, in_delta(folder))


def to_server(jobs: Jobs, kind: str) -> Sink:
    folder, keys = jobs.remote_folder(kind)
    return Sink(kind, keys, in_folder(folder))


def to_table(jobs: Jobs, kind: str) -> Sink:
    (address, sql, serial), table = jobs.database(kind), jobs.new_name()
    sql(f"create table {table} (arrival {serial}, id int, part varchar(9))")
    keys = f'type = "sql"\nurl = "{address}"\ntable = "{table}"'
    return Sink(kind, keys, in_rows(lambda: sql(f"select id, part from {table} order by arrival")))


def to_copy(jobs: Jobs, kind: str, mode: str, order: str = "id") -> Sink:
    """A table that the sink makes."""
    (address, sql, _), table = jobs.database(kind), jobs.new_name()
    keys = f'type = "sql"\nurl = "{address}"\ntable = "{table}"\nmode = "{mode}"'
    return Sink(f"{kind}, {mode}", keys, in_rows(lambda: sql(f"select id, part from {table} order by {order}")))


def to_http(jobs: Jobs) -> Sink:
    endpoint = jobs.stack.enter_context(Endpoint(delay_s=0.002))
    jobs.endpoints.append(endpoint)
    keys = f'type = "http"\nurl = "{endpoint.url}"'
    return Sink("HTTP", keys, lambda: [parse(arrival.body) for arrival in endpoint.arrivals], exactly_once=False)


def to_command(jobs: Jobs) -> Sink:
    file = jobs.site.dir / jobs.new_name()
    file.touch()
    command = json.dumps(["sh", "-c", 'printf "%s\\n" "$(cat)" >> "$0"', str(file)])
    return Sink("command", f'type = "command"\ncommand = {command}\nbatch_size = 50', in_stream(file), False)


def to_stdout(jobs: Jobs) -> Sink:
    return Sink("stdout", 'type = "stdout"', in_stream(jobs.site.dir / "stdout"), exactly_once=False)


def to_kafka(jobs: Jobs) -> Sink:
    kafka = jobs.server("kafka")
    keys = kafka["keys"].replace("orders", "written") + 'message_key = "{part}"'
    return Sink("Kafka", keys, in_topic(kafka, "written"), exactly_once=False)


def to_mail(jobs: Jobs) -> Sink:
    smtp = jobs.server("smtp")

    def attached() -> list[Record]:
        *whole_lines, _ = Path(smtp["mails"]).read_text().split("\n")
        files = (bytes(content) for line in whole_lines for _, content in json.loads(line)["files"])
        return [parse(line) for file in files for line in file.splitlines()]

    return Sink("mail", smtp["keys"] + 'subject = "Records"\nattach = "records.jsonl"', attached, exactly_once=False)
