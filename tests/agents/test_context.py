"""Whose run it is: deps, metadata, keys, and runs as data."""

import asyncio
import json
from dataclasses import dataclass

import pytest
from pydantic import BaseModel

from tests.support.server import ScriptedServer
from untildone import Agent, RunConflict, RunNotFound, SetupError, ToolContext, Workflow, tool
from untildone.agents.live import LiveAgent
from untildone.restore import Policy, restore
from untildone.runtime import Runtime
from untildone.testing import ScriptedModel, call
from untildone.web.served import ServedAgent
from untildone.workflow import END, START


@dataclass
class Account:
    name: str
    limit: int = 100
    paid: int = 0


@tool(ask=lambda amount, context: amount > context.deps.limit)
async def refund(amount: int, context: ToolContext[Account], note: str = "") -> str:
    context.deps.paid += amount
    return f"Paid {amount} to {context.metadata['user']}{note}"


def clerk(amount, **options):
    def script(request):
        last = request.messages[-1]
        return last.text if hasattr(last, "call") else call("refund", amount=amount, note="!")

    return Agent(ScriptedModel(script), [refund], **options)


def of(account):
    return {"deps": account, "metadata": {"user": account.name}}


async def test_runs_at_once_each_have_their_own_deps_and_metadata():
    agent = clerk(
        50,
        instructions=lambda context: f"You serve {context.deps.name}.",
        until=lambda attempt: (
            attempt.deps.paid == 50 and attempt.metadata["user"] in attempt.answer
        ),
    )
    ann, bob = Account("ann"), Account("bob", limit=10)
    first, second = await asyncio.gather(*(agent.run("Refund", **of(each)) for each in (ann, bob)))
    assert (first.status, first.answer, ann.paid) == ("passed", "Paid 50 to ann!", 50)
    assert (second.reason, bob.paid) == ("approval", 0)
    assert {request.system for request in agent.model.requests} == {
        "You serve ann.",
        "You serve bob.",
    }


async def test_run_with_deps_is_refused_without_them():
    bob = Account("bob", limit=10)
    run = (await clerk(50).run("Refund", **of(bob))).run
    for attempt in (clerk(50).approve(run), clerk(50).deny(run), clerk(50).resume(run, "Hi")):
        with pytest.raises(SetupError, match="pass deps= again"):
            await attempt
    with pytest.raises(RunNotFound):
        await clerk(50).approve(run[:6], deps=bob)
    assert (await clerk(50).approve(run, deps=bob)).answer == "Paid 50 to bob!"


@pytest.mark.parametrize("name", ["instructions", "before_step"])
async def test_run_with_a_function_is_refused_where_that_is_absent(name):
    model = ScriptedModel(["Hi"])
    function = {"instructions": lambda context: "Be brief.", "before_step": lambda step: None}[name]
    run = (await Agent(model, **{name: function}).run("go")).run
    state = await Runtime().state(run)
    with pytest.raises(SetupError, match=f"{name} function"):
        await Agent(model).resume(run, "More")
    with pytest.raises(SetupError, match=f"{name} function"):
        restore(state, Policy())
    assert f"{name} function" in ServedAgent(LiveAgent(model)).obstacle(state)


async def test_children_inherit_deps_and_metadata():
    class State(BaseModel):
        said: str = ""

    flow = Workflow(State)
    flow.agent("clerk", clerk(5), task="Refund", into="said")
    flow.edge(START, "clerk", END)
    script = [call("clerk", task="Refund"), call("State"), "Done"]
    boss, ann = (
        Agent(ScriptedModel(script), [clerk(7).as_tool("clerk"), flow.as_tool()]),
        Account("ann"),
    )
    await boss.run("go", **of(ann))
    assert (await flow.run({}, **of(ann))).output.said == "Paid 5 to ann!"
    assert ann.paid == 17


@pytest.mark.parametrize("metadata", [{"db": object()}, ["ann"], {1: 2}, {"big": "x" * 70_000}])
async def test_metadata_that_cannot_be_stored_is_refused(metadata):
    with pytest.raises(SetupError, match="metadata"):
        await Agent(ScriptedModel([])).run("go", metadata=metadata)


async def test_same_key_gives_the_same_run_and_pays_once():
    agent = Agent(ScriptedModel(["one"], delay=0.05))
    outcomes = await asyncio.gather(*(agent.run("go", key="k") for _ in range(3)))
    [*_, streamed] = [event async for event in agent.stream("go", key="k")]
    assert {(each.run, each.answer) for each in (*outcomes, streamed)} == {(streamed.run, "one")}
    assert len(agent.model.requests) == 1
    for other in ({"task": "stop"}, {"task": "go", "metadata": {"user": "bob"}}):
        with pytest.raises(RunConflict, match="another request"):
            await agent.run(**other, key="k")


async def test_key_continues_a_run_that_was_cut_off():
    stream = Agent(ScriptedModel(["never"], delay=60)).stream("go", key="k")
    run = (await anext(stream)).run
    await stream.aclose()
    outcome = await Agent(ScriptedModel(["hi"])).run("go", key="k")
    assert (outcome.run, outcome.answer) == (run, "hi")


