"""The providers, as data, and the reading of a spec and an address."""

import ipaddress
import re
from dataclasses import dataclass
from typing import Literal
from urllib.parse import urlsplit

from untildone.core.errors import SetupError
from untildone.core.settings import ModelSettings
from untildone.core.text import did_you_mean


@dataclass(frozen=True)
class Provider:
    url: str | None
    keys: tuple[str, ...]  # the variables that may hold its key
    prices: str | None = None  # its name in genai-prices
    wire: Literal["chat", "responses", "messages"] = "chat"
    concurrency: int = 32
    call_ids: str = r".{1,40}"  # what it takes as the id of a past call
    hosted: bool = True


PROVIDERS = {
    "compatible": Provider(
        None, ("UNTILDONE_API_KEY",), concurrency=1024, call_ids=".+", hosted=False
    ),
    "openai": Provider(
        "https://api.openai.com/v1", ("OPENAI_API_KEY",), "openai", "responses", 64, r".{1,64}"
    ),
    "anthropic": Provider(
        "https://api.anthropic.com/v1",
        ("ANTHROPIC_API_KEY",),
        "anthropic",
        "messages",
        call_ids=r"[a-zA-Z0-9_-]+",
    ),
    "ollama": Provider(
        "http://localhost:11434/v1", ("OLLAMA_API_KEY",), concurrency=4, hosted=False
    ),
    "openrouter": Provider(
        "https://openrouter.ai/api/v1", ("OPENROUTER_API_KEY",), "openrouter", call_ids=".+"
    ),
    "groq": Provider("https://api.groq.com/openai/v1", ("GROQ_API_KEY",), "groq", call_ids=".+"),
    "deepseek": Provider("https://api.deepseek.com", ("DEEPSEEK_API_KEY",), "deepseek"),
    "gemini": Provider(
        "https://generativelanguage.googleapis.com/v1beta/openai",
        ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
        "google",
    ),
    "mistral": Provider(
        "https://api.mistral.ai/v1", ("MISTRAL_API_KEY",), "mistral", call_ids=r"[a-zA-Z0-9]{9}"
    ),
    "xai": Provider("https://api.x.ai/v1", ("XAI_API_KEY",), "x-ai"),
}
JUDGE_KEY = "UNTILDONE_JUDGE_API_KEY"
KEY_VARIABLES = (JUDGE_KEY, *(name for each in PROVIDERS.values() for name in each.keys))
_KEY_IN_QUERY = re.compile(r"(^|&)[\w-]*(key|token|secret)=", re.IGNORECASE)


def kind_of(spec: str) -> str:
    return spec.partition(":")[0]


def provider_of(spec: str) -> Provider:
    kind, _, name = spec.partition(":")
    if kind not in PROVIDERS:
        known = ["local", *PROVIDERS]
        hint = did_you_mean(kind.lower(), known)
        raise SetupError(
            f"The model {spec!r} names no known provider.{hint} "
            f"Write PROVIDER:NAME, with one of {', '.join(known)}."
        )
    if not name.strip():
        raise SetupError(f"The model {spec!r} has no name. Write {kind}:NAME.")
    return PROVIDERS[kind]


def address_of(settings: ModelSettings) -> str:
    """The base URL, which must be fit to be stored and to get this provider's key."""
    kind, provider = kind_of(settings.spec), provider_of(settings.spec)
    url = (settings.base_url or provider.url or "").strip()
    if not url:
        raise SetupError(
            f"{settings.spec} needs its server's address, such as "
            "--base-url http://localhost:8000/v1 (in Python, base_url=)."
        )
    try:
        parts = urlsplit(url)
        sound = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        sound = False
    if "@" in url.partition("?")[0] or _KEY_IN_QUERY.search(url.partition("?")[2]):
        raise SetupError(
            "The model's address holds a password or a key, and addresses are stored with the "
            f"run. Put the key in {provider.keys[0]}."
        )
    if not sound or not url.isprintable() or " " in url:
        raise SetupError(f"{url!r} is no address of a server. Write it as http://HOST:PORT/v1.")
    for other, owner in PROVIDERS.items():
        foreign = provider.url and owner.hosted and other != kind
        if foreign and parts.hostname == urlsplit(owner.url).hostname:
            raise SetupError(
                f"{parts.hostname} belongs to {other}, and must not get the key for {kind}. "
                f"Use {other}:{settings.spec.partition(':')[2]}."
            )
    path = parts.path.rstrip("/")
    if provider.wire == "messages" and not path.endswith(("/v1", "/messages")):
        return parts._replace(path=f"{path}/v1").geturl()  # its SDK takes addresses without this
    if kind == "ollama" and not path:
        return parts._replace(path="/v1").geturl()
    return url


def key_variables(settings: ModelSettings) -> tuple[str, ...]:
    if settings.judge_key:
        return (JUDGE_KEY,)
    return PROVIDERS.get(kind_of(settings.spec), PROVIDERS["compatible"]).keys


def is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")
    return address.is_loopback or address.is_unspecified
