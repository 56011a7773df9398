"""An HTTP endpoint and a slow link, both light enough to share two cores with what is measured."""

import asyncio
import json
import threading
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, NamedTuple, Self


class Listener:
    """Serves a port on loopback, from a thread of its own."""

    def __init__(self, serve: Callable[[asyncio.StreamReader, asyncio.StreamWriter], Awaitable[None]]) -> None:
        async def connection(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            with suppress(OSError, EOFError):  # clients are killed on purpose
                await serve(reader, writer)
            writer.close()

        self._loop = asyncio.new_event_loop()
        listening = asyncio.start_server(connection, "127.0.0.1", 0, backlog=512, limit=1 << 20)
        self._server = self._loop.run_until_complete(listening)
        self.port: int = self._server.sockets[0].getsockname()[1]
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._loop.call_soon_threadsafe(self._server.close)


class Arrival(NamedTuple):
    at: float
    idempotency_key: bytes
    body: bytes


class Endpoint(Listener):
    """Accepts each POST after `delay_s`, and answers each GET with the JSON that `page` gives for its target."""

    def __init__(self, delay_s: float = 0, page: Callable[[str], Any] = lambda _: []) -> None:
        self.arrivals: list[Arrival] = []
        self._delay_s, self._page = delay_s, page
        super().__init__(self._serve)
        self.url = f"http://127.0.0.1:{self.port}/records"
        self.sink = f'[[sink]]\ntype = "http"\nurl = "{self.url}"'

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        while True:
            head, reply = await reader.readuntil(b"\r\n\r\n"), b""
            if head.startswith(b"GET"):
                reply = json.dumps(self._page(head.split()[1].decode())).encode()
            else:
                body = await reader.readexactly(int(_header(head, b"content-length")))
                self.arrivals.append(Arrival(time.monotonic(), _header(head, b"idempotency-key"), body))
                await asyncio.sleep(self._delay_s)
            status = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\n"
            writer.write(b"%scontent-length: %d\r\n\r\n%s" % (status, len(reply), reply))


def _header(head: bytes, name: bytes) -> bytes:
    return head.lower().partition(b"\n%s: " % name)[2].partition(b"\r")[0]


class SlowLink(Listener):
    """Forwards to a port, holding every byte for half the round trip. It does not limit bandwidth."""

    def __init__(self, target: int, round_trip_s: float) -> None:
        self._target, self._delay_s = target, round_trip_s / 2
        super().__init__(self._serve)

    async def _serve(self, from_client: asyncio.StreamReader, to_client: asyncio.StreamWriter) -> None:
        from_server, to_server = await asyncio.open_connection("127.0.0.1", self._target, limit=1 << 20)
        await asyncio.gather(self._forward(from_client, to_server), self._forward(from_server, to_client))

    async def _forward(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        def deliver(piece: bytes) -> None:
            if not writer.is_closing():
                writer.write(piece)

        with suppress(OSError):
            while piece := await reader.read(1 << 20):
                self._loop.call_later(self._delay_s, deliver, piece)
        await asyncio.sleep(2 * self._delay_s)
        writer.close()
