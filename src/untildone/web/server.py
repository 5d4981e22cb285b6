"""The process: its socket, its token, and how it ends."""

import asyncio
import ipaddress
import os
import re
import secrets
import socket
import sys
import threading
from collections.abc import Sequence
from types import FrameType

import uvicorn

from untildone.core.errors import SetupError
from untildone.core.secrets import remember
from untildone.runtime import Runtime
from untildone.web.app import create_app
from untildone.web.guard import Guard
from untildone.web.served import ServedAgent
from untildone.web.service import Service

_GRACE_SECONDS = 5  # then the process ends even if a tool blocks it
_EXPOSED = "Other machines can reach this server, and HTTP is not encrypted. Put TLS in front."


def serve_forever(served: ServedAgent, host: str, port: int, names: Sequence[str]) -> None:
    chosen = _chosen_token()
    token = chosen or secrets.token_urlsafe(24)
    remember(token)
    service = Service(Runtime(), served)
    with _listen(host, port) as listener:
        address = ipaddress.ip_address(listener.getsockname()[0])
        name = "localhost" if address.is_unspecified else f"[{host}]" if ":" in host else host
        link = f"http://{name}:{listener.getsockname()[1]}/"
        server = Server(service, token, [host, *names], any_address=not address.is_loopback)

        async def main() -> None:
            await service.recover()
            if not address.is_loopback:
                print(_EXPOSED, file=sys.stderr)
            print(f"Open {link}" + (" and enter UNTILDONE_TOKEN." if chosen else f"?token={token}"))
            print("Ctrl-C ends the server. Its runs go on when it is started again.", flush=True)
            await server.serve([listener])

        asyncio.run(main())


class Server(uvicorn.Server):
    def __init__(
        self, service: Service, token: str, names: Sequence[str] = (), *, any_address: bool = False
    ) -> None:
        app = Guard(create_app(service), token, names, any_address)
        super().__init__(
            uvicorn.Config(app, lifespan="off", ws="none", log_level="warning", server_header=False)
        )
        self._service = service

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        self.should_exit = True
        last_resort = threading.Timer(_GRACE_SECONDS, os._exit, [0])
        last_resort.daemon = True
        last_resort.start()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        for server in self.servers:
            server.close()
        for connection in list(self.server_state.connections):
            connection.transport.abort()  # an event stream would never end by itself
        await super().shutdown(sockets)
        await self._service.close()


def _chosen_token() -> str:
    token = os.environ.get("UNTILDONE_TOKEN", "").strip()
    if not re.fullmatch(r"[!-~]*", token):
        raise SetupError("UNTILDONE_TOKEN goes in a header, so it must be ASCII with no spaces.")
    return token


def _listen(host: str, port: int) -> socket.socket:
    if not host or not 0 <= port < 2**16:
        raise SetupError("Give --host an address, and --port a number from 0 to 65535.")
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
        # Connections inherit this. Without it, a body waits 40 ms for its headers' acknowledgement.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return listener
    except (OSError, TypeError) as error:
        raise SetupError(
            f"The server cannot listen on {host}, port {port}: {error}. "
            "Choose another --port or --host."
        ) from error
