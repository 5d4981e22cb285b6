"""What is sent: valid by the official SDKs' types, and with all that the model must get back."""

import json
from collections.abc import Iterator
from importlib import import_module

import pytest
from msgspec import structs
from pydantic import BaseModel, Field, TypeAdapter

from tests.models.kit import REQUEST, SPECS, TOOLS, agent_on, ask, on_every_protocol
from tests.support.server import Say, ScriptedServer
from untildone import Budget, Image, Tool
from untildone.core.messages import AssistantMessage, File, ToolCall, ToolMessage, UserMessage
from untildone.core.settings import ModelSettings
from untildone.models import exact_request
from untildone.models.schemas import strict
from untildone.testing import call, verdict

SDK_TYPES = {
    "chat": ("openai.types.chat.completion_create_params", "CompletionCreateParamsStreaming"),
    "responses": ("openai.types.responses.response_create_params", "ResponseCreateParamsStreaming"),
    "messages": ("anthropic.types.message_create_params", "MessageCreateParamsStreaming"),
}
THOUGHTFUL = Say("Adding.", [call("add", a=2, b=3), call("now")], "Hm, a sum.")


class Total(BaseModel):
    value: int


class Bounded(BaseModel):
    value: int = Field(ge=0)


def screenshot() -> Image:
    """Take a picture."""
    return Image(b"picture")


def body(spec, request=REQUEST, **settings):
    return exact_request(ModelSettings(spec, "http://127.0.0.1/v1", **settings), request, "native")


def consumed(value):
    """pydantic checks an `Iterable` only as it is read."""
    if isinstance(value, dict):
        return {name: consumed(inner) for name, inner in value.items()}
    return [consumed(each) for each in value] if isinstance(value, list | Iterator) else value


@pytest.mark.slow  # the SDKs take seconds to import
@pytest.mark.parametrize("protocol", SPECS)
async def test_bodies_are_valid_by_the_official_sdk_and_have_no_field_unknown_to_it(protocol):
    module, name = SDK_TYPES[protocol]
    adapter = TypeAdapter(getattr(import_module(module), name))
    thought = "" if protocol == "chat" else "Hm."  # chat's reasoning fields are not OpenAI's
    calls = [call("screenshot"), call("add", a="x"), ToolCall("", "now", {}, "{")]
    script = [Say("Looking.", calls, thought), "Five.", '{"value": 5}', '{"value": 5}', "Ok."]
    settings = {"output": Total, "max_output": 4000, "reasoning_effort": "low", "temperature": 0.2}
    with ScriptedServer(script) as server:
        await agent_on(server, SPECS[protocol], tools=[*TOOLS, screenshot], **settings).run("Go.")
        await agent_on(server, SPECS[protocol], tools=[], output=Total).run("Go.")
        attached = {"images": (Image(b"picture"),), "files": (File(b"%PDF-1"),)}
        messages = (
            UserMessage("See.", **attached),
            AssistantMessage(calls=(ToolCall("1", "now", {}),)),
            ToolMessage("1", "now", "Seen.", **attached),
        )
        await ask(server, SPECS[protocol], structs.replace(REQUEST, messages=messages))
    assert server.count == 5
    for sent in map(dict, server.requests):
        assert consumed(adapter.validate_python(sent)) == sent  # unknown fields would be dropped
    with pytest.raises(ValueError):
        consumed(adapter.validate_python({**sent, "tools": [{"type": "function"}]}))


@on_every_protocol
async def test_reasoning_goes_back_after_a_resume_and_only_to_its_own_model(spec):
    with ScriptedServer([THOUGHTFUL, "Five.", "Yes.", "Yes.", "Yes."]) as server:
        stopped = await agent_on(server, spec).run("Go.", budget=Budget(steps=1))
        await agent_on(server, spec).resume(stopped.run, budget=Budget(steps=9))
        for other in SPECS.values():
            assert (
                await agent_on(server, f"{other}-2").resume(stopped.run, "Sure?")
            ).answer == "Yes."
    resumed, *elsewhere = server.requests[1:]
    assert "Hm, a sum." in resumed.text
    assert ("sealed-1" in resumed.text) == (resumed.wire != "chat")
    for request in elsewhere:
        assert request.results == ["5", "noon"] and "Adding." in request.text
        assert "Hm, a sum." not in request.text and "sealed" not in request.text


@on_every_protocol
async def test_the_exact_request_is_the_one_that_was_sent(spec):
    with ScriptedServer(["Hello."]) as server:
        await ask(server, spec, max_output=50)
    assert server.requests[0] == body(spec, max_output=50)


@on_every_protocol
@pytest.mark.parametrize("kind", [Total, Bounded])
async def test_a_typed_answer_works_with_tools_and_a_wrong_one_is_sent_back(spec, kind):
    with ScriptedServer([call("add", a=2, b=3), '{"value": "many"}', '{"value": 5}']) as server:
        outcome = await agent_on(server, spec, output=kind).run("Go.")
    assert outcome.output == kind(value=5)
    assert "value" in json.dumps(server.requests[0]) and "add" in server.requests[0].tools
    assert "response_format" not in server.requests[0]
    assert "does not fit the schema" in server.requests[2].text


