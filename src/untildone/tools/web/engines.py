"""Web search, through Serper or ddgs, and Wikipedia."""

import os
from typing import Any

import msgspec
from yarl import URL

from untildone.core import threads
from untildone.core.errors import ToolError
from untildone.core.messages import Json
from untildone.tools.addresses import AddressRule, web_url
from untildone.tools.credentials import hide
from untildone.tools.web.downloads import download

_SERPER = "https://google.serper.dev/search"
_WIKIPEDIA = "https://en.wikipedia.org"
_RESULTS = 8


async def web_search(query: str) -> str:
    """Search the web. Gives titles, addresses and snippets."""
    _require_words(query)
    if key := os.environ.get("SERPER_API_KEY", "").strip():
        hits = await _serper(query, key)
    else:
        hits = await threads.call(_ddgs, query)
    listed = (f"{n}. " + "\n".join(filter(None, hit)) for n, hit in enumerate(hits[:_RESULTS], 1))
    return "\n\n".join(listed) or "Nothing was found. Try other words."


async def find_article(query: str) -> tuple[str, str]:
    """A heading that names the source and other matches, and the best match's text."""
    _require_words(query)
    api = web_url(os.environ.get("UNTILDONE_WIKIPEDIA_URL") or _WIKIPEDIA).with_path("/w/api.php")

    async def ask(**parameters: str | int) -> Any:
        url = api.with_query(action="query", format="json", formatversion=2, **parameters)
        reply = await _call_service(url)
        if "query" not in reply:
            raise ToolError(f"Wikipedia refused: {reply.get('error', {}).get('info', reply)}")
        return reply["query"]

    found = await ask(list="search", srsearch=query, srlimit=5)
    if not found["search"]:
        raise ToolError("Wikipedia has no such article. Try other words.")
    best, *others = (hit["title"] for hit in found["search"])
    read = await ask(titles=best, prop="extracts|info", explaintext=1, inprop="url", redirects=1)
    article = read["pages"][0]
    also = f"\nOther articles: {'; '.join(others)}" if others else ""
    return f"Source: {article['fullurl']}{also}", f"# {best}\n\n{article.get('extract', '')}"


def _require_words(query: str) -> None:
    if not query.strip():
        raise ToolError("The query is empty. Give some words to search for.")


async def _serper(query: str, key: str) -> list[tuple[str, ...]]:
    hide(key)
    url = web_url(os.environ.get("UNTILDONE_SERPER_URL") or _SERPER)
    try:
        reply = await _call_service(url, post={"q": query}, headers={"X-API-KEY": key})
    except ToolError as error:
        raise ToolError(f"{error} The user should check SERPER_API_KEY and its credit.") from None
    hits = reply.get("organic", ())
    return [(hit.get("title"), hit.get("link"), hit.get("snippet")) for hit in hits]


def _ddgs(query: str) -> list[tuple[str, ...]]:
    from ddgs import DDGS
    from ddgs.exceptions import DDGSException

    try:
        hits = DDGS(timeout=10).text(query, max_results=_RESULTS)
    except DDGSException as error:
        if "No results" in str(error):  # it has no other way to say so
            return []
        raise ToolError(f"The search failed: {error}") from None
    return [(hit["title"], hit["href"], hit["body"]) for hit in hits]


async def _call_service(url: URL, **request: Any) -> Json:
    """The user chose this host, and the model cannot change it, so it may be a private one."""
    fetched = await download(url, AddressRule.allowing([str(url.origin())]), **request)
    try:
        return msgspec.json.decode(fetched.body, type=dict)
    except msgspec.DecodeError:
        raise ToolError(f"{url.host} did not answer with a JSON object.") from None
