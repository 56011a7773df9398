"""The jobs under test. Between them they use every kind of source and sink."""

import json
import random
import sqlite3
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from rig.loopback import Endpoint
from rig.servers import Server
from rig.site import Site, finished_files

from .count import Reader, Record, Route, in_folder, in_parquet, in_rows, in_stream, parse
from .feeds import PARTS, Feeds

Sql = Callable[..., list[str]]
PACE = 'schedule = "100ms"\nretry = { backoff = "50ms", max_backoff = "1s" }'


class Source(NamedTuple):
    label: str
    keys: str
    sent: Reader
    exactly_once: bool = True


class Sink(NamedTuple):
    label: str
    keys: str
    arrived: Reader
    exactly_once: bool = True


@dataclass
class Jobs:
    site: Site
    out: Path  # on the small disk
    stack: ExitStack
    keep_history: str

    def __post_init__(self) -> None:
        kinds = ("postgres", "mariadb", "mysql", "minio", "nats", "openssh", "vsftpd", "proftpd-tls")
        self.servers = {kind: self.stack.enter_context(Server(kind)) for kind in kinds}
        self.feeds = Feeds(self.site)
        self.routes: list[Route] = []
        self.endpoints: list[Endpoint] = []
        self._names = (f"t{number}" for number in range(1000))
        self._pace = f'{PACE}\nkeep_history = "{self.keep_history}"'
        self._define()

    def _define(self) -> None:
        job, to_file = self._job, self._to_file
        job("kept", self._from_folder("folder", ""), to_file(), self._to_server("openssh"), self._to_table("postgres"))
        job("deleted", self._from_folder("folder, deleting", 'after = "delete"'), to_file(), self._to_table("mariadb"))
        job("appended", self._from_growing_file(), to_file(), self._to_command())
        job("sftp", self._from_server("openssh", 'after = "move"\nmove_to = "done"'), self._to_table("sqlite"))
        job("ftp", self._from_server("vsftpd", 'after = "delete"'), self._to_server("proftpd-tls"))
        job("ftps", self._from_server("proftpd-tls", ""), self._to_server("vsftpd"))
        by_part = 'concurrency = 4\nordering_key = "part"'
        job("postgres", self._from_table("postgres", "id"), to_file(), self._to_http(), settings=by_part)
        job("odbc", self._from_table("postgres", "id", "odbc_url"), self._to_stdout())
        self._through_queue("built-in queue", "", self._from_table("mariadb", "made_at"))
        self._through_queue("JetStream", f'url = "{self.servers["nats"]["url"]}"', self._from_table("sqlite", "id"))
        job("mysql", self._from_table("mysql", "id"), self._to_parquet())
        self._through_bucket(self._from_folder("folder", 'after = "delete"'))
        self._mirror()
        self._windows()
        leader, follower = self._to_table("mysql"), to_file()
        leader = leader._replace(keys=f'{leader.keys}\nname = "leader"')
        follower = follower._replace(label="folder, following mysql", keys=f'{follower.keys}\nfollows = "leader"')
        job("followed", self._from_folder("folder", 'after = "delete"'), leader, follower)
        job("http", self._from_http(), to_file())
        hook = f'type = "webhook"\ntoken = "{self.site.token}"'
        job("webhook", Source("webhook", hook, self.feeds.webhook("webhook").copy, exactly_once=False), to_file())
        self.site.job(
            self._pace, f'[source]\ntype = "tick"\n[[sink]]\ntype = "file"\npath = "{self.out}/ticks"', name="tick"
        )

    def ticks(self) -> list[str]:
        """Only tidepoll knows how many there were, so these can be checked just for repeats and order."""
        lines = (line for file in finished_files(self.out / "ticks") for line in file.read_bytes().splitlines())
        return [json.loads(line)["event_time"] for line in lines]

    def _job(self, name: str, source: Source, *sinks: Sink, settings: str = "") -> None:
        self.site.job(
            self._pace, settings, f"[source]\n{source.keys}", *(f"[[sink]]\n{s.keys}" for s in sinks), name=name
        )
        for sink in sinks:
            exact = source.exactly_once and sink.exactly_once
            self.routes.append(Route(source.label, sink.label, source.sent, sink.arrived, exact))

    def _through_queue(self, label: str, url: str, source: Source) -> None:
        name = label.split()[0].lower()
        keys = f'type = "queue"\nqueue = "{name}"\n{url}'
        self.site.job(self._pace, f"[source]\n{source.keys}", f"[[sink]]\n{keys}", name=f"to-{name}")
        self._job(
            f"from-{name}", Source(f"{source.label}, through {label}", keys, source.sent, not url), self._to_file()
        )

    def _through_bucket(self, source: Source) -> None:
        keys = self.servers["minio"]["keys"]
        self.site.job(self._pace, f"[source]\n{source.keys}", f"[[sink]]\n{keys}", name="to-s3")
        taken = Source(f"{source.label}, through S3", f'{keys}after = "delete"', source.sent)
        self._job("from-s3", taken, self._to_file())

    def _mirror(self) -> None:
        """Rows are deleted, and changed without a word to the watermark. The two tables must end equal."""
        source, target = self.servers["postgres"], self.servers["mysql"]
        source.sql("create table mirrored (id serial primary key, part varchar(9))")
        some = "id in (select id from mirrored order by random() limit {})"
        for statement in (
            "insert into mirrored (part) select 'a' from generate_series(1, 20)",
            f"update mirrored set part = left(md5(random()::text), 8) where {some.format(5)}",
            f"delete from mirrored where {some.format(15)}",
        ):
            self.feeds.repeat(1, partial(source.sql, statement))
        keys = (
            f'type = "sql"\nurl = "{source["reader_url"]}"\ntables = ["mirrored"]\ncompare = "1s"\nmax_deletes = "100%"'
        )
        rows = "select id, part from mirrored order by id"
        copy = Sink(
            "mysql", f'type = "sql"\nurl = "{target["url"]}"\nmode = "mirror"', in_rows(partial(target.sql, rows))
        )
        self._job("mirror", Source("postgres, mirrored with deletes", keys, in_rows(partial(source.sql, rows))), copy)

    def _windows(self) -> None:
        """An ID is a second. Each window of ten comes out as the sum of its IDs, and the last stays open."""
        source = self._from_growing_file()
        timed = "SELECT STREAM id, TIMESTAMP '2020-01-01 00:00:00' + id * INTERVAL '1' SECOND AS at FROM input"
        summed = "SELECT STREAM SUM(id) AS id, 'sum' AS part FROM input GROUP BY STEP(ROWTIME BY INTERVAL '10' SECOND)"
        keys = f'{source.keys}\n[[transform]]\ntype = "sql"\nquery = "{timed}"'
        keys += f'\n[[transform]]\ntype = "sql"\nevent_time = "at"\nquery = "{summed}"'

        def sums() -> list[Record]:
            return [Record(sum(range(start, start + 10)), "sum") for start in range(0, len(source.sent()) - 9, 10)]

        self._job("windows", Source("growing file, in windows", keys, sums), self._to_file())

    def _from_folder(self, label: str, more: str) -> Source:
        folder = self.site.dir / next(self._names)
        keys = f'type = "file"\npath = "{folder}"\nsettle = "0s"\n{more}'
        return Source(label, keys, self.feeds.files(folder, 0.3, 300).copy)

    def _from_growing_file(self) -> Source:
        folder = self.site.dir / next(self._names)
        keys = f'type = "file"\npath = "{folder}"\nsettle = "0s"\non_change = "append"'
        return Source("growing file", keys, self.feeds.growing_file(folder).copy)

    def _remote_folder(self, kind: str) -> tuple[Path, str]:
        server = self.servers[kind]
        folder = server.folder / next(self._names)
        folder.mkdir()
        return folder, server["keys"].replace(str(server.folder), str(folder))

    def _from_server(self, kind: str, more: str) -> Source:
        folder, keys = self._remote_folder(kind)
        return Source(kind, f'{keys}settle = "0s"\n{more}', self.feeds.files(folder, 1, 200).copy)

    def _database(self, kind: str, url: str) -> tuple[str, Sql, str]:
        """A URL, a way to run SQL there, and the type of a key that counts up."""
        if kind == "sqlite":
            file = self.site.dir / f"{next(self._names)}.db"
            return f"sqlite:{file}", partial(_sqlite, file), "integer primary key"
        return self.servers[kind][url], self.servers[kind].sql, "serial primary key"

    def _from_table(self, kind: str, watermark: str, url: str = "reader_url") -> Source:
        (address, sql, serial), table = self._database(kind, url), next(self._names)
        stamp = ", made_at datetime(6) not null default now(6), index (made_at)" if watermark == "made_at" else ""
        sql(f"create table {table} (id {serial}, part varchar(9){stamp})")

        def insert(parts: list[str]) -> str:
            return f"insert into {table} (part) values " + ", ".join(f"('{part}')" for part in parts)

        self.feeds.repeat(0.4, lambda: sql(insert(random.choices(PARTS, k=random.randint(1, 20)))))
        if kind != "sqlite":
            # Rows that commit after later ones have been delivered. They have a part of their own, as they come late.
            wait = "select pg_sleep(1.5)" if kind == "postgres" else "select sleep(1.5)"
            self.feeds.repeat(1, lambda: sql("begin", insert(["late"]), wait, "commit"))
        keys = f'type = "sql"\nurl = "{address}"\ntable = "{table}"\nwatermark = "{watermark}"\nkey = "id"'
        label = f"{'ODBC' if url == 'odbc_url' else kind} by {watermark}"
        return Source(label, keys, in_rows(lambda: sql(f"select id, part from {table}")))

    def _from_http(self) -> Source:
        sent = self.feeds.batches(0.1, 20, lambda _: None)

        def page(target: str) -> object:
            after = int(target.partition("after=")[2])
            return [record._asdict() for record in sent[after : after + 1000]]

        url = self.stack.enter_context(Endpoint(page=page)).url
        keys = f'type = "http"\nurl = "{url}?after={{watermark}}"\nwatermark = "id"\nstart_after = 0'
        return Source("HTTP", keys, sent.copy)

    def _to_file(self) -> Sink:
        folder = self.out / next(self._names)
        return Sink("folder", f'type = "file"\npath = "{folder}"', in_folder(folder))

    def _to_parquet(self) -> Sink:
        folder = self.out / next(self._names)
        return Sink("folder, Parquet", f'type = "file"\npath = "{folder}"\nformat = "parquet"', in_parquet(folder))

    def _to_server(self, kind: str) -> Sink:
        folder, keys = self._remote_folder(kind)
        return Sink(kind, keys, in_folder(folder))

    def _to_table(self, kind: str) -> Sink:
        (address, sql, serial), table = self._database(kind, "url"), next(self._names)
        sql(f"create table {table} (arrival {serial}, id int, part varchar(9))")
        keys = f'type = "sql"\nurl = "{address}"\ntable = "{table}"'
        return Sink(kind, keys, in_rows(lambda: sql(f"select id, part from {table} order by arrival")))

    def _to_http(self) -> Sink:
        endpoint = self.stack.enter_context(Endpoint(delay_s=0.002))
        self.endpoints.append(endpoint)
        keys = f'type = "http"\nurl = "{endpoint.url}"'
        return Sink("HTTP", keys, lambda: [parse(arrival.body) for arrival in endpoint.arrivals], exactly_once=False)

    def _to_command(self) -> Sink:
        file = self.site.dir / next(self._names)
        file.touch()
        command = json.dumps(["sh", "-c", 'printf "%s\\n" "$(cat)" >> "$0"', str(file)])
        return Sink("command", f'type = "command"\ncommand = {command}\nbatch_size = 50', in_stream(file), False)

    def _to_stdout(self) -> Sink:
        return Sink("stdout", 'type = "stdout"', in_stream(self.site.dir / "stdout"), exactly_once=False)


def _sqlite(file: Path, statement: str) -> list[str]:
    with closing(sqlite3.connect(file, timeout=60)) as connection, connection:
        return ["\t".join(map(str, row)) for row in connection.execute(statement)]
