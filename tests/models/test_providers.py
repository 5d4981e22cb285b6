"""What single providers need."""

import json

import pytest
from msgspec import structs

from tests.models.kit import REQUEST, agent_on, ask, on_every_protocol
from tests.models.test_bodies import body
from tests.support.server import Raw, Say, ScriptedServer, error, stream_of
from untildone.core.budget import Usage
from untildone.core.errors import ContextOverflow
from untildone.core.events import Progress, Trimmed
from untildone.core.messages import AssistantMessage, UserMessage
from untildone.models import model
from untildone.testing import call

SONNET = "anthropic:claude-sonnet-5-5"
ADAPTIVE = {"type": "adaptive"}


def saying(text):
    return structs.replace(REQUEST, messages=(UserMessage(text),))


@pytest.mark.parametrize(
    ("name", "effort", "thinking", "sent"),
    [
        ("claude-sonnet-5-5", None, None, None),
        ("claude-sonnet-5-5", "minimal", ADAPTIVE, "low"),
        ("claude-sonnet-5-5", "xhigh", ADAPTIVE, "xhigh"),
        ("claude-sonnet-5-5", "none", {"type": "between_tools"}, None),
        ("claude-sonnet-5", "none", {"type": "disabled"}, None),
        ("claude-haiku-5-5", "none", {"type": "disabled"}, None),
        ("claude-opus-5", "none", {"type": "disabled"}, None),
        ("claude-opus-5-5", "none", ADAPTIVE, "low"),
        ("anthropic.claude-fable-5-1", "none", ADAPTIVE, "low"),
        ("claude-haiku-4-5", "none", None, None),
        (
            "us.anthropic.claude-haiku-4-5-20251001-v1:0",
            "minimal",
            {"type": "enabled", "budget_tokens": 1024},
            None,
        ),
    ],
)
def test_each_claude_gets_an_effort_that_it_takes(name, effort, thinking, sent):
    fields = body(f"anthropic:{name}", reasoning_effort=effort)
    assert (fields.get("thinking"), fields.get("output_config", {}).get("effort")) == (
        thinking,
        sent,
    )


async def test_a_claude_that_cannot_stop_thinking_or_write_that_much_gets_less():
    thinks = error(400, '"thinking.type.disabled" is not supported for this model.')
    with ScriptedServer([thinks, error(400, "max_tokens: 64000 > 32000"), "Ok."]) as server:
        await ask(server, "anthropic:claude-next", reasoning_effort="none")
    last = server.requests[-1]
    assert (last["output_config"], last["max_tokens"]) == ({"effort": "low"}, 16_384)


def test_the_output_limit_leaves_room_for_thinking():
    summary = structs.replace(REQUEST, purpose="summary", max_output=1500)
    assert body(SONNET)["max_tokens"] == body(SONNET, summary)["max_tokens"] == 64_000
    assert body(SONNET, structs.replace(REQUEST, cut_off=20_000))["max_tokens"] == 20_000
    assert body(SONNET, summary, max_output=900)["max_tokens"] == 900
    assert "max_output_tokens" not in body("openai:test", summary)
    assert body("compatible:test", summary)["max_tokens"] == 1500


async def test_claude_keeps_the_thinking_that_it_does_after_a_trim():
    bound, pages = {}, iter(range(7))

    def page(number: int) -> str:
        """Read a page."""
        return "word " * (500 if number < 4 else 1)

    def script(request):
        """As Anthropic does, it binds each signature to the messages before it."""
        turns = request["messages"]
        for place, turn in enumerate(turns):
            signature = turn["content"][0].get("signature")
            if signature and bound[signature] != turns[:place]:
                return error(400, f"messages.{place}: Invalid `signature` in `thinking` block.")
        bound[f"sealed-{server.count}"] = turns
        number = next(pages, None)
        calls = [] if number is None else [call("page", number=number)]
        return Say("Reading.", calls, "Hm.")

    with ScriptedServer(script, tokens=None) as server:
        agent = agent_on(server, "anthropic:test", tools=[page], context=4000)
        events = [event async for event in agent.stream("Go.")]
    assert events[-1].status == "answered" and any(isinstance(e, Trimmed) for e in events)
    assert server.count == 9  # one is refused
    assert f"sealed-{server.count - 1}" in server.requests[-1].text


