import json

import pytest

from tests.models.kit import agent_on, ask, chat_stream
from tests.support.server import Raw, Say, ScriptedServer, stream_of
from untildone import Budget
from untildone.core.budget import Usage
from untildone.core.errors import SetupError
from untildone.models import model
from untildone.testing import call

HERE = "http://127.0.0.1:9/v1"


@pytest.mark.parametrize(
    "spec",
    [
        "openai:gpt-5",
        "anthropic:claude-sonnet-4-5",
        "gemini:gemini-2.5-flash",
        "groq:llama-3.3-70b-versatile",
        "deepseek:deepseek-chat",
        "mistral:mistral-small-latest",
        "xai:grok-4",
        "openrouter:anthropic/claude-haiku-4.5",
        "compatible:gpt-4o",
    ],
)
def test_each_hosted_provider_has_prices(spec):
    assert 0 < model(spec, base_url=HERE).cost(Usage(0, 1000, 100, reasoning_tokens=500)) < 0.1


@pytest.mark.parametrize(
    "spec", ["openai:no-such", "ollama:gpt-oss-20b", "compatible:llama-3.3-70b"]
)
async def test_a_cap_on_a_model_without_a_price_is_refused_before_any_request(spec):
    with ScriptedServer(["Hello."]) as server, pytest.raises(SetupError, match="--price"):
        await agent_on(server, spec).run("Go.", budget=Budget(usd=1))
    assert server.count == 0


async def test_a_cap_holds_at_the_users_price():
    with ScriptedServer(lambda r: call("add", a=len(r.results), b=1), tokens=(1000, 100)) as server:
        outcome = await agent_on(server, price=(50, 500)).run("Go.", budget=Budget(usd=0.3))
    assert (outcome.reason, outcome.usage.usd, server.count) == ("cost", 0.3, 3)


async def test_anthropics_cache_reads_and_writes_are_input_at_their_own_prices():
    cache = '"cache_read_input_tokens": 10000, "cache_creation_input_tokens": 2000, "input_tokens"'
    stream = "".join(stream_of(Say("Hi.", tokens=(100, 50)), "messages"))
    with ScriptedServer([Raw(stream.replace('"input_tokens"', cache))]) as server:
        usage = (await ask(server, "anthropic:claude-haiku-4-5")).usage
    assert (usage.input_tokens, usage.cached_tokens, usage.cache_write_tokens) == (
        12100,
        10000,
        2000,
    )
    assert usage.usd == pytest.approx((100 * 1 + 10000 * 0.1 + 2000 * 1.25 + 50 * 5) / 1e6)


async def test_openais_cached_tokens_cost_less_and_its_reasoning_is_paid_once():
    details = '"input_tokens_details": {"cached_tokens": 800}, '
    details += '"output_tokens_details": {"reasoning_tokens": 90}, "input_tokens"'
    stream = "".join(stream_of(Say("Hi.", tokens=(1000, 100)), "responses"))
    with ScriptedServer([Raw(stream.replace('"input_tokens"', details))]) as server:
        usage = (await ask(server, "openai:gpt-5")).usage
    assert usage.reasoning_tokens == 90
    assert usage.usd == pytest.approx((200 * 1.25 + 800 * 0.125 + 100 * 10) / 1e6)


async def test_a_servers_own_bill_counts_unless_the_user_gives_a_price():
    usage = json.dumps({"usage": {"prompt_tokens": 10, "completion_tokens": 1, "cost": 0.25}})
    with ScriptedServer(
        lambda _: Raw(f"data: {usage}\n\n{chat_stream({'content': 'Hi.'})}")
    ) as server:
        assert (await ask(server)).usage.usd == 0.25
        assert (await ask(server, price=(1e6, 0))).usage.usd == 10


async def test_usage_is_estimated_when_the_server_reports_none():
    with ScriptedServer(["Hello."], tokens=None) as server:
        usage = (await agent_on(server, price=(1, 1)).run("Go.")).usage
    assert usage.estimated and usage.input_tokens > 0 and usage.usd > 0
