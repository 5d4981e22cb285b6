import pytest

from tests.models.kit import REQUEST, agent_on, ask, on_every_protocol
from tests.support.server import ScriptedServer, error
from untildone.core import secrets
from untildone.core.errors import SetupError
from untildone.core.settings import ModelSettings
from untildone.models import connect_judge, credentials_of, model
from untildone.testing import call

KEY, TOKEN = "given-key-0123", "header-token-0123"


@on_every_protocol
async def test_key_and_headers_reach_the_server_and_nothing_else(spec, home, monkeypatch):
    def leak() -> str:
        """Read the settings."""
        return f"{KEY} {TOKEN}"

    for name in ("UNTILDONE", "OPENAI", "ANTHROPIC"):
        monkeypatch.setenv(f"{name}_API_KEY", "from-the-environment")
    given = {"api_key": KEY, "headers": {"X-Gateway": f"Bearer {TOKEN}"}}
    with ScriptedServer([call("leak"), error(401, f"Neither {KEY} nor {TOKEN}")]) as server:
        outcome = await agent_on(server, spec, tools=[leak], **given).run("Go.")
    sent = server.requests[0].headers
    assert sent["X-Gateway"] == f"Bearer {TOKEN}"
    assert (sent.get("x-api-key") or sent["Authorization"]).endswith(KEY)
    assert "Check api_key and the headers" in outcome.detail
    stored = b"".join(file.read_bytes() for file in home.rglob("*") if file.is_file())
    for text in (stored.decode(errors="replace"), server.requests[1].text):
        assert "[key removed]" in text and KEY not in text and TOKEN not in text


async def test_headers_in_the_environment_go_only_to_their_provider(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "for-openai-itself")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", f"api-key: {TOKEN}\r\n\r\nX-Route: a:b\n")
    with ScriptedServer(["Ok.", "Ok."]) as server:
        await ask(server, "openai:test")
        await ask(server, "compatible:test")
    azure, other = (each.headers for each in server.requests)
    assert (azure["api-key"], azure["X-Route"]) == (TOKEN, "a:b")
    assert "Authorization" not in azure and "api-key" not in other


def test_of_an_unused_providers_headers_only_the_keys_are_hidden(monkeypatch):
    monkeypatch.setenv(
        "GROQ_CUSTOM_HEADERS", "X-Stage: everyday-word\nX-Auth: Bearer groq-token-01"
    )
    model("openai:test")
    assert secrets.redact("everyday-word groq-token-01") == "everyday-word [key removed]"


async def test_a_header_replaces_one_of_ours_in_any_case():
    with ScriptedServer(["Ok."]) as server:
        await ask(server, api_key=KEY, headers={"authorization": f"Basic {TOKEN}"})
    assert server.requests[0].headers.getall("Authorization") == [f"Basic {TOKEN}"]


@pytest.mark.parametrize("spec", ["compatible:small", "openai:small"])
@pytest.mark.parametrize("elsewhere", [False, True])
async def test_a_judge_gets_them_only_on_the_workers_server(spec, elsewhere):
    with ScriptedServer(["Ok."]) as own, ScriptedServer(["Ok."]) as other:
        kind, server = spec.partition(":")[0], other if elsewhere else own
        worker = model(f"{kind}:big", base_url=own.url, api_key=KEY, headers={"X-Token": TOKEN})
        judge = connect_judge(worker.settings, spec, server.url, **credentials_of(worker))
        await judge.reply(REQUEST, lambda _: None)
    sent = str(server.requests[0].headers)
    assert (KEY in sent, TOKEN in sent) == (not elsewhere, not elsewhere)


def test_a_judge_of_another_provider_gets_neither():
    judge = connect_judge(ModelSettings("openai:big"), "anthropic:small", None, KEY, {"A": TOKEN})
    assert credentials_of(judge) == {}


@pytest.mark.parametrize(
    "headers", [{"A": f"{TOKEN}\r\nB: c"}, {f"{TOKEN} ": "a"}, {"A": 3}, {"A": "é"}, [TOKEN], None]
)
def test_a_bad_header_is_refused_without_being_shown(headers, monkeypatch):
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", TOKEN)
    with pytest.raises(SetupError, match="header") as raised:
        model("openai:test", headers=headers)
    assert TOKEN not in str(raised.value)