async def test_the_reason_for_a_refusal_is_passed_on():
    details = {"type": "refusal", "category": "cyber", "explanation": "It looks like malware."}
    stream = "".join(stream_of(Say(finish="refusal"), "messages")).replace(
        '"stop_reason": "refusal"',
        f'"stop_reason": "refusal", "stop_details": {json.dumps(details)}',
    )
    with ScriptedServer([Raw(stream)]) as server:
        assert (await ask(server, SONNET)).problem.endswith("cyber: It looks like malware.")


@pytest.mark.parametrize(
    ("name", "asked"),
    [("anthropic/claude", True), ("~anthropic/claude-sonnet-latest", True), ("qwen/qwen3", False)],
)
def test_caching_is_asked_for_claude_on_openrouter(name, asked):
    assert ("cache_control" in body(f"openrouter:{name}")) == asked


@pytest.mark.parametrize("spec", ["openai:test", "openrouter:test", "mistral:test"])
def test_the_cache_key_is_the_conversations(spec):
    later = structs.replace(REQUEST, messages=(*REQUEST.messages, AssistantMessage("Ok.")))
    first, second, other = (
        body(spec, each)["prompt_cache_key"] for each in (REQUEST, later, saying("Stop."))
    )
    assert first == second != other


def test_context_and_price_are_those_of_the_price_table():
    for spec in (SONNET, "anthropic:us.anthropic.claude-sonnet-5-5"):
        assert model(spec).context == 1_000_000 and model(spec).cost(Usage(input_tokens=9)) > 0
    assert model(SONNET, context=5000).context == 5000
    assert model("openai:unlisted").context is model("ollama:qwen3").context is None


@on_every_protocol
async def test_a_server_that_counts_few_tokens_is_not_taken_for_ollama(spec):
    with ScriptedServer(["Ok."], tokens=(2050, 5)) as server:
        assert (await ask(server, spec, saying("word " * 9000))).message.text == "Ok."


@pytest.mark.parametrize(
    ("text", "read"), [("word " * 9000, 4096), ("word " * 3500, 3000), ("語" * 9000, 2051)]
)
async def test_a_prompt_that_ollama_cut_is_an_overflow(text, read):
    with (
        ScriptedServer(["What do you mean?"], tokens=(read, 5)) as server,
        pytest.raises(ContextOverflow, match="OLLAMA_CONTEXT_LENGTH"),
    ):
        await ask(server, "ollama:qwen3", saying(text))


@pytest.mark.parametrize(
    ("text", "read"),
    [("word " * 4000, 4096), ("international " * 3000, 3100), ("=" * 90_000, 1500)],
)
async def test_a_prompt_that_ollama_read_whole_is_answered(text, read):
    with ScriptedServer(["Ok."], tokens=(read, 5)) as server:
        assert (await ask(server, "ollama:qwen3", saying(text))).message.text == "Ok."


async def test_ollamas_own_context_is_learned_and_named_once():
    seen = []
    with ScriptedServer(["Ok.", "Ok."]) as server:
        loaded = [{"name": "other:1b", "context_length": 9}, {"name": "qwen3:latest"}]
        loaded[1]["context_length"] = 4096
        server.pages["/api/ps"] = {"models": loaded}
        qwen = model("ollama:qwen3", base_url=server.url, context=32_000)
        for _ in range(2):
            await qwen.reply(REQUEST, seen.append)
    [notice] = (each.label for each in seen if isinstance(each, Progress))
    assert qwen.context == 4096 and "4,096" in notice and "OLLAMA_CONTEXT_LENGTH" in notice


async def test_a_task_that_ollama_cannot_hold_fails_the_run_and_names_the_setting():
    with ScriptedServer(lambda _: "What do you mean?", tokens=(2050, 5)) as server:
        outcome = await agent_on(server, "ollama:qwen3").run("word " * 9000)
    assert outcome.status == "failed" and "OLLAMA_CONTEXT_LENGTH" in outcome.detail
