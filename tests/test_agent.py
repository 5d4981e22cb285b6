import asyncio
import inspect

import anyio
import pytest

from tests.support.server import ScriptedServer
from untildone import Agent, UntildoneError
from untildone.core import feed
from untildone.core.settings import MODEL_SETTINGS
from untildone.events import Delta
from untildone.runtime import Runtime
from untildone.testing import ScriptedModel, call


def add(a: int, b: int) -> int:
    return a + b


async def test_stream_gives_typed_events_and_ends_with_the_outcome():
    agent = Agent(ScriptedModel([call("add", a=1, b=2), "3"]), [add])
    events = [event async for event in agent.stream("1+2?")]
    assert " ".join(event.type for event in events) == (
        "run_started configured replied tool_started tool_finished delta replied outcome"
    )
    stored = await Runtime().journal.read(events[0].run)
    assert stored == [event for event in events if event.type != "delta"]


async def test_slow_listener_misses_no_stored_event(monkeypatch):
    monkeypatch.setattr(feed, "BACKLOG", 3)
    agent = Agent(ScriptedModel([*(call("add", a=n, b=0) for n in range(20)), "ok"]), [add])
    seen = []
    async for event in agent.stream("go"):
        await asyncio.sleep(0.002)
        seen += [] if isinstance(event, Delta) else [event.seq]
    assert seen == list(range(1, 65))


def test_run_sync_works_with_and_without_a_running_loop():
    agent = Agent(ScriptedModel(["one", "two"]))

    async def in_a_notebook():
        return agent.resume_sync(first.run, "again")

    first = agent.run_sync("go")
    assert (first.answer, asyncio.run(in_a_notebook()).answer) == ("one", "two")


async def test_memory_journal_leaves_nothing_on_disk(home):
    outcome = await Agent(ScriptedModel(["hi"]), journal=":memory:").run("go")
    assert outcome.answer == "hi" and not list(home.iterdir())


async def test_cancelling_the_caller_interrupts_the_run():
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(Agent(ScriptedModel(["hi"], delay=60)).run("go"), 0.2)
    [summary] = await Runtime().journal.runs()
    assert summary.status == "interrupted"
    assert (await Agent(ScriptedModel(["hi"])).resume(summary.run)).answer == "hi"


async def test_cancel_scope_of_a_web_framework_interrupts_the_run():
    agent = Agent(ScriptedModel(["hi"], delay=60))
    with anyio.CancelScope() as scope:
        async for event in agent.stream("go"):
            if event.type == "configured":
                scope.cancel()
    async with asyncio.timeout(30):
        while not (outcome := await agent.get(event.run)):
            await asyncio.sleep(0.01)
    assert outcome.status == "interrupted"


async def test_leaving_a_stream_interrupts_the_run():
    stream = Agent(ScriptedModel(["hi"], delay=60)).stream("go")
    started = await anext(stream)
    await stream.aclose()
    assert (await Runtime().journal.summary(started.run)).status == "interrupted"


async def test_second_driver_is_told_so_and_can_cancel():
    stream = Agent(ScriptedModel(["hi"], delay=60)).stream("go")
    run, other = (await anext(stream)).run, Agent(ScriptedModel([]))
    with pytest.raises(UntildoneError, match="already being driven"):
        await other.resume(run)
    assert (await other.cancel(run)).status == "interrupted"
    assert [event async for event in stream][-1].status == "interrupted"


async def test_resume_names_the_tool_that_is_missing():
    outcome = await Agent(ScriptedModel([call("add", a=1, b=2)]), [add], ask="add").run("go")
    with pytest.raises(UntildoneError, match="function add"):
        await Agent(ScriptedModel([])).approve(outcome.run)


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"tools": [add, add]}, "Two tools are named add"),
        ({"tools": ["file"]}, "Did you mean files"),
        ({"tools": [3]}, "no tool"),
        ({"until": [3]}, "no check"),
        ({"until": lambda: True}, "takes the attempt"),
        ({"ask": [add]}, "names or paths as text"),
        ({"ask": True}, "names or paths as text"),
        ({"budget": 20}, "no budget"),
        ({"price": (1, 2)}, "Give price= to it"),
        ({"workspace": "/no/such/folder"}, "is no folder"),
    ],
)
def test_wrong_argument_says_what_to_do(options, advice):
    with pytest.raises(UntildoneError, match=advice):
        Agent(ScriptedModel([]), **options)


def test_every_model_setting_is_an_argument():
    assert Agent("ollama:m", reasoning_effort="low")._live.spec.model.reasoning_effort == "low"
    assert MODEL_SETTINGS.keys() <= inspect.signature(Agent).parameters.keys()
    with pytest.raises(TypeError, match="temprature"):
        Agent("ollama:m", temprature=1)


async def test_setting_that_the_table_marks_as_sent_reaches_the_server():
    with ScriptedServer(["Hi."]) as server:
        await Agent("compatible:m", base_url=server.url, top_p=0.5).run("Hello")
    assert server.requests[0]["top_p"] == 0.5
