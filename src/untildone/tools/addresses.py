"""The address rule of the web and browser tools: public addresses, and hosts that are allowed."""

import asyncio
import socket
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from yarl import URL

from untildone.core.errors import SetupError, ToolError

_GLOBAL_UNICAST = ip_network("2000::/3")
_NAT64 = ip_network("64:ff9b::/96")
# What `is_global` says of these depends on Python's version.
_SPECIAL = tuple(map(ip_network, ("192.0.0.0/24", "192.88.99.0/24", "2001::/23", "3fff::/20")))
_LONGEST_URL = 8_000


def read_address(text: str) -> IPv4Address | IPv6Address | None:
    """The address in any spelling that a resolver takes, such as 0x7f.1. None for a name."""
    text = text.strip("[]").rstrip(".")
    try:
        address = ip_address(text if ":" in text else socket.inet_aton(text))
    except (OSError, ValueError):
        return None
    return getattr(address, "ipv4_mapped", None) or address


def is_public(text: str) -> bool:
    address = read_address(text)
    if isinstance(address, IPv6Address):
        if address in _NAT64:
            address = IPv4Address(address.packed[-4:])
        elif address in _GLOBAL_UNICAST:
            address = address.sixtofour or address
        else:
            return False
    if address is None or any(address in network for network in _SPECIAL):
        return False
    return address.is_global and not address.is_multicast


def web_url(text: str) -> URL:
    """An http or https address. One with no scheme is taken as https."""
    text = text.strip()
    if len(text) > _LONGEST_URL:
        raise ToolError(f"The address is longer than {_LONGEST_URL:,} characters.")
    try:
        url = URL(text if "://" in text else f"https://{text}")
        if url.scheme in ("http", "https") and url.raw_host and url.port:
            return url
    except ValueError:
        pass
    raise ToolError(f"{text!r} is no web address. Give one that starts with http:// or https://.")


@dataclass(frozen=True)
class AddressRule:
    allowed: frozenset[tuple[str, int | None]] = frozenset()  # with no port, any port

    @classmethod
    def allowing(cls, hosts: Iterable[str]) -> "AddressRule":
        return cls(frozenset(map(_allowance, hosts)))

    def refusal(self, host: str, port: int, addresses: Sequence[str]) -> str | None:
        """Why a host that resolves to these addresses may not be reached, if it may not."""

        def allows(name: str) -> bool:
            return not self.allowed.isdisjoint({(_canonical(name), port), (_canonical(name), None)})

        if allows(host) or all(is_public(each) or allows(each) for each in addresses):
            return None
        return (
            f"{host} is not a public address, so it is refused. "
            f"Only the user can allow it, with --allow-host {host}."
        )

    async def resolve(self, host: str, port: int) -> list[str]:
        """The checked addresses. Connect to these: a second look-up could give others."""
        if literal := read_address(host):
            addresses = [str(literal)]
        else:
            loop = asyncio.get_running_loop()
            try:
                found = await loop.getaddrinfo(host, port, type=socket.SOCK_STREAM)
            except (OSError, UnicodeError):
                raise ToolError(f"The host {host} cannot be found. Check the address.") from None
            addresses = list(dict.fromkeys(str(place[0]) for *_, place in found))
        if refusal := self.refusal(host, port, addresses):
            raise ToolError(refusal)
        return addresses


def _canonical(host: str) -> str:
    return str(read_address(host) or host.lower().rstrip("."))


def _allowance(given: str) -> tuple[str, int | None]:
    text = given.strip()
    if read_address(text):
        return _canonical(text), None
    try:
        url = URL(text if "://" in text else f"//{text}")
        is_pattern = "*" in text or ("://" not in text and url.path.strip("/"))
        if url.raw_host and not is_pattern:
            return _canonical(url.raw_host), url.explicit_port
    except ValueError:
        pass
    raise SetupError(
        f"{given!r} is no host to allow. Give one, such as wiki.lan or localhost:8000."
    )
