import asyncio
import operator
import random
from datetime import date
from typing import Annotated, TypedDict

import pytest
from pydantic import BaseModel

from untildone import Agent, Budget, UntildoneError
from untildone.testing import ScriptedModel, call
from untildone.workflow import END, START, Workflow, append


class State(BaseModel):
    text: str
    count: int = 0
    due: date | None = None
    log: Annotated[list[str], append] = []
    total: Annotated[int, operator.add] = 0


def flow_of(*names, **nodes):
    flow = Workflow(State)
    for name in names:
        flow.node(lambda _, name=name: {"log": name}, name=name)
    for name, function in nodes.items():
        flow.node(function, name=name)
    return flow


@pytest.mark.parametrize(("remember", "seen"), [(False, ["2"]), (True, ["0", "a", "1", "b", "2"])])
async def test_agent_in_a_cycle_can_keep_its_conversation(remember, seen):
    model, flow = ScriptedModel(["a", "b", "c"]), flow_of(count=lambda s: {"count": s.count + 1})
    flow.agent("write", Agent(model), task="{count}", into="text", remember=remember)
    flow.edge(START, "write", "count")
    flow.branch("count", lambda state: state.count < 3, {True: "write", False: END})
    assert (await flow.run({"text": ""})).output.text == "c"
    assert [message.text for message in model.requests[-1].messages] == seen


async def test_updates_are_typed_and_reduced():
    async def second(state):
        return {"total": 2, "log": [state.due.isoformat()]}

    flow = flow_of(first=lambda _: {"due": date(2030, 1, 2), "total": 1}, second=second)
    flow.edge(START, "first", "second", END)
    outcome = await flow.run({"text": "x"})
    assert outcome.output == State(text="x", due=date(2030, 1, 2), log=["2030-01-02"], total=3)


async def test_branches_overlap_and_join_once_in_a_fixed_order():
    quick_done = asyncio.Event()

    async def slow(_):
        await asyncio.wait_for(quick_done.wait(), 20)
        return {"log": "slow"}

    async def quick(_):
        quick_done.set()
        return {"log": "quick"}

    flow = flow_of("more", "join", slow=slow, quick=quick)
    flow.edge(START, ["quick", "slow"])
    flow.edge("quick", "more", "join", END)
    flow.edge("slow", "join")
    assert (await flow.run(State(text=""))).output.log == ["slow", "quick", "more", "join"]


async def test_cycle_stops_at_the_limit_and_goes_on_without_repeating():
    seen = []
    flow = flow_of(up=lambda state: seen.append(state.count) or {"count": state.count + 1})
    flow.edge(START, "up")
    flow.branch("up", lambda state: state.count < 6, {True: "up", False: END})
    stopped = await flow.run({"text": ""}, budget=Budget(steps=4))
    assert (stopped.status, stopped.reason, seen) == ("stopped", "steps", [0, 1, 2, 3])
    outcome = await flow.resume(stopped.run, budget=Budget(steps=10))
    assert (outcome.output.count, seen) == (6, [0, 1, 2, 3, 4, 5])


async def test_random_branch_is_the_same_after_a_resume():
    ran = []
    flow = flow_of(**{name: lambda _, name=name: ran.append(name) for name in "abcdefgh"})
    flow.question("wait", "Go on?", into="text")
    flow.branch(START, lambda _: random.choice("abcdefgh"), list("abcdefgh"))
    flow.edge(list("abcdefgh"), "wait", END)
    run = (await flow.run({"text": ""})).run
    for n in range(5):
        await flow.resume(run, budget=Budget(steps=50 + n))
    assert len(ran) == 1


