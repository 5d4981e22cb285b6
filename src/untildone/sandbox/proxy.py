"""`--allow-domain`: an HTTP proxy, which is a sandbox's only way out, to the named hosts.

The sandbox has a loopback of its own. A script there opens the proxy's port and hands us the
listening socket, so no other process on this machine can use the proxy.
"""

import asyncio
import contextlib
import os
import re
import shlex
import socket
import sys
from collections.abc import Coroutine, Iterable
from typing import Any, Self
from urllib.parse import urlsplit

from untildone.core.errors import SetupError

_PORT = 13128
_CONNECT_SECONDS = 30
_MOST_CONNECTIONS = 200
_MOST_REFUSALS = 5
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_HOST = re.compile(r"[a-z0-9_.:-]{1,253}")
_HOP_HEADER = re.compile(rb"(?im)^(proxy-[\w-]+|connection|host):.*\n")
_OPENER = f"""
import socket, sys
try:
    listener = socket.create_server(("127.0.0.1", {_PORT}))
except OSError:
    sys.exit("--allow-domain needs bubblewrap here. Install it, or use --allow-network.")
socket.send_fds(socket.socket(fileno=int(sys.argv[1])), [b"."], [listener.fileno()])
"""


def read_domain(given: str) -> tuple[str, int | None]:
    """The host, and its port if only one is allowed."""
    with contextlib.suppress(ValueError):
        url = urlsplit(given.strip() if "://" in given else f"//{given.strip()}")
        host = (url.hostname or "").rstrip(".").encode("idna").decode()
        if _HOST.fullmatch(host):
            return host, url.port
    raise SetupError(
        f"{given!r} is no host for --allow-domain. Name each one in full, such as "
        "packages.example.com or mirror.lan:8080."
    )


class Proxy:
    """With no domains it does nothing."""

    def __init__(self, domains: Iterable[str]) -> None:
        self._allowed = set(map(read_domain, domains))
        self._refused: dict[str, None] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._room = asyncio.Semaphore(_MOST_CONNECTIONS)
        self._sockets = contextlib.ExitStack()
        self.descriptors: tuple[int, ...] = ()  # for the sandbox to inherit
        self.prelude = ""  # for its shell to run first
        self.environment: dict[str, str] = {}

    async def __aenter__(self) -> Self:
        if self._allowed:
            ours, theirs = map(self._sockets.enter_context, socket.socketpair())
            self.descriptors = (theirs.fileno(),)
            opener = [os.path.realpath(sys.executable), "-ISBc", _OPENER, str(theirs.fileno())]
            self.prelude = f"{shlex.join(opener)} || exit 126; "
            named = {host for host, _ in self._allowed}
            names = dict.fromkeys(("http_proxy", "https_proxy"), f"http://127.0.0.1:{_PORT}")
            names["no_proxy"] = ",".join(host for host in _LOOPBACK if host not in named)
            self.environment = names | {name.upper(): value for name, value in names.items()}
            self._start(self._listen(ours))
        return self

    async def __aexit__(self, *_: object) -> None:
        with self._sockets:
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)

    def refusals(self) -> str:
        """Those since this was last asked, as lines to add to a command's output."""
        refused, self._refused = self._refused, {}
        return "".join(
            f"\n({host} was refused. Only the user can allow it, with --allow-domain {host}.)"
            for host in refused
        )

    def _start(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _listen(self, channel: socket.socket) -> None:
        loop, sent = asyncio.get_running_loop(), asyncio.Event()
        descriptor = channel.fileno()
        loop.add_reader(descriptor, sent.set)
        try:
            await sent.wait()
        finally:
            loop.remove_reader(descriptor)
        with socket.socket(fileno=socket.recv_fds(channel, 1, 1)[1][0]) as listener:
            listener.setblocking(False)
            while await self._room.acquire():
                self._start(self._serve((await loop.sock_accept(listener))[0]))

    async def _serve(self, connection: socket.socket) -> None:
        faults = (OSError, EOFError, ValueError, asyncio.LimitOverrunError)
        with contextlib.ExitStack() as stack, contextlib.suppress(*faults):
            stack.callback(self._room.release)
            reader, writer = await asyncio.open_connection(sock=connection)
            stack.callback(writer.close)
            first, headers = (await reader.readuntil(b"\r\n\r\n")).split(b"\r\n", 1)
            method, target, version = first.decode().split()
            url = urlsplit(f"//{target}" if method == "CONNECT" else target)
            host, port = (url.hostname or "").rstrip("."), url.port or 80
            if self._allowed.isdisjoint({(host, port), (host, None)}):
                if _HOST.fullmatch(host) and len(self._refused) < _MOST_REFUSALS:
                    is_named = any(host == named for named, _ in self._allowed)
                    self._refused[f"{host}:{port}" if is_named else host] = None
                return writer.write(_answer("403 Host not allowed"))
            try:
                async with asyncio.timeout(_CONNECT_SECONDS):
                    site_reader, site_writer = await asyncio.open_connection(host, port)
            except OSError:
                return writer.write(_answer("502 Host not reached"))
            stack.callback(site_writer.close)
            if method == "CONNECT":
                writer.write(b"HTTP/1.1 200 Connected\r\n\r\n")
            else:  # one request a connection, since the next may be for another host
                path = url._replace(scheme="", netloc="").geturl() or "/"
                start = f"{method} {path} {version}\r\nHost: {url.netloc}\r\nConnection: close\r\n"
                site_writer.write(start.encode() + _HOP_HEADER.sub(b"", headers))
            await asyncio.gather(_relay(reader, site_writer), _relay(site_reader, writer))


def _answer(status: str) -> bytes:
    return f"HTTP/1.1 {status}\r\nContent-Length: 0\r\nConnection: close\r\n\r\n".encode()


async def _relay(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
    try:
        while chunk := await source.read(1 << 16):
            sink.write(chunk)
            await sink.drain()
        sink.write_eof()
    except OSError:
        sink.close()
