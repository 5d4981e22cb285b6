import random
import re

import pytest
from msgspec import structs
from pydantic import BaseModel

from tests.models.react.toolbox import SPECS, TOOLS, add, book, get_text_length
from tests.support.server import Say, ScriptedServer
from untildone import Agent
from untildone.core.messages import (
    AssistantMessage,
    File,
    Image,
    Request,
    ToolCall,
    ToolMessage,
    ToolSpec,
    UserMessage,
)
from untildone.events import Delta, Replied, ToolFinished, Voided
from untildone.models import model
from untildone.models.react import Action, ReAct, parse, rewritten
from untildone.models.react.tool_list import listing
from untildone.testing import ScriptedModel, verdict

COUNT = "Thought: Count.\nAction: get_text_length\nAction Input: 'DOG'\n"
DONE = "Thought: Known.\nFinal Answer: 3"


def served(server, tools=TOOLS):
    return Agent("compatible:m", tools, base_url=server.url, protocol="react")


async def events_of(agent, task="How long is DOG?"):
    return [event async for event in agent.stream(task)]


def results(events):
    return [event.result for event in events if isinstance(event, ToolFinished)]


async def test_a_model_without_tools_acts_observes_and_finishes():
    inner = ScriptedModel([COUNT, DONE])
    events = await events_of(Agent(ReAct(inner), [get_text_length]))
    assert (events[-1].status, events[-1].answer, results(events)) == ("answered", "3", ["3"])
    assert {event.protocol for event in events if isinstance(event, Replied)} == {"react"}
    deltas = [(event.text, event.thought) for event in events if isinstance(event, Delta)]
    assert deltas == [("Count.", True), ("Known.", True), ("3", False)]
    second = inner.requests[1]
    assert not second.tools
    assert "get_text_length(text: string): Count the characters" in second.system
    assert second.messages[1].text == COUNT.replace("'DOG'\n", '{"text": "DOG"}')
    assert second.messages[2].text.startswith("Observation: 3\n")


async def test_a_faulty_reply_runs_nothing_and_is_shown_to_the_model_with_its_fault():
    inner = ScriptedModel(["Action: multiply\nAction Input: 6, 7", DONE])
    assert results(await events_of(Agent(ReAct(inner), [add]))) == []
    _, written, correction = inner.requests[1].messages
    assert written.text == "Action: multiply\nAction Input: 6, 7"
    assert "no tool named 'multiply'" in correction.text


async def test_a_judge_gets_no_react_prompt():
    inner = ScriptedModel([DONE, verdict(True, "3")])
    assert (await Agent(ReAct(inner), [add]).run("1 + 2?", until="A number")).status == "passed"
    assert "Action Input" not in inner.requests[1].system
    assert inner.requests[1].schema


async def test_a_typed_answer_follows_a_tool_call_and_is_mended_when_it_does_not_fit():
    class Length(BaseModel):
        letters: int

    inner = ScriptedModel([COUNT, "Final Answer: 3", 'Final Answer:\n```json\n{"letters": 3}\n```'])
    outcome = await Agent(ReAct(inner), [get_text_length], output=Length).run("How long is DOG?")
    assert outcome.output == Length(letters=3)
    assert all(request.schema is None for request in inner.requests)  # it would forbid an action


@pytest.mark.parametrize(
    "whole",
    [
        'Action: get_text_length\nAction Input: {"text": "a\nObservation: b"}',
        "Action: get_text_length\nAction Input:\n```\na\nObservation: b\n```",
        "<think>\nObservation: hm</think>\nAction: get_text_length\nAction Input: sixteen letters!",
    ],
)
async def test_a_value_that_the_stop_sequence_cut_is_asked_for_again_without_it(whole):
    script = [whole.partition("\nObservation:")[0], whole, DONE]
    with ScriptedServer(script, tokens=(100, 10)) as server:
        events = await events_of(served(server))
    assert ["stop" in request for request in server.requests] == [True, False, True]
    assert server.requests[0]["stop"] == ["\nObservation:"]
    assert results(events) == ["16"]
    assert any(isinstance(event, Voided) for event in events)
    assert (events[-1].usage.steps, events[-1].usage.input_tokens) == (2, 300)


async def test_input_that_the_output_limit_cut_is_no_call():
    script = [Say("Action: get_text_length\nAction Input: waln", finish="length"), DONE]
    with ScriptedServer(script) as server:
        assert results(await events_of(served(server))) == []


async def test_a_whole_action_counts_although_the_limit_cut_what_was_invented_after_it():
    with ScriptedServer([Say(f"{COUNT}Observation: 4\nThou", finish="length"), DONE]) as server:
        assert results(await events_of(served(server))) == ["3"]