async def test_api_key_and_headers_are_sent_and_never_stored(home):
    with ScriptedServer(["Hi."]) as server:
        secret = {"api_key": "sk-tenant-123456", "headers": {"X-Tenant": "tenant-654321"}}
        outcome = await Agent("compatible:m", base_url=server.url, **secret).run("Hello")
    sent = {name.lower(): value for name, value in server.requests[0].headers.items()}
    assert (outcome.answer, sent["authorization"]) == ("Hi.", "Bearer sk-tenant-123456")
    assert sent["x-tenant"] == "tenant-654321"
    assert not any(b"tenant-" in file.read_bytes() for file in home.rglob("*") if file.is_file())
    with pytest.raises(SetupError, match="Give api_key= to it"):
        Agent(ScriptedModel([]), api_key="sk-tenant-123456")


async def test_runs_are_read_listed_and_deleted_by_whole_ids():
    agent = clerk(50)
    done = await agent.run("Refund", **of(Account("ann")))
    waiting = await agent.run("Refund", **of(Account("bob", limit=1)))
    assert await agent.get(done.run) == done
    assert [each.run for each in await agent.runs(status="waiting")] == [waiting.run]
    assert [each.run for each in await agent.runs(metadata={"user": "ann"})] == [done.run]
    methods = [agent.get, agent.messages, agent.delete, agent.replay, agent.diff, agent.undo]
    for method in (*methods, lambda run: anext(agent.approve_stream(run))):
        for prefix in (done.run[:-1], "", "\0"):
            with pytest.raises(RunNotFound):
                await method(prefix)
    await agent.delete(done.run)
    assert [each.run for each in await agent.runs()] == [waiting.run]


async def test_working_run_has_no_outcome_and_cannot_be_deleted():
    agent = Agent(ScriptedModel(["hi"], delay=60))
    stream = agent.stream("go")
    run = (await anext(stream)).run
    assert await agent.get(run) is None
    with pytest.raises(RunConflict):
        await agent.delete(run)
    await stream.aclose()


async def test_exported_messages_start_another_run():
    agent = clerk(50)
    first = await agent.run("Refund", **of(Account("ann")), attachments=[b"%PDF-1.4"])
    history = json.loads(json.dumps(await agent.messages(first.run)))
    assert [each["role"] for each in history] == ["user", "assistant", "tool", "assistant"]
    other = Agent(ScriptedModel(["You are welcome."]))
    await other.run("Thanks", history=history)
    assert other.model.requests[0].messages[:3] == agent.model.requests[1].messages
    assert other.model.requests[0].messages[0].files[0].data == b"%PDF-1.4"


async def test_call_without_a_result_gets_one_in_a_history():
    agent, other = clerk(50), Agent(ScriptedModel(["Hi"]))
    waiting = await agent.run("Refund", **of(Account("bob", limit=1)))
    await other.run("Hello", history=await agent.messages(waiting.run))
    assert "no result" in other.model.requests[0].messages[2].text


@pytest.mark.parametrize(
    "message",
    [
        "Hi",
        {"role": "system", "content": "Hi"},
        {"role": "user", "content": 3},
        {"role": "user"},
        {"role": "assistant", "content": "Hi", "tool_calls": []},
        {"role": "tool", "call": "c1", "name": "f", "content": "3"},
    ],
)
async def test_bad_history_names_the_message(message):
    with pytest.raises(SetupError, match="Message 1 of the history"):
        await Agent(ScriptedModel([])).run("go", history=[message])


async def test_approval_can_change_the_arguments():
    agent, bob = clerk(50), Account("bob", limit=1)
    run = (await agent.run("Refund", **of(bob))).run
    with pytest.raises(SetupError, match="do not fit refund"):
        await agent.approve(run, arguments={"amout": 20}, deps=bob)
    events = [e async for e in agent.approve_stream(run, arguments={"amount": 20}, deps=bob)]
    assert bob.paid == 20
    assert events[-1].answer == (
        'The user changed the arguments to {"amount":20,"note":"!"}.\nPaid 20 to bob!'
    )


def test_decisions_can_block():
    agent, bob = clerk(50), Account("bob", limit=1)
    first, second = (agent.run_sync("Refund", **of(bob)).run for _ in range(2))
    assert "Too much" in agent.deny_sync(first, reason="Too much", deps=bob).answer
    assert (agent.approve_sync(second, deps=bob).status, bob.paid) == ("answered", 50)


async def test_isolated_work_is_applied_undone_and_never_deleted_unseen(tmp_path):
    script = [call("write_file", path="a.txt", content="new\n"), "Done"]
    agent = Agent(ScriptedModel(script), ["files"], workspace=tmp_path, isolate=True)
    run = (await agent.run("Write")).run
    assert "+new" in await agent.diff(run) and "`a.txt` (added)" in await agent.report(run)
    with pytest.raises(RunConflict, match="never applied"):
        await agent.delete(run)
    for change, exists in ((agent.apply, True), (agent.undo, False), (agent.redo, True)):
        assert (await change(run), (tmp_path / "a.txt").exists()) == (["a.txt"], exists)
    await agent.delete(run)
    assert (await agent.runs(), (tmp_path / "a.txt").read_text()) == ([], "new\n")
