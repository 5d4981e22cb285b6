"""Reaching Temporal with the user's settings, and waiting for it while it is down."""

import asyncio
import functools
import logging
import os
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TypeVar
from weakref import WeakKeyDictionary

from temporalio.client import Client
from temporalio.runtime import Runtime, TelemetryConfig
from temporalio.service import RPCError, RPCStatusCode, TLSConfig

from untildone.core import secrets
from untildone.core.errors import JournalError, SetupError

_T = TypeVar("_T")
_PATIENCE_SECONDS = 600
_FIRST_PATIENCE_SECONDS = 15  # a server that was never reached may be misspelt
_LASTING = (
    RPCStatusCode.NOT_FOUND,
    RPCStatusCode.INVALID_ARGUMENT,
    RPCStatusCode.PERMISSION_DENIED,
    RPCStatusCode.UNAUTHENTICATED,
)
_YES, _NO = ("1", "true", "yes", "on"), ("0", "false", "no", "off")
_log = logging.getLogger("untildone")


# A kind of `JournalError`, so that it pauses a run and is never taken for a tool's own failure.
class TemporalError(JournalError):
    """Temporal cannot be reached, or refuses us."""


class Temporal:
    def __init__(self, address: str) -> None:
        self.address = address.strip()
        self.namespace = _setting("NAMESPACE") or "default"
        self._api_key = _setting("API_KEY")
        secrets.remember(self._api_key or "")
        self._tls = _tls(by_default=self._api_key is not None)
        self._client: Client | None = None
        self._connecting: WeakKeyDictionary[object, asyncio.Lock] = WeakKeyDictionary()
        self._warned = False

    async def client(self) -> Client:
        async with self._connecting.setdefault(asyncio.get_running_loop(), asyncio.Lock()):
            if self._client is None:
                try:
                    self._client = await Client.connect(
                        self.address,
                        namespace=self.namespace,
                        api_key=self._api_key,
                        tls=self._tls,
                        runtime=_quiet_runtime(),
                    )
                except ValueError as error:
                    raise self.explained(error) from None
                except RuntimeError as error:
                    raise RPCError(str(error), RPCStatusCode.UNAVAILABLE, b"") from None
            return self._client

    async def persist(self, request: Callable[[Client], Awaitable[_T]]) -> _T:
        """Make a request that is safe to repeat, until it is answered."""
        began = time.monotonic()
        while True:
            try:
                result = await request(await self.client())
            except RPCError as error:
                patience = _PATIENCE_SECONDS if self._client else _FIRST_PATIENCE_SECONDS
                if error.status in _LASTING or time.monotonic() - began > patience:
                    raise self.explained(error) from None
                if not self._warned:
                    self._warned = True
                    _log.warning("Temporal at %s does not answer. Waiting for it.", self.address)
                await asyncio.sleep(1)
            else:
                self._warned = False
                return result

    def explained(self, error: BaseException) -> TemporalError:
        return TemporalError(
            f"Temporal at {self.address} cannot be used ({secrets.redact(str(error))[:300]}). "
            "Check that it runs, and UNTILDONE_TEMPORAL_ADDRESS (HOST:PORT), _NAMESPACE, _API_KEY "
            "and _TLS."
        )


@functools.cache
def _quiet_runtime() -> Runtime:
    """The default one prints every retry, straight to the terminal. We report outages ourselves."""
    return Runtime(telemetry=TelemetryConfig(logging=None))


def _setting(name: str) -> str | None:
    return os.environ.get(f"UNTILDONE_TEMPORAL_{name}", "").strip() or None


def _tls(*, by_default: bool) -> TLSConfig | bool:
    config = TLSConfig(
        server_root_ca_cert=_file("TLS_CA"),
        client_cert=_file("TLS_CERT"),
        client_private_key=_file("TLS_KEY"),
        domain=_setting("TLS_SERVER_NAME"),
    )
    if (config.client_cert is None) != (config.client_private_key is None):
        raise SetupError("Set both UNTILDONE_TEMPORAL_TLS_CERT and _TLS_KEY, or neither.")
    switch = (_setting("TLS") or "").lower()
    if switch not in ("", *_YES, *_NO):
        raise SetupError(f"UNTILDONE_TEMPORAL_TLS is {switch!r}. Set it to true or false.")
    wanted = switch in _YES if switch else by_default or config != TLSConfig()
    return config if wanted else False


def _file(name: str) -> bytes | None:
    if (path := _setting(name)) is None:
        return None
    try:
        return Path(path).expanduser().read_bytes()
    except OSError as error:  # not quoted, since it may be the key itself in place of its path
        raise SetupError(
            f"UNTILDONE_TEMPORAL_{name} names no readable PEM file: {error.strerror}."
        ) from None
