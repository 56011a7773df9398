"""What the routes are built with: the job files, their servers and feeds, and the counts that go with them."""

import sqlite3
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path
from typing import NamedTuple, Self

from rig.loopback import Endpoint
from rig.servers import Server
from rig.site import Site

from .count import Reader, Route
from .feeds import Feeds

Sql = Callable[..., list[str]]
PACE = 'schedule = "100ms"\nretry = { backoff = "50ms", max_backoff = "1s" }'


class Source(NamedTuple):
    label: str
    keys: str
    sent: Reader  # what the job's sinks must end with
    exactly_once: bool = True

    def then(self, what: str, *transforms: str, sent: Reader | None = None) -> Self:
        """Adds transforms, each given by its keys. `sent` is what they must make of the records."""
        keys = "\n[[transform]]\n".join([self.keys, *transforms])
        return self._replace(label=f"{self.label}, {what}", keys=keys, sent=sent or self.sent)


class Sink(NamedTuple):
    label: str
    keys: str
    arrived: Reader
    exactly_once: bool = True
    sent: Reader | None = None  # where it must end with something else than the job's other sinks
    table: str = "[[sink]]"


@dataclass
class Jobs:
    site: Site
    out: Path  # on the small disk
    stack: ExitStack
    keep_history: str

    def __post_init__(self) -> None:
        self.servers: dict[str, Server] = {}
        self.feeds = Feeds(self.site)
        self.routes: list[Route] = []
        self.endpoints: list[Endpoint] = []
        self.checks: list[Callable[[], str | None]] = []  # each may give a complaint at the end
        self._numbers = count()

    def server(self, kind: str) -> Server:
        if kind not in self.servers:
            self.servers[kind] = self.stack.enter_context(Server(kind))
        return self.servers[kind]

    def new_name(self) -> str:
        return f"t{next(self._numbers)}"

    def write(self, name: str, *tables: str) -> None:
        self.site.job(PACE, f'keep_history = "{self.keep_history}"', *tables, name=name)

    def add(self, name: str, source: Source, *sinks: Sink, settings: str = "") -> None:
        self.write(name, settings, f"[source]\n{source.keys}", *(f"{sink.table}\n{sink.keys}" for sink in sinks))
        for sink in sinks:
            exact = source.exactly_once and sink.exactly_once
            self.routes.append(Route(source.label, sink.label, sink.sent or source.sent, sink.arrived, exact))

    def through(self, label: str, source: Source, keys: str, exactly_once: bool, more: str = "") -> Source:
        """Has one job write to the place with these keys, and gives the source that reads from there."""
        self.write(f"to-{label.split()[0].lower()}", f"[source]\n{source.keys}", f"[[sink]]\n{keys}")
        return Source(f"{source.label}, through {label}", f"{keys}\n{more}", source.sent, exactly_once)

    def remote_folder(self, kind: str) -> tuple[Path, str]:
        """A new folder on a file server, and the keys that reach it."""
        server = self.server(kind)
        folder = server.folder / self.new_name()
        folder.mkdir()
        return folder, server["keys"].replace(str(server.folder), str(folder))

    def database(self, kind: str, url: str = "url") -> tuple[str, Sql, str]:
        """A URL, a way to run SQL there, and the type of a key that counts up."""
        if kind == "sqlite":
            file = self.site.dir / f"{self.new_name()}.db"
            return f"sqlite:{file}", partial(_sqlite, file), "integer primary key"
        return self.server(kind)[url], self.server(kind).sql, "serial primary key"


def _sqlite(file: Path, statement: str) -> list[str]:
    with closing(sqlite3.connect(file, timeout=60)) as connection, connection:
        return ["\t".join(map(str, row)) for row in connection.execute(statement)]
