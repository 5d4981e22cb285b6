"""A model's price and context, from genai-prices where the user gives none."""

import functools
import re
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from untildone.core.budget import Usage
from untildone.core.settings import ModelSettings
from untildone.models.providers import PROVIDERS, is_loopback, kind_of

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, Provider

# Nobody can host these, so behind any gateway they cost about what their maker asks.
_CLOSED_MODEL = re.compile(r"gpt-\d|o\d(-|$)|claude-|gemini-|grok-")
_MAKER = re.compile(r"^(\w+\.)?anthropic\.|^google/")  # in the names of Bedrock and Vertex


def cost_of(settings: ModelSettings, usage: Usage) -> float | None:
    if price := settings.price:
        return (usage.input_tokens * price.input + usage.output_tokens * price.output) / 1e6
    if kind_of(settings.spec) == "local":
        return 0.0
    if (listed := _listing(settings.spec, settings.base_url or "")) is None:
        return None
    import genai_prices

    provider, model = listed
    cached = min(usage.cached_tokens, usage.input_tokens)
    tokens = genai_prices.Usage(
        input_tokens=usage.input_tokens,
        cache_read_tokens=cached,
        cache_write_tokens=min(usage.cache_write_tokens, usage.input_tokens - cached),
        output_tokens=usage.output_tokens,
        output_reasoning_tokens=min(usage.reasoning_tokens, usage.output_tokens),
    )
    return float(model.calc_price(tokens, provider).total_price)


def context_of(settings: ModelSettings) -> int | None:
    listed = _listing(settings.spec, settings.base_url or "")
    return listed[1].context_window if listed else None


@functools.lru_cache(256)
def _listing(spec: str, url: str) -> "tuple[Provider, ModelInfo] | None":
    kind, _, name = spec.partition(":")
    if kind not in PROVIDERS:
        return None
    if seller := PROVIDERS[kind].prices:
        return _find(name, seller, None) or _find(_MAKER.sub("", name), seller, None)
    parts = urlsplit(url)
    public = parts.scheme == "https" and not is_loopback(parts.hostname or "")
    found = _find(name, None, url) if public else None
    return found or (_find(name, None, None) if _CLOSED_MODEL.match(name) else None)


def _find(name: str, seller: str | None, url: str | None) -> "tuple[Provider, ModelInfo] | None":
    # The price list takes a quarter of a second to load, so only models it may know get here.
    from genai_prices.data_snapshot import get_snapshot

    try:
        return get_snapshot().find_provider_model(name, None, seller, url)
    except LookupError:
        return None
