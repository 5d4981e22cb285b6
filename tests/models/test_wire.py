"""Retries, errors and what a model does without."""

import json
import socket
import time

import pytest
from msgspec import structs

from tests.models.kit import (  # noqa: F401
    REQUEST,
    SPECS,
    agent_on,
    ask,
    chat_stream,
    on_every_protocol,
    short_pauses,
)
from tests.support.server import Raw, Say, ScriptedServer, error, stream_of
from untildone import Budget, Image
from untildone.core.errors import ContextOverflow, CutOff, ModelError
from untildone.core.events import Delta, Progress, Voided
from untildone.models import model
from untildone.models.chat_draft import MALFORMED_CALL
from untildone.models.draft import CUT_SHORT, REFUSED
from untildone.testing import call, verdict

KEY = "sk-test-0123456789"


def shown(events):
    """The text that a listener is left with."""
    text = ""
    for event in events:
        text = "" if isinstance(event, Voided) else text + getattr(event, "text", "")
    return text


@on_every_protocol
async def test_passing_errors_are_tried_again(spec):
    with ScriptedServer(
        [*(error(s, "busy") for s in (408, 429, 500, 503, 529)), "Five."]
    ) as server:
        assert (await ask(server, spec)).message.text == "Five."
    assert all(request == server.requests[0] for request in server.requests)


@pytest.mark.parametrize("protocol", SPECS)
@pytest.mark.parametrize("then", ["end", "drop"])
async def test_the_text_of_a_broken_stream_is_voided(protocol, then):
    seen, start = [], stream_of(Say("The total is 1"), protocol)[:4]
    with ScriptedServer([Raw(start, then=then), "Five."]) as server:
        reply = await ask(server, SPECS[protocol], seen=seen)
    assert reply.message.text == shown(seen) == "Five."
    assert sum(isinstance(event, Voided) for event in seen) == 1


@pytest.mark.parametrize("more", [[], [": alive\n\n"] * 10_000])
async def test_a_stalled_stream_is_tried_again_even_if_comments_keep_coming(monkeypatch, more):
    monkeypatch.setenv("UNTILDONE_STALL_SECONDS", "0.3")
    lines = iter([Raw([*stream_of(Say("The total"), "chat")[:2], *more], then="hang", pace=0.02)])
    seen = []
    with ScriptedServer(lambda _: next(lines, "Five.")) as server:
        await ask(server, seen=seen)
    assert shown(seen) == "Five."
    assert any(isinstance(event, Voided) and "Nothing came" in event.reason for event in seen)


@pytest.mark.parametrize("then", ["hang", "drop"])
async def test_a_whole_reply_stands_whatever_the_connection_does_next(then):
    with ScriptedServer([Raw([chat_stream({"content": "Five."})], then=then, pace=0.05)]) as server:
        assert (await ask(server)).message.text == "Five."


@pytest.mark.parametrize("header", [{"Retry-After": "0.2"}, {"retry-after-ms": "200"}])
async def test_retry_after_is_waited_for(header):
    began = time.monotonic()
    with ScriptedServer([error(429, "slow down", header), "Five."]) as server:
        await ask(server)
    assert time.monotonic() - began >= 0.2


@pytest.mark.parametrize("after", ["3600", "inf", "Fri, 01 Jan 2100 00:00:00 GMT"])
async def test_a_long_wait_is_left_to_the_user(after):
    script = [error(429, "slow down", {"Retry-After": after})]
    with ScriptedServer(script) as server, pytest.raises(ModelError, match="Resume the run then"):
        await ask(server)


async def test_tokens_of_a_failed_try_are_counted_where_they_were_reported():
    start = stream_of(Say("The total", tokens=(70, 5)), "messages")[:3]
    overloaded = 'event: error\ndata: {"type":"error","error":{"type":"overloaded_error"}}\n\n'
    with ScriptedServer([Raw([*start, overloaded]), "Five."]) as server:
        usage = (await ask(server, "anthropic:test", price=(1e6, 0))).usage
    assert (usage.input_tokens, usage.usd) == (170, 170)


@on_every_protocol
@pytest.mark.parametrize(("finish", "problem"), [("length", CUT_SHORT), ("refusal", REFUSED)])
async def test_no_call_of_a_cut_or_refused_reply_runs(spec, finish, problem):
    with ScriptedServer([Say("I will", [call("now")], "Hm.", finish=finish), "Five."]) as server:
        outcome = await agent_on(server, spec).run("Go.")
    assert (outcome.answer, outcome.usage.input_tokens) == ("Five.", 200)
    assert not server.requests[1].results and problem in server.requests[1].text


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (error(401, f"Incorrect API key provided: {KEY}"), "Check UNTILDONE_API_KEY"),
        (Raw('[{"error": {"message": "Please pass a valid API key"}}]', 400), "accept the key"),
        (Raw('{"error": "model \'test\' not found"}', 404), "Check the model's name"),
        (Raw("<html>Welcome</html>", headers={"Content-Type": "text/html"}), "a web page"),
        (error(429, "No credit", code="insufficient_quota"), "No credit"),
        (error(400, "bad\n\x1b[31m" + "x" * 9999), "refused the request"),
    ],
)
async def test_a_lasting_error_is_one_line_without_the_key(monkeypatch, line, words):
    monkeypatch.setenv("UNTILDONE_API_KEY", KEY)
    with ScriptedServer([line]) as server, pytest.raises(ModelError, match=words) as raised:
        await ask(server)
    said = str(raised.value)
    assert (server.count, said.isprintable(), KEY in said) == (1, True, False) and len(said) < 700


