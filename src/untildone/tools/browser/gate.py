"""A SOCKS5 proxy on loopback that applies the address rule to each of the browser's connections.

Intercepting requests in the browser would miss redirects, workers and WebSockets, and would let
Chromium look a name up again after it was checked.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from ipaddress import ip_address

from untildone.core.errors import ToolError
from untildone.tools.addresses import AddressRule

_NO_AUTHENTICATION = b"\x05\x00"
_CONNECTED = b"\x05\x00\x00\x01" + bytes(6)
_REFUSED = b"\x05\x02\x00\x01" + bytes(6)
_IPV4, _NAME = 1, 3
_CONNECT_SECONDS = 10
_PROBLEMS_KEPT = 3
MOST_BYTES = 100_000_000  # each way, on one connection


class Gate:
    def __init__(self, rule: AddressRule) -> None:
        self._rule = rule
        self._problems: list[str] = []
        self._serving: set[asyncio.Task[None]] = set()

    def take_problems(self) -> list[str]:
        """Why connections have failed since this was last asked."""
        problems, self._problems = self._problems, []
        return problems

    @contextlib.asynccontextmanager
    async def listening(self) -> AsyncIterator[str]:
        server = await asyncio.start_server(self._accept, "127.0.0.1", 0)
        try:
            yield f"socks5://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        finally:
            server.close()
            for task in self._serving:
                task.cancel()
            await asyncio.gather(*self._serving, return_exceptions=True)

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        task = asyncio.create_task(self._serve(reader, writer))
        self._serving.add(task)
        task.add_done_callback(self._serving.discard)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(OSError, EOFError):
            try:
                site_reader, site_writer = await self._connect(*await _destination(reader, writer))
            except ToolError as problem:
                if len(self._problems) < _PROBLEMS_KEPT and str(problem) not in self._problems:
                    self._problems.append(str(problem))
                writer.write(_REFUSED)
                return
            writer.write(_CONNECTED)
            await asyncio.gather(_relay(reader, site_writer), _relay(site_reader, writer))

    async def _connect(
        self, host: str, port: int
    ) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        for address in await self._rule.resolve(host, port):
            with contextlib.suppress(OSError):
                async with asyncio.timeout(_CONNECT_SECONDS):
                    return await asyncio.open_connection(address, port)
        raise ToolError(f"{host} does not answer on port {port}.")


async def _destination(
    reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> tuple[str, int]:
    _, methods = await reader.readexactly(2)
    await reader.readexactly(methods)
    writer.write(_NO_AUTHENTICATION)
    *_, kind = await reader.readexactly(4)
    if kind == _NAME:
        (length,) = await reader.readexactly(1)
        host = (await reader.readexactly(length)).decode(errors="replace")
    else:
        host = str(ip_address(await reader.readexactly(4 if kind == _IPV4 else 16)))
    return host, int.from_bytes(await reader.readexactly(2))


async def _relay(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
    left = MOST_BYTES
    with contextlib.closing(sink), contextlib.suppress(OSError):
        while left > 0 and (chunk := await source.read(1 << 16)):
            left -= len(chunk)
            sink.write(chunk)
            await sink.drain()
