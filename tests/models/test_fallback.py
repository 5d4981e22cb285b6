import pytest

from tests.models.react.toolbox import add
from tests.support.server import ScriptedServer
from untildone import Agent
from untildone.events import Progress, ToolFinished

CALL = '{"name": "add", "arguments": {"a": 1, "b": 2}}'
ACTION = 'Action: add\nAction Input: {"a": 1, "b": 2}'


async def run(script, **settings):
    with ScriptedServer(script, tokens=(100, 10)) as server:
        agent = Agent("compatible:m", [add], base_url=server.url, **settings)
        return [event async for event in agent.stream("1 + 2?")], server.requests


@pytest.mark.parametrize(
    "written",
    [
        f"I will add them.\n<tool_call>\n{CALL}\n</tool_call>",
        f"[TOOL_CALLS][{CALL}]",
        CALL,
    ],
)
async def test_a_model_that_writes_its_call_as_text_twice_is_changed_to_react(written):
    events, requests = await run([written, written, ACTION, "Final Answer: 3"])
    assert ["tools" in request for request in requests] == [True, True, False, False]
    assert "did not run" in requests[1]["messages"][-1]["content"]
    assert [message["role"] for message in requests[2]["messages"]] == ["system", "user"]
    assert [event.result for event in events if isinstance(event, ToolFinished)] == ["3"]
    assert any("so it uses ReAct" in e.label for e in events if isinstance(e, Progress))
    assert (events[-1].answer, events[-1].usage.input_tokens) == ("3", 400)


async def test_one_slip_is_corrected_and_the_calls_stay_native():
    events, requests = await run([CALL, "It is 3."])
    assert events[-1].answer == "It is 3."
    assert all("tools" in request for request in requests)


async def test_the_native_protocol_is_never_left():
    events, requests = await run([CALL] * 10, protocol="native")
    assert events[-1].reason == "errors"
    assert all("tools" in request for request in requests)
