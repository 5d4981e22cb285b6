"""`streams.jsonl` is model-written and model-labelled."""

import json
from pathlib import Path

import pytest

from tests.models.kit import agent_on, ask, calls_of, chat_stream, read, short_pauses  # noqa: F401
from tests.support.server import Raw, ScriptedServer
from untildone.models.draft import CALL_AS_TEXT, CUT_SHORT, REFUSED

CASES = list(map(json.loads, Path(__file__).with_name("streams.jsonl").read_text().splitlines()))
SUM = '{"a":2,"b":3}'
ADD = {"name": "add", "args": {"a": 2, "b": 3}}
ADD_MORE = {"name": "add", "args": {"a": 1, "b": 1}}
NOW = {"name": "now", "args": {}}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
async def test_a_faulty_stream_has_its_right_effect_on_a_run(case):
    with ScriptedServer([Raw(case["body"], case["status"]), "Asked again."]) as server:
        events = [event async for event in agent_on(server).stream("Go.")]
    expect, outcome = case["expect"], events[-1]
    ran = [event.name for event in events if type(event).__name__ == "ToolFinished"]
    assert ran == [call["name"] for call in expect.get("calls", ())]
    assert outcome.answer == expect.get("text", "Asked again.")
    if ran:
        said, *results = server.requests[1]["messages"][2:]
        sent = [call["function"] for call in said["tool_calls"]]
        assert [{"name": c["name"], "args": json.loads(c["arguments"])} for c in sent] == expect[
            "calls"
        ]
        ids = [call["id"] for call in said["tool_calls"]]
        assert ids == [result["tool_call_id"] for result in results]
        assert all(ids) and len(set(ids)) == len(ids)
    for path, value in case.get("must_echo", {}).items():
        holder = said["tool_calls"][0] if path.startswith("tool_calls[0].") else said
        assert holder[path.rpartition(".")[2]] == value


def piece(index=None, id=None, name=None, arguments=None):
    function = {"name": name, "arguments": arguments}
    return {"tool_calls": [{"index": index, "id": id, "function": function}]}


FRAGMENTS = {
    "one id for two indexes": ([(0, "c", "add", SUM), (1, "c", "now", "{}")], [ADD, NOW]),
    "one id and one index for two tools": ([(0, "c", "add", SUM), (0, "c", "now", "")], [ADD, NOW]),
    "one id and one index for one tool twice": (
        [(0, "c", "add", SUM), (0, "c", "add", '{"a":1,'), (0, "c", "add", '"b":1}')],
        [ADD, ADD_MORE],
    ),
    "no ids and no indexes": (
        [(None, None, "add", SUM), (None, None, "add", '{"a":1,'), (None, None, None, '"b":1}')],
        [ADD, ADD_MORE],
    ),
    "no ids, and index 0 for equal calls": ([(0, "", "add", SUM), (0, "", "add", SUM)], [ADD, ADD]),
    "no ids, and no arguments for the first": (
        [(0, "", "now", ""), (0, "", "add", SUM)],
        [NOW, ADD],
    ),
    "blank id and name on later fragments": (
        [(0, "c", "add", '{"a":2,'), (0, " ", "", '"b":3}')],
        [ADD],
    ),
    "a fresh id for each fragment": ([(0, "c", "add", '{"a":2,'), (0, "d", None, '"b":3}')], [ADD]),
    "a fresh index for each fragment": (
        [(0, "c", "add", '{"a":2,'), (1, None, None, '"b":3}')],
        [ADD],
    ),
    "indexes from 1, and -1": ([(1, "c", "add", SUM), (-1, "d", "now", None)], [ADD, NOW]),
    "the index only at first": ([(3, "c", "add", '{"a":2,'), (None, None, None, '"b":3}')], [ADD]),
    "alternating by id alone": (
        [
            (None, "c", "add", '{"a":2,'),
            (None, "d", "add", '{"a":1,'),
            (None, "c", None, '"b":3}'),
            (None, "d", None, '"b":1}'),
        ],
        [ADD, ADD_MORE],
    ),
    "the id comes late": ([(0, None, "add", '{"a":2,'), (0, "c", None, '"b":3}')], [ADD]),
    "the name comes late": ([(0, "c", None, SUM), (0, None, "add", None)], [ADD]),
    "the names come late": (
        [(0, None, None, SUM), (1, None, None, "{}"), (0, None, "add"), (1, None, "now")],
        [ADD, NOW],
    ),
    "the name comes in pieces": (
        [(0, "c", "ad", None), (0, None, "d", None), (0, None, None, SUM)],
        [ADD],
    ),
    "the name is repeated without an id": (
        [(0, None, "add", '{"a":2,'), (0, None, "add", '"b":3}'), (0, None, "add", "")],
        [ADD],
    ),
    "the whole call is repeated at the end": (
        [(0, "c", "add", '{"a":2,'), (0, None, None, '"b":3}'), (0, "c", "add", SUM)],
        [ADD],
    ),
    "indexes as text, or blank": ([("0", "c", "add", SUM), ("", "d", "now", "{}")], [ADD, NOW]),
    "an inner object that starts as the outer does": (
        [(0, "c", "add", '{"a":'), (0, "c", "add", '{"a":{}}'), (0, "c", "add", "}")],
        [{"name": "add", "args": {"a": {"a": {}}}}],
    ),
    "a placeholder before the arguments": ([(0, "c", "add", "{}"), (0, None, None, SUM)], [ADD]),
    "an empty object before the arguments": ([(0, "c", "add", {}), (0, None, None, SUM)], [ADD]),
    "a placeholder after the arguments": ([(0, "c", "add", SUM), (0, None, None, "{}")], [ADD]),
    "null or blank arguments": ([(0, "c", "now", "null"), (1, "d", "now", " \n")], [NOW, NOW]),
    "an empty fragment at the end": ([(0, "c", "add", SUM), (1, None, None, "")], [ADD]),
    "indexes out of order": ([(1, "d", "now", "{}"), (0, "c", "add", SUM)], [ADD, NOW]),
}