async def test_a_wrong_address_is_named():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}/v1"
        with pytest.raises(ModelError, match=f"Cannot reach {url}.*Connection refused"):
            await model("compatible:test", base_url=url).reply(REQUEST, lambda _: None)


@pytest.mark.parametrize(
    "line",
    [
        error(400, "try increasing it", type="exceed_context_size_error"),
        error(400, "The input token count (9) exceeds the maximum number of tokens allowed (8)."),
        error(400, "Prompt contains 9 tokens, too large for model with 8 maximum context length"),
        error(400, "This model's maximum prompt length is 8 but the request contains 9 tokens."),
        error(400, "prompt too long; exceeded max context length by 9 tokens"),
        error(400, "the input length exceeds the context length"),
        error(500, "Context size has been exceeded."),
        error(400, "Input length (9) exceeds model's maximum context length (8)."),
        error(400, "Input length 9 exceeds the maximum allowed input length of 8 tokens."),
        error(400, "prompt token count of 9 exceeds the limit of 8"),
        error(400, "invalid params, context window exceeds limit"),
        error(400, "Your request exceeded model token limit: 8"),
        error(400, "Prompt has 9 tokens, but the configured context size is 8 tokens"),
        error(400, "Range of input length should be [1, 8]"),
        error(400, "Prompt exceeds max length"),
        error(400, "litellm.ContextWindowExceededError"),
        error(400, "input length and `max_tokens` exceed context limit: 9 + 1 > 8"),
        error(422, "`inputs` tokens + `max_new_tokens` must be <= 8"),
        error(429, "Request too large for this model on tokens per min: Limit 8, Requested 9."),
        Raw(chat_stream({"content": "So"}, finish="model_context_window_exceeded")),
        error(413, "Request too large"),
        Raw('data: {"error": {"message": "x", "code": "context_length_exceeded"}}\n\n'),
    ],
)
async def test_an_overflow_is_known_in_each_servers_words(line):
    with ScriptedServer([line]) as server, pytest.raises(ContextOverflow):
        await ask(server)


@on_every_protocol
async def test_an_overflow_leads_to_trimming(spec):
    def page() -> str:
        """Read a page."""
        return "word " * 1500

    def script(request):
        if len(request.text) > 3000:
            return error(400, "prompt is too long: 9 tokens > 8 maximum")
        return "Read." if request.results else call("page")

    with ScriptedServer(script) as server:
        assert (await agent_on(server, spec, tools=[page]).run("Go.")).answer == "Read."


@pytest.mark.parametrize(
    ("status", "said"),
    [
        (400, "registry.example/library/gemma:2b does not support tools"),
        (400, '"auto" tool choice requires --enable-auto-tool-choice and --tool-call-parser'),
        (400, "`tool calling` is not supported with this model"),
        (400, "Function calling is not enabled for models/gemma-3"),
        (400, "Unrecognized request argument supplied: tools"),
        (404, "No endpoints found that support tool use."),
        (500, "tools param requires --jinja flag"),
    ],
)
async def test_auto_falls_back_to_react_when_the_server_has_no_tools(status, said):
    action = 'Thought: Add.\nAction: add\nAction Input: {"a": 2, "b": 3}'
    with ScriptedServer([error(status, said), action, "Final Answer: 5"]) as server:
        outcome = await agent_on(server).run("Go.")
    assert (outcome.answer, outcome.usage.steps) == ("5", 2)
    assert [bool(request.tools) for request in server.requests] == [True, False, False]
    assert "Observation: 5" in server.requests[2].text


async def test_native_does_not_fall_back_and_neither_does_a_fault_in_one_tool():
    script = [error(400, "it does not support tools"), error(400, "Invalid schema for tools[0]")]
    with ScriptedServer(script) as server:
        with pytest.raises(ModelError, match="--protocol react"):
            await ask(server, protocol="native")
        with pytest.raises(ModelError, match="Invalid schema"):
            await ask(server)


@on_every_protocol
async def test_react_works_on_every_protocol(spec):
    action = 'Action: add\nAction Input: {"a": 2, "b": 3}\nObservation: 6'
    with ScriptedServer([action, "Final Answer: 5"]) as server:
        assert (await agent_on(server, spec, protocol="react").run("Go.")).answer == "5"
    assert not server.requests[0].tools and "Observation: 5" in server.requests[1].text


def picture() -> Image:
    """Take a picture."""
    return Image(b"picture")


