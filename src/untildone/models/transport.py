"""One streamed POST, over connections that are kept for as long as the event loop lives."""

import asyncio
import atexit
import contextlib
import functools
import io
import os
import ssl
import time
from collections.abc import AsyncGenerator, Mapping
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp

from untildone.core.errors import ModelError
from untildone.models.draft import Draft
from untildone.models.faults import Fault
from untildone.models.providers import is_loopback
from untildone.models.sse import LONGEST_STREAM

_CONNECT_SECONDS = 15
_USAGE_SECONDS = 5.0  # the wait for the usage, once the reply is whole
_CLOSE_SECONDS = 0.2  # the wait for the body's end, which lets the connection be used again
_LONGEST_ERROR = 2**16
_CA_FILES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")


class _Pool:
    def __init__(self) -> None:
        # trust_env would cost a thread's turn a request, and add passwords from ~/.netrc.
        self.session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={"User-Agent": "untildone"},
        )
        self.turns: dict[tuple[str, int], asyncio.Semaphore] = {}
        self.answered: set[str] = set()  # so a judge knows that its worker's server is real
        self.life = self._live(asyncio.get_running_loop())

    async def _live(self, loop: asyncio.AbstractEventLoop) -> AsyncGenerator[None]:
        """A loop closes its unfinished generators as it ends, and offers no other such hook."""
        try:
            yield
        finally:
            _pools.pop(loop, None)
            await self.session.close()


_pools: dict[asyncio.AbstractEventLoop, _Pool] = {}


async def _pool() -> _Pool:
    loop = asyncio.get_running_loop()
    if loop not in _pools:
        _pools[loop] = _Pool()
        await anext(_pools[loop].life)
        for other in list(_pools):
            if other.is_closed() and (abandoned := _pools.pop(other, None)):
                await abandoned.life.aclose()
    return _pools[loop]


@atexit.register
def _close_pools() -> None:
    """For loops that were run by hand, and never shut down."""
    for loop, pool in list(_pools.items()):
        if loop.is_closed():
            asyncio.run(pool.session.close())
        elif not loop.is_running():
            loop.run_until_complete(pool.life.aclose())


async def session() -> aiohttp.ClientSession:
    return (await _pool()).session


class Endpoint:
    def __init__(self, url: str, headers: Mapping[str, str], concurrency: int, stall: float):
        parts = urlsplit(url)
        self._url = url
        self._stall = stall
        self.has_answered = False
        self._limit = (parts.netloc, concurrency)
        named = {"Content-Type": "application/json", **headers}.items()
        self._options: dict[str, Any] = {
            # Of two names that differ only in case, the later one counts.
            "headers": dict({name.lower(): (name, value) for name, value in named}.values()),
            "allow_redirects": False,  # the key is for this address alone
            "proxy": _proxy_for(url),
        }
        if parts.scheme == "https":
            file = next(filter(None, map(os.environ.get, _CA_FILES)), None)
            self._options["ssl"] = _trust(file, os.environ.get("SSL_CERT_DIR") or None)

    async def stream(self, body: bytes, draft: Draft) -> None:
        """Feed the answer to `draft`, which knows whether it is whole. Raises `Fault`."""
        pool = await _pool()
        if self._limit not in pool.turns:
            pool.turns[self._limit] = asyncio.Semaphore(self._limit[1])
        try:
            async with (
                pool.turns[self._limit],
                asyncio.timeout(self._stall) as silence,
                pool.session.post(self._url, data=_payload(body), **self._options) as response,
            ):
                pool.answered.add(self._limit[0])
                await self._receive(response, draft, silence)
        except (aiohttp.ClientError, TimeoutError) as error:
            draft.close()
            if not draft.finished:
                raise self._fault(error) from None
        finally:
            self.has_answered |= self._limit[0] in pool.answered

    async def get(self, url: str) -> bytes:
        """Another page of the same server, or nothing."""
        with contextlib.suppress(aiohttp.ClientError, TimeoutError):
            async with (
                asyncio.timeout(_USAGE_SECONDS),
                (await session()).get(url, **self._options) as response,
            ):
                return await _body(response, _LONGEST_ERROR)
        return b""

    async def _receive(
        self, response: aiohttp.ClientResponse, draft: Draft, silence: asyncio.Timeout
    ) -> None:
        if response.status >= 300:
            raise await _refusal(response)
        kind = response.headers.get("Content-Type", "")
        if "html" in kind:
            raise Fault("It answers with a web page.", status=404)
        if kind.startswith("application/json"):
            body = await _body(response, LONGEST_STREAM)
            if body.lstrip().startswith(b"{"):
                draft.take("", body.decode(errors="replace"))
            else:
                draft.feed(body)
        clock = asyncio.get_running_loop().time
        while chunk := await response.content.readany():
            # Comments do not count: a proxy sends them even when the model is long dead.
            if draft.feed(chunk) and not response.content.at_eof():
                patience = min(_USAGE_SECONDS, self._stall) if draft.finished else self._stall
                silence.reschedule(clock() + (_CLOSE_SECONDS if draft.ended else patience))
        draft.close()

    def _fault(self, error: Exception) -> Fault:
        if isinstance(error, aiohttp.ClientConnectorCertificateError):
            said = f"{error.certificate_error}. To trust a private CA, set SSL_CERT_FILE"
        elif isinstance(error, aiohttp.ClientHttpProxyError):
            said = f"the proxy answers {error.status}"  # its own text has the proxy's password
        elif isinstance(error, aiohttp.ClientConnectorError):
            cause = error.os_error
            plain = isinstance(cause, ConnectionError) and cause.errno
            said = os.strerror(cause.errno or 0) if plain else cause.strerror or str(cause)
            said += f" (at the proxy {error.host})" if self._options["proxy"] else ""
        elif isinstance(error, aiohttp.ConnectionTimeoutError):
            said = f"no connection in {_CONNECT_SECONDS} s"
        elif isinstance(error, aiohttp.InvalidURL):
            said = "its address, or the proxy's, is not valid"
        elif isinstance(error, TimeoutError):
            return Fault(f"Nothing came for {self._stall:g} s.")
        else:
            return Fault(f"The connection broke ({type(error).__name__}).")
        return Fault(said, code="unreachable")


