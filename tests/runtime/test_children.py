import asyncio

import pytest

from untildone import Agent, Budget, tool
from untildone.core.errors import FatalToolError
from untildone.core.permissions import Permissions
from untildone.runtime import Runtime
from untildone.testing import ScriptedModel, call


def echo(n: int) -> int:
    return n


def parent_of(child, count=1, **options):
    calls = [call("delegate", task=f"part {n}") for n in range(count)]
    model = ScriptedModel([calls, "ok"], tokens=(0, 0), price=(1, 1))
    return Agent(model, [child.as_tool()], **options), model


def spender(steps, **options):
    def script(request):
        done = len(request.messages) // 2
        return call("echo", n=done) if done < steps - 1 else "done"

    model = ScriptedModel(script, tokens=(30_000, 0), price=(1, 1), delay=0.01)
    return Agent(model, [echo], **options), model


async def test_twenty_concurrent_children_keep_to_the_cap_and_go_on_under_a_higher_one():
    child, model = spender(3)
    parent, _ = parent_of(child, 20)
    outcome = await parent.run("go", budget=Budget(usd=0.5))
    assert (outcome.status, outcome.reason) == ("stopped", "cost")
    assert (outcome.usage.usd, len(model.requests)) == (0.51, 17)
    outcome = await parent.resume(outcome.run, budget=Budget(usd=5))
    assert (outcome.status, outcome.usage.usd, len(model.requests)) == ("answered", 1.8, 60)


async def test_children_overlap_while_the_budget_has_room():
    everyone = asyncio.Barrier(5)

    class Waiting(ScriptedModel):
        async def reply(self, request, emit):
            await everyone.wait()
            return await super().reply(request, emit)

    parent, _ = parent_of(Agent(Waiting(["done"] * 5)), 5)
    assert (await parent.run("go", budget=Budget(seconds=30))).status == "answered"


async def test_grandchild_is_charged_to_every_ancestor():
    middle, _ = parent_of(spender(50)[0])
    outcome = await parent_of(middle)[0].run("go", budget=Budget(steps=7))
    [child] = await Runtime().journal.runs(parent=outcome.run)
    assert (outcome.reason, outcome.usage.steps, child.usage.steps) == ("steps", 7, 6)


async def test_childs_own_limit_is_a_result_for_the_parent():
    parent, model = parent_of(spender(50, budget=Budget(steps=2))[0])
    assert (await parent.run("go")).status == "answered"
    assert "stopped (steps)" in model.requests[-1].messages[-1].text


async def test_child_without_a_price_cannot_spend_under_a_cap():
    unpriced = ScriptedModel(["done"])
    parent, model = parent_of(Agent(unpriced))
    await parent.run("go", budget=Budget(usd=1))
    assert not unpriced.requests and "No price" in model.requests[-1].messages[-1].text


async def test_approvals_of_children_surface_on_the_root():
    paid = []

    def pay(task: str) -> None:
        paid.append(task)

    def script(request):
        return "done" if len(request.messages) > 1 else call("pay", task=request.messages[0].text)

    parent, _ = parent_of(Agent(ScriptedModel(script), [pay]), 3, ask=["pay"])
    outcome = await parent.run("go")
    assert [p.arguments["task"] for p in outcome.pending] == ["part 0", "part 1", "part 2"]
    outcome = await parent.deny(outcome.run, outcome.pending[1].id)
    assert (len(outcome.pending), paid) == (2, [])
    outcome = await parent.approve(outcome.run, outcome.pending[0].id, always=True)
    assert (outcome.status, sorted(paid)) == ("answered", ["part 0", "part 2"])


async def test_question_of_a_child_is_answered_at_the_root():
    model = ScriptedModel([call("ask_user", question="Colour?"), "done"])
    parent, _ = parent_of(Agent(model, ["ask_user"]))
    waiting = await parent.run("go")
    assert waiting.detail == "Colour?"
    assert (await parent.resume(waiting.run, "Red")).status == "answered"
    assert model.requests[-1].messages[-1].text == "Red"


async def test_parents_time_limit_stops_a_child_and_leaves_it_to_be_resumed():
    calls = []

    @tool(safe_to_repeat=True)
    async def slow() -> None:
        calls.append(1)
        await asyncio.sleep(60 if len(calls) == 1 else 0)

    parent, model = parent_of(Agent(ScriptedModel([call("slow"), "child done"]), [slow]))
    stopped = await parent.run("go", budget=Budget(seconds=1))
    assert stopped.reason == "time"
    await parent.resume(stopped.run, budget=Budget(seconds=100))
    assert model.requests[-1].messages[-1].text == "child done"


async def test_depth_is_bounded():
    innermost = ScriptedModel(["done"])
    agent = Agent(innermost)
    for _ in range(6):
        agent, _ = parent_of(agent)
    assert (await agent.run("go")).status == "answered"
    assert not innermost.requests


def test_child_can_only_narrow_permissions():
    parent = Permissions("/w", ask=("a",), protect=("t",), readable=("/data",), hosts=("h",))
    greedy = Permissions(
        approve_all=True, network=True, readable=("/", "/data/x"), writable=("/",), hosts=("i",)
    )
    assert greedy.within(parent) == Permissions("/w", ("a",), protect=("t",), readable=("/data/x",))
    with pytest.raises(FatalToolError, match="parent's workspace"):
        Permissions("/").within(parent)


async def test_call_in_doubt_surfaces_from_a_child_that_ran_out_of_its_own_time():
    async def pay() -> None:
        await asyncio.sleep(60)

    parent, model = parent_of(Agent(ScriptedModel([call("pay")]), [pay], budget=Budget(seconds=1)))
    waiting = await parent.run("go")
    assert (waiting.reason, waiting.pending[0].tool) == ("in_doubt", "pay")
    assert (await parent.deny(waiting.run)).status == "answered"
    assert "may or may not" in model.requests[-1].messages[-1].text