@pytest.mark.parametrize("fault", FRAGMENTS)
def test_fragments_are_joined_into_the_calls_that_were_meant(fault):
    fragments, expected = FRAGMENTS[fault]
    reply, _ = read([chat_stream(*(piece(*each) for each in fragments))])
    assert calls_of(reply.message) == expected
    assert not any(call.malformed for call in reply.message.calls)


@pytest.mark.parametrize(
    "written", ['{"a": 2, "b"', "[2, 3]", '"2"', '{"a": NaN}', '{"a":' * 200 + "1" + "}" * 200]
)
async def test_arguments_that_are_no_object_run_nothing_and_go_back_as_valid_json(written):
    with ScriptedServer([Raw(chat_stream(piece(0, "c", "now", written))), "Sorry."]) as server:
        await agent_on(server).run("Go.")
    assert server.requests[1]["messages"][2]["tool_calls"][0]["function"]["arguments"] == "{}"
    assert "JSON" in server.requests[1].results[0]


@pytest.mark.parametrize(
    "text",
    [
        '<tool_call>\n{"name": "add"',
        'Let me add.\n<tool_call>{"name": "add", "arguments": {}}</tool_call>',
        '[TOOL_CALLS][{"name": "add"}]',
        '<function=add>{"a": 2}</function>',
        '<|python_tag|>{"name": "add"}',
        '{"name": "add", "parameters": {"a": 2, "b": 3}}',
        '```json\n[{"name": "add", "arguments": {"a": 2, "b": 3}}]\n```',
    ],
)
def test_a_call_written_as_text_is_no_answer(text):
    assert read([chat_stream({"content": text})])[0].problem == CALL_AS_TEXT


@pytest.mark.parametrize(
    "text",
    [
        "Qwen wraps calls in <tool_call> tags, as its template says.",
        'It writes `<tool_call>{"name": "add"}</tool_call>`.',
        'Like so:\n```\n<tool_call>\n{"name": "add"}\n</tool_call>\n```\nThat is all.',
        '{"name": "Ada", "arguments": 3}',
    ],
)
def test_an_answer_may_speak_of_tool_calls(text):
    reply, _ = read([chat_stream({"content": text})])
    assert (reply.problem, reply.message.text) == (None, text)


@pytest.mark.parametrize(
    ("delta", "finish", "problem"),
    [
        ({"content": "The total is 1"}, "length", CUT_SHORT),
        (piece(0, "c", "add", SUM), "length", CUT_SHORT),
        ({"content": "Well"}, "content_filter", REFUSED),
        ({"refusal": "No."}, "stop", REFUSED),
    ],
)
def test_a_cut_or_refused_reply_is_unusable(delta, finish, problem):
    reply, _ = read([chat_stream(delta, finish=finish)])
    assert (reply.problem, reply.message.calls) == (problem, ())


@pytest.mark.parametrize(
    "event",
    [
        'data: {"choices": [{"delta": {"content": "lo',
        'data: {"choices": [{"delta": {"content": 7}}]}',
        'data: {"choices": [{"delta": {}, "finish_reason": "error"}]}',
        'data: {"choices": [{"error": {"message": "gone", "code": 502}}]}',
        'data: {"error": "gone"}',
        'data: {"object": "error", "message": "gone"}',
        "event: error\ndata: gone",
    ],
)
def test_a_damaged_or_failed_event_spoils_the_whole_reply(event):
    first, rest = chat_stream({"content": "Hel"}).split("\n\n", 1)
    assert read([f"{first}\n\n{event}\n\n{rest}"])[0] == "passing"


def test_the_done_marker_alone_does_not_make_cut_arguments_a_call():
    stream = chat_stream(piece(0, "c", "run_python", '{"code": "total = 100'), finish=None)
    assert read([stream])[0] == "passing"
    assert read([chat_stream({"content": "Five."}, finish=None)])[0].message.text == "Five."


def test_a_reply_with_endless_calls_is_rejected():
    assert read([chat_stream(*(piece(n, "", "now") for n in range(1001)))])[0] == "bad_reply"


def test_a_character_may_be_split_between_events():
    reply, deltas = read([chat_stream({"content": "a\ud83d"}, {"content": "\ude00b\ud83d"})])
    assert reply.message.text == "a\U0001f600b\ufffd"
    assert "".join(delta.text for delta in deltas).encode()


def test_thinking_in_the_text_is_not_the_answer():
    reply, _ = read([chat_stream({"content": "<thi"}, {"content": "nk>Hm.</think>\n\n5"})])
    assert (reply.message.thought, reply.message.text) == ("Hm.", "5")


async def test_a_server_that_does_not_stream_is_understood():
    calls = [{"id": "c", "function": {"name": "add", "arguments": SUM}}] * 2
    body = {
        "choices": [{"message": {"content": None, "tool_calls": calls}}],
        "usage": {"prompt_tokens": 7},
    }
    with ScriptedServer(
        [Raw(json.dumps(body), headers={"Content-Type": "application/json"})]
    ) as server:
        reply = await ask(server)
    assert (calls_of(reply.message), reply.usage.input_tokens) == ([ADD, ADD], 7)