def _payload(body: bytes) -> Any:
    # aiohttp warns of large bodies unless they come as a file.
    return body if len(body) < 2**20 else io.BytesIO(body)


async def _body(response: aiohttp.ClientResponse, limit: int) -> bytes:
    body = bytearray()
    while len(body) <= limit and (chunk := await response.content.readany()):
        body += chunk
    return bytes(body)


async def _refusal(response: aiohttp.ClientResponse) -> Fault:
    if response.status < 400:
        target = response.headers.get("Location", "").partition("?")[0]
        said = f"It redirects to {target}. If you trust that address, give it as --base-url."
        return Fault(said, status=response.status)
    body = (await _body(response, _LONGEST_ERROR)).decode(errors="replace")
    fault = Fault.read(body.strip() or response.reason or "", response.status)
    fault.retry_after = _retry_after(response.headers) or fault.retry_after
    fault.is_final = response.headers.get("X-Should-Retry") == "false"
    return fault


def _retry_after(headers: Mapping[str, str]) -> float | None:
    with contextlib.suppress(KeyError, ValueError):
        return max(0, float(headers["Retry-After-Ms"]) / 1000)
    with contextlib.suppress(KeyError, ValueError):
        return max(0, float(headers["Retry-After"]))
    with contextlib.suppress(KeyError, ValueError):
        return max(0, parsedate_to_datetime(headers["Retry-After"]).timestamp() - time.time())
    return None


def _proxy_for(url: str) -> str | None:
    parts = urlsplit(url)
    if is_loopback(parts.hostname or "") or proxy_bypass(parts.netloc):
        return None
    proxies = getproxies()
    if not (proxy := proxies.get(parts.scheme) or proxies.get("all")):
        return None
    if proxy.startswith("socks"):
        raise ModelError("SOCKS proxies are not supported. Set HTTPS_PROXY to an HTTP proxy.")
    return proxy if "://" in proxy else f"http://{proxy}"


@functools.cache
def _trust(file: str | None, folder: str | None) -> ssl.SSLContext:
    if not file and not folder:
        import truststore

        return truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        return ssl.create_default_context(cafile=file, capath=folder)
    except OSError as error:
        raise ModelError(
            f"The CA certificates in {file or folder} cannot be read: {error.strerror}. "
            f"Check {', '.join(_CA_FILES)}."
        ) from None
