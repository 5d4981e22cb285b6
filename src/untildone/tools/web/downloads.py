"""A download of bounded size and time, with the address rule applied at every hop."""

import asyncio
import socket
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.metadata import version

import aiohttp
from aiohttp.abc import AbstractResolver, ResolveResult
from yarl import URL

from untildone.core.errors import ToolError
from untildone.core.messages import Json
from untildone.tools.addresses import AddressRule, read_address, web_url

MOST_BYTES = 20_000_000
MOST_SECONDS = 30.0
MOST_REDIRECTS = 10
_REDIRECTS = (301, 302, 303, 307, 308)
_HEADERS = {"User-Agent": f"Mozilla/5.0 (compatible; untildone/{version('untildone')})"}


@dataclass(frozen=True)
class Download:
    url: URL  # after redirects
    media_type: str
    charset: str | None
    body: bytes


class _CheckedResolver(AbstractResolver):
    """The connection is made to the very addresses that passed the rule."""

    def __init__(self, rule: AddressRule) -> None:
        self._rule = rule

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        return [
            ResolveResult(
                hostname=host,
                host=address,
                port=port,
                family=socket.AF_INET6 if ":" in address else socket.AF_INET,
                proto=0,
                flags=socket.AI_NUMERICHOST,
            )
            for address in await self._rule.resolve(host, port)
        ]

    async def close(self) -> None:
        pass


async def download(
    url: URL,
    rule: AddressRule,
    *,
    post: Json | None = None,
    headers: Mapping[str, str] | None = None,
) -> Download:
    """Get `url`, or post JSON to it. A post follows no redirect: its headers may hold a key."""
    connector = aiohttp.TCPConnector(resolver=_CheckedResolver(rule), use_dns_cache=False)
    session = aiohttp.ClientSession(connector=connector, headers={**_HEADERS, **(headers or {})})
    try:
        async with session, asyncio.timeout(MOST_SECONDS):
            for _ in range(MOST_REDIRECTS + 1):
                url = await _with_literal_checked(url, rule)
                method = "POST" if post else "GET"
                async with session.request(method, url, json=post, allow_redirects=False) as reply:
                    location = reply.headers.get("Location")
                    if post or not location or reply.status not in _REDIRECTS:
                        return await _read(url, reply)
                url = web_url(str(url.join(URL(location))))
    except TimeoutError:
        raise ToolError(f"{url} did not arrive within {MOST_SECONDS:g} s.") from None
    except (aiohttp.ClientError, ValueError) as error:
        raise ToolError(f"{url} cannot be fetched: {error}") from None
    raise ToolError(f"{url} redirects more than {MOST_REDIRECTS} times.")


async def _with_literal_checked(url: URL, rule: AddressRule) -> URL:
    """aiohttp asks no resolver about a host that looks like an address."""
    host = url.raw_host or ""
    if read_address(host) or ":" in host or host.replace(".", "").isdigit():
        return url.with_host((await rule.resolve(host, url.port or 0))[0])
    return url


async def _read(url: URL, reply: aiohttp.ClientResponse) -> Download:
    if reply.status >= 300:
        raise ToolError(f"{url} answered {reply.status} {reply.reason}.")
    too_large = ToolError(f"{url} is larger than {MOST_BYTES / 1e6:g} MB, so it is not read.")
    if (reply.content_length or 0) > MOST_BYTES:
        raise too_large
    body = bytearray()
    async for chunk in reply.content.iter_chunked(1 << 16):
        body += chunk
        if len(body) > MOST_BYTES:
            raise too_large
    return Download(url, reply.content_type, reply.charset, bytes(body))