@pytest.mark.parametrize("steering", ["stop", "grammar"])
def test_each_request_extends_the_last_and_the_sides_take_turns(steering):
    calls = (ToolCall("1", "now", {}), ToolCall("2", "add", {"a": 1, "b": 2}))
    history = (
        UserMessage("First", criteria=("It is short",)),
        AssistantMessage("Both at once.", calls),  # as a native model left it, before a resume
        ToolMessage("1", "now", "noon"),
        ToolMessage("2", "add", "3"),
        AssistantMessage("3 at noon"),
        UserMessage("Too long.", "feedback"),
        AssistantMessage("3"),
        UserMessage("Second"),
    )
    sent = [rewritten(Request("Work.", history[:n], SPECS), steering)[0] for n in (1, 4, 6, 8)]
    last = sent[-1].messages
    for request in sent:
        assert request.system == sent[0].system
        assert request.messages == last[: len(request.messages)]
    assert all(isinstance(turn, UserMessage) == (n % 2 == 0) for n, turn in enumerate(last))
    said = "\n".join(turn.text for turn in last)
    assert all(part in said for part in ("It is short", "Observation: noon", "Too long."))


@pytest.mark.parametrize("protocol", ["auto", "native"])
async def test_a_wrapped_server_is_sent_the_stop_sequence(protocol):
    with ScriptedServer([COUNT, DONE]) as server:
        inner = model("compatible:m", base_url=server.url, protocol=protocol)
        assert results(await events_of(Agent(ReAct(inner), [get_text_length]))) == ["3"]
    assert [request["stop"] for request in server.requests] == [["\nObservation:"]] * 2


@pytest.mark.parametrize(
    ("prompt", "sent"),
    [
        ('Use {"a": 1}.\n{tools}\nOnly {tool_names}.', 'Use {"a": 1}.\nLIST\nOnly add, book.'),
        ("Act.", "Act.\n\nTools:\nLIST"),
    ],
)
async def test_the_prompt_can_be_replaced(prompt, sent):
    inner, tools = ScriptedModel([DONE]), (add.spec, structs.replace(book.spec, name="book"))
    request = Request("Be brief.", (UserMessage("Go"),), tools)
    await ReAct(inner, prompt=prompt).reply(request, lambda event: None)
    assert inner.requests[0].system == "Be brief.\n\n" + sent.replace("LIST", listing(tools))


def test_attachments_notices_and_the_answers_schema_reach_the_model():
    picture, document = Image(b"png"), File(b"pdf")
    task = UserMessage("Look", briefings=("One test fails.",), images=(picture,), files=(document,))
    request = Request("", (task, UserMessage("Hurry.", "notice")), SPECS, {"title": "Shape"})
    sent = rewritten(request, "stop")[0]
    text = "Task: Look\n\nOne test fails.\n\nHurry."
    assert sent.messages == (UserMessage(text, images=(picture,), files=(document,)),)
    assert sent.system.count("Shape") == 1


WRITE = ToolSpec(
    "write_file",
    "",
    {"properties": {"path": {}, "content": {"type": "string"}}, "required": ["path", "content"]},
)


def test_a_file_is_read_back_exactly_as_it_was_shown():
    pieces = ["\n", "\n", "    ", "```", "`", '"', "\\", "{", "x = 1", "Action: a", "Final Answer:"]
    chance, fenced = random.Random(0), 0
    for _ in range(300):
        text = "".join(chance.choices(pieces, k=chance.randrange(8))) + chance.choice(["", "\n"])
        call = ToolCall(
            "", "write_file", {"path": chance.choice(["a.py", "a.md"]), "content": text}
        )
        request = Request("", (UserMessage("Go"), AssistantMessage(calls=(call,))), (WRITE,))
        shown = rewritten(request, "stop")[0].messages[-1].text
        assert parse(shown, [WRITE]) == Action("write_file", call.arguments)
        fenced += shown.endswith("\n```")
    assert fenced > 30


@pytest.mark.parametrize("end", ["```", "```\n", "```\n\n"])
def test_a_fence_may_close_with_newlines_since_one_token_can_hold_both(end):
    grammar = rewritten(Request("", (UserMessage("Go"),), (WRITE,)), "grammar")[1]["grammar"]
    closing = re.search(r"^source ::= .* line\+ (.*)", grammar, re.M)[1]
    assert re.fullmatch(re.sub(r'[" ]', "", closing), end)
    reply = f'Action: write_file\nAction Input: {{"path": "a.py"}}\n```\nx = 1\n{end}'
    assert parse(reply, [WRITE]) == Action("write_file", {"path": "a.py", "content": "x = 1\n"})


@pytest.mark.parametrize(
    ("rest", "cause"), [("x = 1\ny =", "cut"), ("# A\n```\nls\n```\nB\n```", "bad_arguments")]
)
def test_a_fenced_file_whose_end_is_unclear_is_not_written(rest, cause):
    reply = f'Action: write_file\nAction Input: {{"path": "a.py"}}\n```\n{rest}'
    assert parse(reply, [WRITE]).cause == cause


def test_the_listing_shows_types_choices_and_what_is_optional():
    assert listing([book.spec]) == (
        "- trips.book(who: array of {name: string, age?: integer | null}, "
        'cabin: "economy" | "first", price?: number = 0, meal?: "fish" | "none" = "none"): '
        "Book a flight.\n  price: In euros."
    )
