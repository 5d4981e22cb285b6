import json

import pytest

from tests.support.site import Site, page
from tests.support.tooling import stepping
from untildone import Agent
from untildone.testing import call


@pytest.fixture
def endpoint(monkeypatch):
    with Site({"/secret-topic": "ok", "/broken": page("no", status=500)}) as site:
        monkeypatch.setenv("UNTILDONE_NOTIFY", f"json://{site.host}/secret-topic")
        yield site


async def test_nothing_is_sent_before_approval_and_the_url_is_never_stored(endpoint, home):
    agent = Agent(stepping(call("notify", message="Ready: 5 €", title="A\r\nB")), ["notify"])
    waiting = await agent.run("Go")
    assert (waiting.reason, endpoint.requests) == ("approval", [])
    assert waiting.pending[0].preview == "Through JSON:\nReady: 5 €"
    assert (await agent.approve(waiting.run)).status == "answered"
    [sent] = [json.loads(request.body) for request in endpoint.requests]
    assert (sent["title"], sent["message"]) == ("A B", "Ready: 5 €")
    stored = b"".join(path.read_bytes() for path in home.rglob("*") if path.is_file())
    assert b"Ready: 5" in stored and b"secret-topic" not in stored


async def test_failed_delivery_is_an_error_that_says_what_did_go_out(endpoint, monkeypatch):
    urls = f"form://{endpoint.host}/broken, json://{endpoint.host}/secret-topic"
    monkeypatch.setenv("UNTILDONE_NOTIFY", urls)
    model = stepping(call("notify", message="Ready"))
    agent = Agent(model, ["notify"])
    await agent.approve((await agent.run("Go")).run)
    assert model.results[0].error
    assert "not delivered through Form. It did go out through JSON." in model.results[0].text


@pytest.mark.parametrize(("url", "said"), [("", "nowhere to send"), ("nope://hush", "URL 1")])
async def test_missing_or_wrong_url_fails_before_any_request(monkeypatch, url, said):
    monkeypatch.setenv("UNTILDONE_NOTIFY", url)
    model = stepping()
    outcome = await Agent(model, ["notify"]).run("Go")
    assert (outcome.status, model.requests) == ("failed", [])
    assert said in outcome.detail and "hush" not in outcome.detail
