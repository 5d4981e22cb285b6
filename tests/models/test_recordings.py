"""Real replies of the providers, which are others' work and so are kept outside the project."""

import json
from pathlib import Path

import pytest

from tests.models.kit import agent_on, ask, read, short_pauses  # noqa: F401
from tests.support.server import Raw, ScriptedServer
from untildone.core.errors import ContextOverflow, ModelError

FOLDER = Path(__file__).parents[3] / "shared/outside/recorded"
if not FOLDER.is_dir():
    pytest.skip("the recordings are not here", allow_module_level=True)
INDEX = {entry["file"]: entry for entry in json.loads((FOLDER / "index.json").read_text())}
REPLIES = [name for name, entry in INDEX.items() if "error" not in entry["expected"]]
SPECS = {"chat": "compatible:test", "responses": "openai:test", "anthropic": "anthropic:test"}
ERRORS = {
    "error-anthropic-anthropic-1.json": (ContextOverflow, "prompt is too long"),
    "error-responses-openai-1.json": (ContextOverflow, "exceeds the context window"),
    "error-chat-deepseek-1.json": (ContextOverflow, "maximum context length"),
    "error-anthropic-anthropic-2.json": (ModelError, "ANTHROPIC_API_KEY.*invalid x-api-key"),
    "error-chat-mistral-1.json": (ModelError, "UNTILDONE_API_KEY.*Invalid API Key"),
    "error-chat-openai-1.json": (ModelError, "Check the model's name.*gpt-5.2-proo"),
    "chat-openrouter-1.sse": (ModelError, "Token limit reached"),
}
MENDED = ["error-chat-groq-1.json", "chat-groq-1.sse", "error-chat-openrouter-1.json"]


def playing(name, *more):
    return ScriptedServer([Raw((FOLDER / name).read_bytes(), INDEX[name]["status"]), *more])


def test_no_recording_is_left_out():
    assert {*REPLIES, *ERRORS, *MENDED} == INDEX.keys()


@pytest.mark.parametrize("name", REPLIES)
async def test_a_reply_reads_as_the_index_says(name):
    expected = INDEX[name]["expected"]
    with playing(name) as server:
        reply = await ask(server, SPECS[INDEX[name]["api"]])
    assert (reply.problem, reply.message.text) == (None, expected["text"])
    calls = [(call["id"], call["name"], call["args"]) for call in expected["calls"]]
    assert [(call.id, call.name, call.arguments) for call in reply.message.calls] == calls
    assert {name: getattr(reply.usage, name) for name in expected["usage"]} == expected["usage"]

    body, protocol = (FOLDER / name).read_bytes(), server.requests[0].wire
    chunks = [body[start : start + 7] for start in range(0, len(body), 7)]
    assert read(chunks, protocol)[0].message == reply.message


@pytest.mark.parametrize("name", ERRORS)
async def test_an_error_is_named_and_not_tried_again(name):
    kind, words = ERRORS[name]
    with playing(name) as server, pytest.raises(ModelError, match=words) as raised:
        await ask(server, SPECS[INDEX[name]["api"]])
    assert (raised.type, server.count) == (kind, 1)


@pytest.mark.parametrize("name", MENDED)
async def test_a_rate_limit_or_a_rejected_call_leads_to_another_try(name):
    with playing(name, "Done.") as server:
        outcome = await agent_on(server).run("Go.")
    assert outcome.answer == "Done."
    assert ("missing properties" in server.requests[1].text) == ("groq" in name)


@pytest.mark.parametrize(
    ("name", "field"),
    [
        ("anthropic-anthropic-4.sse", "signature"),
        ("responses-openai-4.sse", "encrypted_content"),
        ("responses-openai-5.sse", "phase"),
        ("chat-openrouter-3.sse", "signature"),
        ("chat-openrouter-4.sse", "data"),
        ("chat-vercel-1.sse", "data"),
    ],
)
async def test_what_a_provider_sealed_goes_back_to_it(name, field):
    with playing(name, "Done.") as server:
        await agent_on(server, SPECS[INDEX[name]["api"]]).run("Go.")
    pieces = (FOLDER / name).read_text().split(f'"{field}":"')[1:]
    sent = [f'"{field}": "{piece.partition(chr(34))[0]}"' for piece in pieces if piece[0] != '"']
    assert any(each in server.requests[1].text for each in sent)


async def test_reasoning_that_is_left_out_of_the_output_count_is_still_paid_for():
    with playing("chat-xai-1.sse") as server:
        usage = (await ask(server, price=(0, 1e6))).usage
    assert (usage.output_tokens, usage.reasoning_tokens, usage.usd) == (68, 136, 68 + 136)