async def test_failed_node_alone_runs_again():
    ran = []

    def flaky(_):
        ran.append("flaky")
        return {"count": 1 // (len(ran) - 2)}

    flow = flow_of(first=lambda _: ran.append("first"), flaky=flaky)
    flow.edge(START, "first", "flaky", END)
    failed = await flow.run({"text": ""})
    assert failed.status == "failed" and "flaky raised ZeroDivisionError" in failed.detail
    assert (await flow.resume(failed.run)).output.count == 1
    assert ran == ["first", "flaky", "flaky"]


async def test_node_cut_off_is_in_doubt_and_a_denial_goes_on_without_it():
    async def send(_):
        await asyncio.sleep(60)

    flow = flow_of("after", send=send)
    flow.edge(START, "send", "after", END)
    run = (await flow.run({"text": ""}, budget=Budget(seconds=0.5))).run
    assert (await flow.resume(run, budget=Budget(seconds=100))).reason == "in_doubt"
    assert (await flow.deny(run)).output.log == ["after"]


async def test_node_waits_for_approval_and_a_denial_ends_the_run():
    flow = flow_of("after")
    flow.node(lambda _: {"log": "paid"}, name="pay", ask=lambda state: state.count > 100)
    flow.edge(START, "pay", "after", END)
    assert (await flow.run({"text": "", "count": 1})).status == "answered"
    waiting = await flow.run({"text": "", "count": 500})
    assert waiting.pending[0].arguments["count"] == 500
    assert (await flow.deny(waiting.run, reason="No.")).status == "failed"
    again = await flow.resume(waiting.run)
    assert (await flow.approve(again.run, again.pending[0].id)).output.log == ["paid", "after"]


async def test_question_is_asked_again_until_the_reply_fits():
    flow = flow_of()
    flow.question("how_many", "How many {text}?", into="count")
    flow.edge(START, "how_many", END)
    waiting = await flow.run({"text": "pears"})
    assert (waiting.reason, waiting.detail) == ("question", "How many pears?")
    assert "valid integer" in (await flow.resume(waiting.run, "lots")).detail
    assert (await flow.resume(waiting.run, "7")).output.count == 7


async def test_agent_node_has_its_checks_the_budget_and_its_approvals():
    def look() -> str:
        return "seen"

    model = ScriptedModel([call("look"), "wrong", "right"], tokens=(10, 0))
    flow = flow_of()
    agent = Agent(model, [look], ask="look", budget=Budget(attempts=1))
    flow.agent("work", agent, task="Do {text}", into="log", until=lambda a: a.answer == "right")
    flow.edge(START, "work", END)
    waiting = await flow.run({"text": "it"})
    unmet = await flow.approve(waiting.run)
    assert (unmet.status, unmet.checks[0].passed) == ("unmet", False)
    outcome = await flow.resume(waiting.run)
    assert (outcome.output.log, outcome.usage.tokens) == (["right"], 30)
    assert model.requests[0].messages[0].text == "Do it"


async def test_workflow_is_an_agents_tool():
    flow = flow_of(measure=lambda state: {"count": len(state.text)})
    flow.edge(START, "measure", END)
    model = ScriptedModel(
        [call("measure", text="pear", count=9), call("measure", text="pear"), "4"]
    )
    await Agent(model, [flow.as_tool("measure")]).run("go")
    assert "Bad arguments" in model.requests[1].messages[-1].text
    assert '"count":4' in model.requests[2].messages[-1].text


@pytest.mark.parametrize(
    ("paths", "mistake"),
    [
        ([(START, "one", "tow", END)], "'tow', which is no node. Did you mean two"),
        ([(START, "one", END), ("two", END)], "two is unreachable"),
        ([(START, "one", "two")], "no way from two to the end"),
        ([("one", "two", END)], "no first node"),
        ([(START, "one", "two", ["one", END])], "can never end"),
    ],
)
async def test_mistake_in_the_graph_is_named_before_anything_runs(paths, mistake, home):
    flow = flow_of("one", "two")
    for path in paths:
        flow.edge(*path)
    with pytest.raises(UntildoneError, match=mistake):
        await flow.run({"text": ""})


def test_declared_clash_is_named_before_anything_runs():
    class Counted(TypedDict):
        count: int

    def count(_) -> Counted: ...

    flow = flow_of(left=count, right=count)
    flow.edge(START, ["left", "right"], END)
    with pytest.raises(UntildoneError, match="left and right run in parallel and both write"):
        flow.mermaid()
    with pytest.raises(UntildoneError, match="Did you mean count"):
        flow.question("ask", "?", into="cuont")


async def test_undeclared_clash_is_found_even_when_the_branches_differ_in_length():
    flow = flow_of("detour", left=lambda _: {"count": 1}, right=lambda _: {"count": 2})
    flow.edge(START, "left", END)
    flow.edge(START, "detour", "right", END)
    outcome = await flow.run({"text": ""})
    assert outcome.status == "failed" and "left and right" in outcome.detail


@pytest.mark.parametrize(
    ("update", "fault"),
    [({"cuont": 1}, "Did you mean count"), ({"count": "x"}, "valid integer"), (3, "Return a dict")],
)
async def test_bad_update_names_the_node(update, fault):
    flow = flow_of(bad=lambda _: update)
    flow.edge(START, "bad", END)
    detail = (await flow.run({"text": ""})).detail
    assert "Node bad" in detail and fault in detail