@on_every_protocol
async def test_a_judge_is_held_to_its_schema(spec):
    with ScriptedServer(["Five.", verdict(True, "Five.")]) as server:
        outcome = await agent_on(server, spec).run("Go.", until="It names a number")
    assert outcome.status == "passed"
    assert [request.is_judge for request in server.requests] == [False, True]


def test_only_a_schema_that_can_be_enforced_is_called_strict():
    class Nested(BaseModel):
        totals: list[Total | None]

    class Optional(BaseModel):
        value: int = 0

    class Open(BaseModel):
        values: dict[str, int]

    closed = strict(Nested.model_json_schema())
    assert (
        closed["additionalProperties"] is closed["$defs"]["Total"]["additionalProperties"] is False
    )
    for kind in (Optional, Open, Bounded, list[int]):
        assert strict(TypeAdapter(kind).json_schema()) is None


@pytest.mark.parametrize("spec", [*SPECS.values(), "groq:test"])
async def test_a_tool_with_a_dot_in_its_name_works_where_providers_refuse_dots(spec):
    dotted = Tool(
        name="time.now", description="", parameters={"type": "object"}, function=lambda: "noon"
    )
    with ScriptedServer(lambda r: "Noon." if r.results else call(r.tools[0])) as server:
        await agent_on(server, spec, tools=[dotted]).run("Go.")
    assert server.requests[1].results == ["noon"]
    assert server.requests[1].tools[0] in server.requests[1].text
    assert ("time.now" in json.dumps(server.requests[1])) == (spec == SPECS["chat"])


def test_another_models_calls_get_the_fields_that_gemini_and_deepseek_demand():
    first, second = body("gemini:m", with_results("a", "b"))["messages"][2]["tool_calls"]
    assert first["extra_content"]["google"]["thought_signature"] and "extra_content" not in second
    assert body("deepseek:m", with_results("a"))["messages"][2]["reasoning_content"] == ""


def with_results(*ids, after=()):
    calls = tuple(ToolCall(id, "screenshot", {}) for id in ids)
    results = [ToolMessage(id, "screenshot", "", images=(Image(b"picture"),)) for id in ids]
    messages = (UserMessage("Go."), AssistantMessage(calls=calls), *results, *after)
    return structs.replace(REQUEST, messages=messages)


@on_every_protocol
def test_images_in_results_reach_the_model(spec):
    assert json.dumps(body(spec, with_results("a", "b"))).count("cGljdHVyZQ==") == 2


def test_no_image_stands_between_the_results_of_a_step():
    roles = [each["role"] for each in body("compatible:m", with_results("a", "b"))["messages"]]
    assert roles == ["system", "user", "assistant", "tool", "tool", "user", "user"]


def test_anthropic_gets_alternating_turns_no_blank_text_and_ids_that_it_takes():
    sent = body("anthropic:m", with_results("functions.add:0", after=[UserMessage("And?")]))
    _, said, heard = sent["messages"]
    assert [block["type"] for block in heard["content"]] == ["tool_result", "text"]
    assert said["content"][0]["id"] == heard["content"][0]["tool_use_id"]
    assert said["content"][0]["id"].isalnum() and '"text": ""' not in json.dumps(sent)
    assert sent["cache_control"] == sent["system"][0]["cache_control"] == {"type": "ephemeral"}


def test_mistral_gets_ids_of_nine_characters_and_no_user_right_after_a_tool():
    sent = body("mistral:m", with_results("toolu_01UYx", after=[UserMessage("And?")]))["messages"]
    assert sent[2]["tool_calls"][0]["id"] == sent[3]["tool_call_id"]
    assert len(sent[3]["tool_call_id"]) == 9
    assert [each["role"] for each in sent[3:]] == ["tool", "assistant", "user", "assistant", "user"]


@pytest.mark.parametrize(
    ("name", "thinking"),
    [
        ("claude-opus-4-6", {"type": "adaptive"}),
        ("claude-sonnet-5", {"type": "adaptive"}),
        ("claude-haiku-4-5-20251001", {"type": "enabled", "budget_tokens": 2048}),
        ("claude-sonnet-4-20250514", {"type": "enabled", "budget_tokens": 2048}),
    ],
)
def test_effort_becomes_the_kind_of_thinking_that_a_claude_model_has(name, thinking):
    sent = body(f"anthropic:{name}", reasoning_effort="low", temperature=0.2)
    assert sent["thinking"] == thinking and "temperature" not in sent


@on_every_protocol
def test_settings_reach_the_body_and_a_repeating_model_samples_more_freely(spec):
    request = structs.replace(REQUEST, variation=2, max_output=100)
    sent = body(
        spec, request, temperature=0, max_output=500, extra_body={"top_p": 0.5, "tools": None}
    )
    assert (sent["temperature"], sent["top_p"], "tools" in sent) == (0.6, 0.5, False)
    assert sent.get("max_tokens", sent.get("max_output_tokens")) == 100
    assert body(spec, temperature=0)["temperature"] == 0
    assert "temperature" not in body(spec)


@on_every_protocol
def test_text_that_is_no_unicode_is_sent_with_a_stand_in(spec):
    request = structs.replace(REQUEST, system="a\udcff", messages=(UserMessage("b\udcff"),))
    assert '"a?"' in json.dumps(body(spec, request)) and '"b?"' in json.dumps(body(spec, request))
