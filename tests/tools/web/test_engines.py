import json

import pytest

from tests.support.site import page, redirect
from tests.support.tooling import results_of
from untildone.testing import call

HIT = "1. Acme\nhttps://acme.test/bolts\nM8 bolts"


def as_json(value):
    return page(json.dumps(value), "application/json")


@pytest.fixture
def serper(site, monkeypatch):
    monkeypatch.setenv("SERPER_API_KEY", "serper-key-123")
    monkeypatch.setenv("UNTILDONE_SERPER_URL", f"{site.url}/search")
    return site


@pytest.fixture
def engine(site, monkeypatch):
    """The real ddgs, left with one engine, whose address is our site."""
    from ddgs.engines import ENGINES

    duckduckgo = ENGINES["text"]["duckduckgo"]
    monkeypatch.setattr(duckduckgo, "search_url", f"{site.url}/html")
    monkeypatch.setitem(ENGINES, "text", {"duckduckgo": duckduckgo})
    return site


async def test_serper_is_used_when_its_key_is_set(serper):
    hit = {"title": "Acme", "link": "https://acme.test/bolts", "snippet": "M8 bolts"}
    serper.pages["/search"] = as_json({"organic": [hit]})
    [result] = await results_of(["web"], call("web_search", query='bolts & "nuts"'))
    assert result.text == HIT
    assert json.loads(serper.requests[0].body) == {"q": 'bolts & "nuts"'}
    assert serper.requests[0].headers["X-API-KEY"] == "serper-key-123"


async def test_serper_key_follows_no_redirect(serper):
    serper.pages["/search"] = redirect("/elsewhere")
    [result] = await results_of(["web"], call("web_search", query="bolts"))
    assert result.error and not serper.asked("/elsewhere")


async def test_search_needs_no_key(engine):
    engine.pages["/html"] = lambda request: (
        '<div class="body"><h2>Acme</h2><a href="https://acme.test/bolts">M8 bolts</a></div>'
        if b"bolts" in request.body
        else "<p>None</p>"
    )
    found, none = await results_of(
        ["web"], call("web_search", query="bolts"), call("web_search", query="zzz")
    )
    assert (found.text, none.text) == (HIT, "Nothing was found. Try other words.")


async def test_wikipedia_gives_the_best_article_with_its_source(site, monkeypatch):
    def api(request):
        if words := request.query.get("srsearch"):
            titles = ["Bolt", "Screw"] if words == "bolt&nut" else []
            return as_json({"query": {"search": [{"title": title} for title in titles]}})
        article = {"fullurl": f"https://wiki.test/{request.query['titles']}", "extract": "A pin."}
        return as_json({"query": {"pages": [article]}})

    site.pages["/w/api.php"] = api
    monkeypatch.setenv("UNTILDONE_WIKIPEDIA_URL", site.url)
    found, none = await results_of(
        ["web"], call("wikipedia", query="bolt&nut"), call("wikipedia", query="zzz")
    )
    assert found.text == "Source: https://wiki.test/Bolt\nOther articles: Screw\n\n# Bolt\n\nA pin."
    assert none.error and "no such article" in none.text
