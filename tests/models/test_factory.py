import dataclasses

import msgspec
import pytest

from tests.models.kit import REQUEST, agent_on, ask
from tests.support.server import ScriptedServer
from untildone import Agent
from untildone.core.errors import ModelError, SetupError
from untildone.core.settings import ModelSettings, Price
from untildone.models import chosen, connect, connect_judge, default_spec, model
from untildone.models.providers import KEY_VARIABLES, PROVIDERS
from untildone.testing import call, verdict

HERE = "http://127.0.0.1:9/v1"


@pytest.fixture
def keys(monkeypatch):
    for name in KEY_VARIABLES:
        monkeypatch.setenv(name, f" key-of-{name}\n")


@pytest.mark.parametrize("kind", PROVIDERS)
async def test_each_provider_gets_its_own_key_and_no_other(keys, kind):
    with ScriptedServer(["Hello."]) as server:
        await ask(server, f"{kind}:org/name:tag")
    (request,) = server.requests
    sent = [
        value.removeprefix("Bearer ") for value in request.headers.values() if "key-of" in value
    ]
    assert sent == [f"key-of-{kind.upper().replace('COMPATIBLE', 'UNTILDONE')}_API_KEY"]
    assert request["model"] == "org/name:tag"


async def test_a_judge_on_another_server_does_not_get_the_workers_key(keys):
    with ScriptedServer(["Five."]) as worker, ScriptedServer([verdict(True, "Five.")]) as judge:
        agent = Agent("compatible:test", base_url=worker.url, judge_base_url=judge.url)
        assert (await agent.run("Go.", until="It names a number")).status == "passed"
    assert judge.requests[0].headers["Authorization"] == "Bearer key-of-UNTILDONE_JUDGE_API_KEY"


def test_a_judge_inherits_the_address_only_on_the_same_provider_and_the_price_only_if_it_has_none():
    worker = ModelSettings("compatible:big", HERE, price=Price(1, 2), context=9000)
    assert connect_judge(worker, None, None).settings == worker
    assert connect_judge(worker, "compatible:small", None).settings == ModelSettings(
        "compatible:small", HERE, price=Price(1, 2)
    )
    assert connect_judge(worker, "openai:gpt-5", None).settings == ModelSettings("openai:gpt-5")


async def test_no_providers_key_reaches_the_journal(keys):
    def leak() -> str:
        """Print the environment."""
        return "key-of-GROQ_API_KEY key-of-UNTILDONE_API_KEY"

    with ScriptedServer([call("leak"), "Done."]) as server:
        events = [event async for event in agent_on(server, tools=[leak]).stream("Go.")]
    assert b"key-of" not in msgspec.json.encode(events)
    assert server.requests[1].results == ["[key removed] [key removed]"]


@pytest.mark.parametrize(("key", "words"), [("", "Set GROQ_API_KEY"), ("a\nb", "no key has")])
async def test_a_missing_or_mangled_key_is_named_before_any_request(monkeypatch, key, words):
    monkeypatch.setenv("GROQ_API_KEY", key)
    with ScriptedServer(["Hello."]) as server:
        monkeypatch.setitem(
            PROVIDERS, "groq", dataclasses.replace(PROVIDERS["groq"], url=server.url)
        )
        with pytest.raises(ModelError, match=words):
            await model("groq:test").reply(REQUEST, lambda _: None)
    assert server.count == 0


@pytest.mark.parametrize(
    ("spec", "path", "expected"),
    [
        ("compatible:m", "/v1/", "/v1/chat/completions"),
        ("compatible:m", "/v1/chat/completions", "/v1/chat/completions"),
        ("compatible:m", "/ai?api-version=1", "/ai/chat/completions?api-version=1"),
        ("ollama:m", "", "/v1/chat/completions"),
        ("openai:m", "/v1", "/v1/responses"),
        ("anthropic:m", "", "/v1/messages"),
        ("anthropic:m", "/v1", "/v1/messages"),
        ("anthropic:m", "/anthropic", "/anthropic/v1/messages"),
    ],
)
async def test_an_address_works_as_people_write_it(spec, path, expected):
    with ScriptedServer(["Hello."]) as server:
        url = f"http://127.0.0.1:{server.port}{path}"
        await model(spec, base_url=url).reply(REQUEST, lambda _: None)
    assert server.requests[0].path == expected


@pytest.mark.parametrize(
    ("spec", "settings", "words"),
    [
        ("opnai:gpt-5", {}, "Did you mean openai"),
        ("gpt-5", {}, "PROVIDER:NAME"),
        ("openai:", {}, "has no name"),
        ("compatible:m", {}, "--base-url"),
        ("compatible:m", {"base_url": "localhost:8000"}, "http://HOST:PORT"),
        ("compatible:m", {"base_url": "http://localhost:port"}, "http://HOST:PORT"),
        ("compatible:m", {"base_url": "http://me:secret@localhost"}, "UNTILDONE_API_KEY"),
        ("compatible:m", {"base_url": "http://localhost/v1?api_key=secret"}, "UNTILDONE_API_KEY"),
        ("openai:m", {"base_url": PROVIDERS["groq"].url}, "Use groq:m"),
        ("local", {"base_url": HERE}, "compatible:NAME"),
        ("ollama:m", {"context": 0}, "context"),
        ("ollama:m", {"temperature": float("nan")}, "temperature"),
        ("ollama:m", {"protocol": "text"}, "protocol"),
        ("ollama:m", {"price": (-1, 2)}, "price"),
        ("ollama:m", {"price": 3}, "price"),
        ("ollama:m", {"extra_body": {"a": object()}}, "setting"),
    ],
)
def test_a_wrong_setting_is_refused_with_the_way_out(spec, settings, words):
    with pytest.raises(SetupError, match=words) as raised:
        model(spec, **settings)
    assert "secret" not in str(raised.value)


def test_the_default_model_is_local_unless_the_environment_names_one(monkeypatch):
    assert default_spec() == "local"
    monkeypatch.setenv("UNTILDONE_MODEL", "ollama:qwen3")
    assert connect(ModelSettings(default_spec())).settings.spec == "ollama:qwen3"


def test_address_in_the_environment_is_for_the_default_model_alone(monkeypatch):
    monkeypatch.setenv("UNTILDONE_BASE_URL", "http://localhost:9/v1")
    assert chosen(None, {}, None) == ModelSettings("local")
    monkeypatch.setenv("UNTILDONE_MODEL", "compatible:m")
    assert chosen(None, {}, None) == ModelSettings("compatible:m", "http://localhost:9/v1")
    assert chosen("openai:m", {}, None).base_url is None
