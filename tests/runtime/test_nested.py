"""An agent that a user's function runs is a child, and so is each task of a map."""

import asyncio
import threading

import pytest
from pydantic import BaseModel

from untildone import Agent, Budget, ToolContext, Workflow, tool
from untildone.core.errors import ModelError
from untildone.runtime import Runtime
from untildone.testing import ScriptedModel, call
from untildone.workflow import END, START

CAP = Budget(usd=0.10)


def priced(script, **options):
    """A cent a request."""
    return ScriptedModel(script, tokens=(1000, 0), price=(10, 0), **options)


def echo():
    return Agent(priced(lambda request: request.messages[0].text), journal=":memory:")


def ways_to_spend(inner):
    async def awaiting() -> bool:
        return all([await inner.run(f"t{n}") for n in range(100)])

    def in_a_thread() -> bool:
        return all(inner.run_sync(f"t{n}") for n in range(100))

    async def blocking_the_loop() -> bool:
        return in_a_thread()

    async def in_a_group() -> bool:
        async with asyncio.TaskGroup() as group:
            for n in range(30):
                group.create_task(inner.run(f"t{n}"))
        return True

    async def streaming() -> bool:
        return all([event for n in range(100) async for event in inner.stream(f"t{n}")])

    async def mapping() -> bool:
        return all(await inner.map([f"t{n}" for n in range(100)]))

    return locals()


WAYS = ["awaiting", "in_a_thread", "blocking_the_loop", "in_a_group", "streaming", "mapping"]


@pytest.mark.parametrize("way", WAYS)
async def test_agent_in_a_tool_is_held_to_the_cap(way):
    inner = echo()
    outcome = await Agent(priced([call(way), "done"]), [ways_to_spend(inner)[way]]).run(
        "go", budget=CAP
    )
    assert (outcome.status, outcome.reason, outcome.usage.usd) == ("stopped", "cost", 0.10)
    assert len(inner.model.requests) == 9


async def test_agent_in_a_check_is_held_to_the_cap_and_resumes_without_repeats():
    inner = echo()
    agent = Agent(priced(["done"]), until=lambda attempt: ways_to_spend(inner)["in_a_thread"]())
    outcome = await agent.run("go", budget=CAP)
    assert (outcome.reason, outcome.usage.usd) == ("cost", 0.10)
    outcome = await agent.resume(outcome.run, budget=Budget(usd=2, steps=200))
    assert (outcome.status, outcome.usage.usd, len(inner.model.requests)) == ("passed", 1.01, 100)


async def test_agent_in_a_node_is_held_to_the_cap():
    class State(BaseModel):
        pass

    flow, inner = Workflow(State), echo()
    flow.node(lambda state: ways_to_spend(inner)["in_a_thread"]() and {}, name="work")
    flow.edge(START, "work", END)
    outcome = await flow.run({}, budget=CAP)
    assert (outcome.reason, outcome.usage.usd) == ("cost", 0.10)


@tool(ask=True)
def pay(context: ToolContext) -> str:
    return f"paid by {context.deps} for {context.metadata}"


def payer():
    def script(request):
        return request.messages[-1].text if len(request.messages) > 1 else call("pay")

    return Agent(ScriptedModel(script), [pay], journal=":memory:")


async def test_tool_can_decide_for_its_child_and_talk_to_it():
    inner = payer()

    async def work() -> str:
        waiting = await inner.run("Pay", metadata={"b": 2})
        paid = await inner.approve(waiting.run)
        return f"{paid.answer}, {(await inner.resume(paid.run, 'again')).answer}"

    agent = Agent(ScriptedModel([call("work"), "done"]), [work])
    outcome = await agent.run("go", deps="ann", metadata={"a": 1})
    assert agent.model.requests[1].messages[-1].text == "paid by ann for {'a': 1, 'b': 2}, again"
    assert outcome.usage.steps == 5


async def test_approval_below_a_repeatable_tool_surfaces():
    inner = payer()

    @tool(safe_to_repeat=True)
    async def work() -> str:
        return (await inner.run("Pay")).answer

    agent = Agent(ScriptedModel([call("work"), "done"]), [work])
    outcome = await agent.run("go")
    assert [each.tool for each in outcome.pending] == ["pay"]
    await agent.approve(outcome.run)
    assert agent.model.requests[1].messages[-1].text == "paid by None for {}"


async def test_cancel_reaches_a_child_in_a_thread():
    began, ended = threading.Event(), threading.Event()
    inner = Agent(ScriptedModel(lambda request: began.set() or "late", delay=60))

    def work() -> None:
        try:
            inner.run_sync("wait")
        finally:
            ended.set()

    running = asyncio.ensure_future(Agent(ScriptedModel([call("work")]), [work]).run("go"))
    await asyncio.to_thread(began.wait, 20)
    running.cancel()
    await asyncio.wait([running])
    assert await asyncio.to_thread(ended.wait, 20)
    [root] = await Runtime().journal.runs()
    assert [each.status for each in await Runtime().journal.runs(parent=root.run)] == [
        "interrupted"
    ]


async def test_thread_that_outlives_its_run_starts_no_child():
    inner, began, cancelled, ended = echo(), *(threading.Event() for _ in range(3))

    def work() -> None:
        began.set()
        try:
            cancelled.wait(20)
            inner.run_sync("late")
        finally:
            ended.set()

    running = asyncio.ensure_future(Agent(ScriptedModel([call("work")]), [work]).run("go"))
    await asyncio.to_thread(began.wait, 20)
    running.cancel()
    await asyncio.wait([running])
    cancelled.set()
    assert await asyncio.to_thread(ended.wait, 20)
    [root] = await Runtime().journal.runs()
    assert (root.status, inner.model.requests) == ("interrupted", [])


async def test_map_keeps_the_order_and_survives_failures():
    def script(request):
        return ModelError("down") if request.messages[0].text == "2" else request.messages[0].text

    seen, agent = [], Agent(ScriptedModel(script), output=int)
    tasks = ["1", "2", "", ("4", "/no/such.pdf"), ("5", b"%PDF-1.4")]
    outcomes = await agent.map(tasks, concurrency=3, progress=lambda *counts: seen.append(counts))
    assert [each.output for each in outcomes] == [1, None, None, None, 5]
    assert [each.status for each in outcomes] == ["answered", *["failed"] * 3, "answered"]
    assert "cannot be attached" in outcomes[3].detail
    assert seen == [(n, 5) for n in range(1, 6)]
    assert await agent.map([]) == []


@pytest.mark.parametrize("key", [None, "batch"])
async def test_map_stops_at_its_cap_and_continues_under_a_higher_one(key):
    agent, tasks = echo(), [f"t{n}" for n in range(15)]
    outcomes = await agent.map(tasks, concurrency=4, budget=CAP, key=key)
    assert (
        sorted(each.reason or each.status for each in outcomes) == ["answered"] * 10 + ["cost"] * 5
    )
    outcomes = await agent.map(tasks, budget=Budget(usd=1), key=key)
    assert ([each.answer for each in outcomes], len(agent.model.requests)) == (tasks, 15)
    await agent.map(tasks, budget=Budget(usd=1), key=key)
    assert len(agent.model.requests) == (15 if key else 30)


async def test_waiting_task_of_a_map_is_decided_by_its_own_id():
    agent = payer()
    first, second = await agent.map(["a", "b"], deps="ann", key="k")
    assert (await agent.approve(second.run, deps="ann")).answer == "paid by ann for {}"
    assert (await agent.get(first.run)).reason == "approval"