@pytest.mark.parametrize(
    ("protocol", "field", "said"),
    [
        ("chat", '"stream_options"', "Unknown parameter: 'stream_options'"),
        ("chat", '"max_tokens"', "'max_tokens' is not supported. Use 'max_completion_tokens'."),
        ("chat", '"response_format"', "This response_format type is unavailable now"),
        ("chat", '"response_format"', "This model does not support structured outputs."),
        ("chat", '"response_format"', "JSON mode is not enabled for models/gemma-3"),
        ("chat", '"response_format"', "Unable to submit request: the response schema is invalid"),
        ("chat", '"response_format"', "Failed to compile the grammar"),
        ("responses", '"json_schema"', "Structured Outputs are not available for this model"),
        ("responses", '"prompt_cache_key"', "Unknown parameter: 'prompt_cache_key'"),
        ("messages", '"json_schema"', "output_config: Extra inputs are not permitted"),
        ("chat", '"image_url"', "image input is not supported"),
        ("chat", '"reasoning_content"', "property 'reasoning_content' is unsupported"),
        ("chat", None, "Unexpected role 'user' after role 'tool'"),
        ("responses", '"temperature"', "Unsupported parameter: 'temperature'"),
        ("responses", '"include"', "Encrypted content is not supported with this model."),
        ("responses", '"sealed-', "invalid_encrypted_content"),
        ("messages", '"temperature"', "`temperature` is deprecated for this model."),
        ("messages", '"json_schema"', "This model does not support output format."),
        ("messages", '"sealed-', "messages.1.content.0: Invalid `signature` in `thinking` block"),
    ],
)
async def test_a_run_goes_on_without_a_feature_that_the_server_refuses(protocol, field, said):
    def uses(request):
        if field is None:
            return "tool user" in " ".join(each["role"] for each in request["messages"])
        return field in json.dumps(request)

    lines = iter([Say("", [call("picture")], "Hm."), "Five.", verdict(True, "Five.")])
    with ScriptedServer(lambda r: error(400, said) if uses(r) else next(lines)) as server:
        agent = agent_on(server, SPECS[protocol], tools=[picture], temperature=0.5, max_output=999)
        events = [event async for event in agent.stream("Go.", until="It names a number")]
    assert (events[-1].status, server.count) == ("passed", 4)
    assert sum(isinstance(event, Progress) and said in event.label for event in events) == 1


@pytest.mark.parametrize(
    ("ending", "problem"),
    [
        ({"finish_reason": "function_call_filter: MALFORMED_FUNCTION_CALL"}, MALFORMED_CALL),
        ({"finish_reason": "malformed_function_call"}, MALFORMED_CALL),
        ({"finish_reason": "UNEXPECTED_TOOL_CALL"}, MALFORMED_CALL),
        (
            {"finish_reason": "error", "native_finish_reason": "MALFORMED_FUNCTION_CALL"},
            MALFORMED_CALL,
        ),
        ({"finish_reason": "content_filter: PROHIBITED_CONTENT"}, REFUSED),
        ({"finish_reason": "RECITATION"}, REFUSED),
        ({"finish_reason": "MAX_TOKENS"}, CUT_SHORT),
        ({"finish_reason": "stop", "native_finish_reason": "STOP"}, None),
    ],
)
async def test_a_reply_that_gemini_broke_off_is_no_answer(ending, problem):
    event = {"choices": [{"delta": {"content": "I will now"}, **ending}]}
    with ScriptedServer([Raw(f"data: {json.dumps(event)}\n\n")]) as server:
        assert (await ask(server, "gemini:test")).problem == problem


@pytest.mark.parametrize("protocol", SPECS)
async def test_endless_arguments_are_cut_off_at_the_budget_and_not_tried_again(protocol):
    start = stream_of(Say(calls=[call("run_python", code="x" * 90_000)]), protocol)[:4]
    with ScriptedServer([Raw(start, then="hang")]) as server:
        outcome = await agent_on(server, SPECS[protocol]).run("Go.", budget=Budget(tokens=2000))
    assert (outcome.status, outcome.reason, server.count) == ("stopped", "tokens", 1)
    assert outcome.usage.tokens >= 2000


@pytest.mark.parametrize("noise", [": " + "x" * 2**16 + "\n\n", "x" * 2**16])
async def test_a_stream_that_says_nothing_without_end_is_cut_off(noise):
    request = structs.replace(REQUEST, cut_off=1000)
    with ScriptedServer([Raw([noise] * 100, then="hang")]) as server, pytest.raises(CutOff):
        await ask(server, request=request)


async def test_a_reply_is_bounded_without_a_budget():
    piece = stream_of(Say(calls=[call("run_python", code="x" * 2**20)]), "chat")[2]
    with (
        ScriptedServer([Raw([piece] * 30, then="hang")]) as server,
        pytest.raises(ModelError, match="over 8,388,608 characters"),
    ):
        await ask(server)
    assert server.count == 1


@on_every_protocol
async def test_text_and_thoughts_are_streamed_in_pieces(spec):
    seen = []
    with ScriptedServer([Say("The total is five.", thought="Two and three.")]) as server:
        await ask(server, spec, seen=seen)
    assert len(seen) > 2 and all(isinstance(event, Delta) for event in seen)
    assert "".join(event.text for event in seen if event.thought) == "Two and three."
