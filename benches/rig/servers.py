"""The test suite's servers, through `serve.rs`, and SQL through each database's own client."""

import json
import os
import subprocess
from pathlib import Path
from typing import Self


class Server:
    """Runs until it is closed or this process ends."""

    def __init__(self, kind: str) -> None:
        self.kind = kind
        pipe = subprocess.PIPE
        self._process = subprocess.Popen([os.environ["TIDEPOLL_SERVE"], kind], stdin=pipe, stdout=pipe, text=True)
        self._details = json.loads(self._reply())
        self.port = int(self._details["port"])

    def __getitem__(self, detail: str) -> str:
        return str(self._details[detail])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.communicate()

    @property
    def folder(self) -> Path:
        return Path(self["folder"])

    def stop(self) -> None:
        self._order("stop")

    def start(self) -> None:
        self._order("start")

    def sql(self, *statements: str) -> list[str]:
        """Runs the statements in one session, and gives their rows with tabs between the values."""
        if self.kind == "postgres":
            client = [*self.psql(), *(f"--command={statement}" for statement in statements)]
        else:
            client = ["mariadb", "--no-defaults", "--skip-ssl", "-NB", "-uroot", "-h127.0.0.1", f"-P{self.port}"]
            client += [self["name"], f"--execute={';'.join(statements)}"]
        done = subprocess.run(client, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        if done.returncode:
            raise ConnectionError(done.stderr.strip())
        return done.stdout.splitlines()

    def psql(self) -> list[str]:
        return ["psql", "-qXAt", "--field-separator=\t", "--set=ON_ERROR_STOP=1", self["url"]]

    def _order(self, order: str) -> None:
        print(order, file=self._process.stdin, flush=True)
        self._reply()

    def _reply(self) -> str:
        assert self._process.stdout
        if line := self._process.stdout.readline():
            return str(line)
        raise RuntimeError(f"the {self.kind} server failed")
