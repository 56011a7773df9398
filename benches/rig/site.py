"""One installation of tidepoll in a scratch folder."""

import http.client
import json
import os
import secrets
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

FROM_FOLDER = '[source]\ntype = "file"\npath = "in"\nsettle = "0s"'
TO_FOLDER = '[[sink]]\ntype = "file"\npath = "out"'


def put(path: Path, content: str | bytes) -> None:
    """Makes a file appear whole."""
    hidden = path.with_name(".put")
    hidden.write_bytes(content.encode() if isinstance(content, str) else content)
    hidden.rename(path)


def finished_files(folder: Path) -> list[Path]:
    return sorted(folder.glob("[!.]*"))


def wait_until(what: str, holds: Callable[[], object], seconds: float = 120) -> None:
    deadline = time.monotonic() + seconds
    while not holds():
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(0.02)


def _unused_port() -> int:
    """One below the range that the kernel hands out, so that it stays free while the daemon is down."""
    while True:
        port = 30_000 + secrets.randbelow(2_000)
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


class Site:
    def __init__(self, parent: Path, state: Path | None = None) -> None:
        self.dir = Path(tempfile.mkdtemp(prefix="tidepoll-", dir=parent))
        self.inbox, self.outbox, self.log = self.dir / "in", self.dir / "out", self.dir / "log"
        self.state = state or self.dir / "state"
        self.state_url: str | None = None  # of a database, in place of that folder
        self.inbox.mkdir()
        self.token, self.port = secrets.token_hex(16), _unused_port()
        self.daemon: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
        shutil.rmtree(self.dir)

    def job(self, *parts: str, name: str = "job") -> None:
        (self.dir / f"{name}.toml").write_text("\n".join(parts) + "\n")

    def command(self, *arguments: str) -> list[str]:
        return [
            os.environ["TIDEPOLL_BIN"],
            "-c",
            str(self.dir),
            "--state",
            self.state_url or str(self.state),
            *arguments,
        ]

    def spawn(self) -> subprocess.Popen[bytes]:
        """Starts the daemon, which adds to the files `stdout` and `log`."""
        # setpriv has the kernel kill the daemon if this process dies first.
        command = ["setpriv", "--pdeathsig=KILL", *self.command("run", "--listen", f"127.0.0.1:{self.port}")]
        with (self.dir / "stdout").open("ab") as stdout, self.log.open("ab") as log:
            environment = os.environ | {"TIDEPOLL_TOKEN": self.token}
            self.daemon = subprocess.Popen(
                command, env=environment, stdin=subprocess.DEVNULL, stdout=stdout, stderr=log
            )
        return self.daemon

    def start(self) -> None:
        """Starts the daemon, and waits until it is ready."""
        daemon = self.spawn()

        def ready() -> bool:
            if daemon.poll() is not None:
                raise RuntimeError(f"the daemon did not start:\n{self.log.read_text()[-2000:]}")
            with suppress(OSError):
                return self.request("GET", "/readyz")[0] == 200
            return False

        wait_until("the daemon", ready)

    def kill(self) -> None:
        if self.daemon:
            self.daemon.kill()
            self.daemon.wait()

    def request(self, method: str, path: str, body: object = None) -> tuple[int, bytes]:
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=30)
        try:
            headers = {"Authorization": f"Bearer {self.token}", "Content-Type": "application/json"}
            connection.request(method, path, None if body is None else json.dumps(body), headers)
            reply = connection.getresponse()
            return reply.status, reply.read()
        except http.client.HTTPException as error:
            raise ConnectionError(error) from error
        finally:
            connection.close()

    def jobs(self) -> dict[str, Any]:
        return {job["name"]: job for job in json.loads(self.request("GET", "/v1/jobs")[1])}

    def cpu_seconds(self) -> float:
        fields = self._proc("stat").rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def memory_mib(self, figure: str = "VmRSS") -> float:
        """The daemon's resident memory now, or with `VmHWM` at its peak."""
        return int(self._proc("status").partition(f"{figure}:")[2].split()[0]) / 1024

    def _proc(self, name: str) -> str:
        assert self.daemon
        return Path(f"/proc/{self.daemon.pid}/{name}").read_text()
