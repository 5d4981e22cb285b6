import asyncio

import pytest

from untildone import Agent, Budget, FatalToolError, UntildoneError, tool
from untildone.testing import ScriptedModel, call


@pytest.fixture
def paid():
    return []


@pytest.fixture
def payer(paid):
    @tool(ask=True)
    async def pay(amount: int) -> str:
        paid.append(amount)
        if amount < 0 and paid.count(amount) == 1:
            await asyncio.sleep(60)
        return "paid"

    def make(*script):
        model = ScriptedModel([*script, "ok"])
        return Agent(model, [pay, "ask_user"]), model

    return make


async def test_nothing_runs_until_it_is_approved(payer, paid):
    agent, _ = payer(call("pay", amount=5))
    waiting = await agent.run("go")
    assert (waiting.reason, waiting.pending[0].arguments) == ("approval", {"amount": 5})
    assert (await agent.resume(waiting.run)).status == "waiting"
    assert paid == []
    assert (await agent.approve(waiting.run)).status == "answered"
    assert paid == [5]


async def test_denial_and_its_reason_reach_the_model(payer, paid):
    agent, model = payer(call("pay", amount=5))
    await agent.deny((await agent.run("go")).run, reason="Too dear.")
    assert "Too dear." in model.requests[-1].messages[-1].text and paid == []


async def test_message_is_no_approval(payer, paid):
    agent, model = payer(call("pay", amount=5))
    await agent.resume((await agent.run("go")).run, "yes")
    assert "not run" in model.requests[-1].messages[-2].text and paid == []


async def test_approval_sent_twice_runs_the_tool_once(payer, paid):
    agent, _ = payer(call("pay", amount=5), call("pay", amount=5))
    first = await agent.run("go")
    twice = [agent.approve(first.run, first.pending[0].id) for _ in range(2)]
    second, refused = await asyncio.gather(*twice, return_exceptions=True)
    assert isinstance(refused, UntildoneError) and second.reason == "approval"
    with pytest.raises(UntildoneError, match="already been decided"):
        await agent.approve(first.run, first.pending[0].id)
    with pytest.raises(UntildoneError, match=f"Name the call.*{second.pending[0].id}"):
        await agent.approve(first.run)
    assert paid == [5]


async def test_approval_does_not_cover_a_second_run_of_a_call_in_doubt(payer, paid):
    agent, _ = payer(call("pay", amount=-1))
    first = await agent.run("go")
    approving = asyncio.create_task(agent.approve(first.run, first.pending[0].id, always=True))
    while not paid:
        await asyncio.sleep(0.01)
    await agent.cancel(first.run)
    assert (await approving).status == "interrupted"
    doubt = await agent.resume(first.run)
    with pytest.raises(UntildoneError, match="already been decided"):
        await agent.approve(first.run, first.pending[0].id)
    assert (doubt.reason, paid) == ("in_doubt", [-1])
    assert (await agent.approve(first.run, doubt.pending[0].id)).status == "answered"
    assert paid == [-1, -1]


async def test_always_covers_the_rest_of_the_run(payer, paid):
    agent, _ = payer(call("pay", amount=1), call("pay", amount=2))
    outcome = await agent.approve((await agent.run("go")).run, always=True)
    assert (outcome.status, paid) == ("answered", [1, 2])


async def test_reply_to_a_question_is_the_tools_result(payer):
    agent, model = payer(call("ask_user", question="How much?"))
    waiting = await agent.run("go")
    assert (waiting.reason, waiting.detail) == ("question", "How much?")
    with pytest.raises(UntildoneError, match="waits for no decision"):
        await agent.approve(waiting.run)
    await agent.resume(waiting.run, "5")
    assert model.requests[-1].messages[-1].text == "5"


async def test_misspelt_tool_to_ask_about_does_not_run_unasked():
    model = ScriptedModel([call("wipe")])
    outcome = await Agent(model, [tool(lambda: 1, name="wipe")], ask=["wpie"]).run("go")
    assert outcome.status == "failed" and "wpie" in outcome.detail and not model.requests


@pytest.mark.parametrize(
    ("predicate", "asks_for_others"),
    [
        (lambda table: table == "users", False),
        (lambda table, guarded=("users",): table in guarded, False),
        (lambda arguments: arguments.get("table") == "users", False),
        (lambda name: name == "users", True),
        (lambda name: "users" in name, True),
        (lambda arguments: arguments.get("tabel") == "users", True),
    ],
)
def test_mistaken_predicate_asks_for_every_call(predicate, asks_for_others):
    drop = tool(lambda table: None, name="drop", ask=predicate)
    assert (drop.asks({"table": "users"}), drop.asks({"table": "tmp"})) == (True, asks_for_others)


async def test_fatal_error_ends_the_run_though_a_call_beside_it_asks():
    def explode():
        raise FatalToolError("no licence")

    look = tool(lambda: "seen", name="look", ask=True, safe_to_repeat=True)
    model = ScriptedModel([[call("explode"), call("look")]])
    outcome = await Agent(model, [tool(explode, safe_to_repeat=True), look]).run("go")
    assert outcome.status == "failed" and "no licence" in outcome.detail


async def test_shown_call_keeps_waiting_when_its_predicate_changes_its_mind(paid):
    moods = iter([True, False])
    pay = tool(lambda: paid.append(1), name="pay", ask=lambda: next(moods))
    agent = Agent(ScriptedModel([call("pay"), "ok"]), [pay])
    waiting = await agent.run("go")
    assert (await agent.resume(waiting.run, budget=Budget(steps=9))).reason == "approval"
    assert paid == []


async def test_agent_that_resumes_a_run_brings_its_own_approvals_and_checks(paid):
    pay = tool(lambda: paid.append(1), name="pay")
    first = await Agent(ScriptedModel(["Hello."]), [pay]).run("go")
    model = ScriptedModel([call("pay"), "no", "yes"])
    strict = Agent(model, [pay], ask=["pay"], until=lambda attempt: attempt.answer == "yes")
    assert ((await strict.resume(first.run, "Pay.")).reason, paid) == ("approval", [])
    outcome = await strict.approve(first.run)
    assert (outcome.status, outcome.answer) == ("passed", "yes")


async def test_object_given_for_an_id_is_explained(payer):
    agent, _ = payer(call("pay", amount=5))
    waiting = await agent.run("go")
    with pytest.raises(UntildoneError, match=r"outcome\.run"):
        await agent.resume(waiting)
    with pytest.raises(UntildoneError, match=r"pending\[0\]\.id"):
        await agent.approve(waiting.run, waiting.pending[0])
