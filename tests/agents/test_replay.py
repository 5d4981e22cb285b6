"""Testing and debugging an agent."""

import json
import re

import pytest

from untildone import Agent, Judge, Score, ToolError, tool
from untildone.evals import Case, evaluate
from untildone.testing import ScriptedModel, call, verdict


async def test_override_holds_for_its_block_also_for_a_child():
    child = Agent(ScriptedModel(["real"]))
    boss = Agent(ScriptedModel([call("delegate", task="go"), "done"]), [child.as_tool()])
    with child.override(model=ScriptedModel(["fake", "fake too"])):
        assert (await child.run("go")).answer == "fake"
        await boss.run("go")
    assert boss.model.requests[1].messages[-1].text == "fake too"
    assert (await child.run("go")).answer == "real"
    with pytest.raises(AttributeError, match="override"):
        child.model = ScriptedModel([])


def shop(paid, script=(), description="Pay back.", result="Paid", **options):
    def refund(amount: int) -> str:
        paid.append(amount)
        return result

    refund.__doc__ = description
    return Agent(ScriptedModel(script), [tool(refund, ask=True), "ask_user"], **options)


@pytest.fixture
async def stored():
    script = [call("ask_user", question="How much?"), call("refund", amount=9), "Done", "Bye"]
    agent = shop([], script)
    run = (await agent.run("Refund")).run
    await agent.resume(run, "Nine")
    await agent.approve(run, arguments={"amount": 5})
    judge = ScriptedModel([verdict(True, "Bye")])
    await agent.resume(run, "Thanks", turn_until=(check := Judge("It says bye", model=judge)))
    return run, check


@pytest.mark.parametrize("run_tools", [False, True])
async def test_conversation_replays_with_no_model(stored, run_tools):
    (run, check), paid = stored, []
    outcome = await shop(paid).replay(run, until=check, run_tools=run_tools)
    assert (outcome.status, outcome.answer, paid) == ("passed", "Bye", [5] * run_tools)
    assert len(check.model.requests) == len(await shop([]).runs()) == 1


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"instructions": "Be curt."}, r"(?s)Request 1 differs.*\+system: Be curt\."),
        ({"description": "Repay."}, r"(?s)Request 1 differs.*\+tool refund:.*Repay"),
        ({"result": "Sent"}, r"(?s)Request 3 differs.*-message 5: Paid\n\+message 5: Sent"),
        ({"before_step": lambda step: step.stop("No.")}, "ends stopped"),
    ],
)
async def test_replay_says_where_the_requests_differ(stored, change, said):
    with pytest.raises(AssertionError, match=said):
        await shop([], **change).replay(stored[0], until=stored[1], run_tools=True)


async def test_only_an_unexpected_exception_of_a_tool_is_logged(caplog):
    def lookup(name: str) -> str:
        if name == "known":
            raise ToolError("Try another.")
        return {}[name]

    script = [call("lookup", name="known"), call("lookup", name="x"), "Sorry."]
    await Agent(ScriptedModel(script), [lookup]).run("go")
    [record] = caplog.records
    assert (record.name, record.levelname, record.exc_info[0]) == ("untildone", "ERROR", KeyError)
    assert "return {}[name]" in caplog.text


@pytest.mark.parametrize(
    "check",
    [
        lambda attempt: answr == "3",  # noqa: F821
        lambda attempt: attempt.anser == "3",
        lambda attempt: json.load_string(attempt.answer),
        lambda attempt: __import__("no_such_module"),
        lambda attempt, other: True,
    ],
)
async def test_bug_in_a_check_ends_the_run_at_once(check):
    outcome = await Agent(ScriptedModel(["3"])).run("go", until=check)
    assert (outcome.status, outcome.usage.steps) == ("failed", 1)
    assert "has a bug" in outcome.detail


@pytest.mark.parametrize(
    "check",
    [
        lambda attempt: int(attempt.answer) == 3,
        lambda attempt: re.search(r"\d", attempt.answer).group() == "3",
        lambda attempt: eval(attempt.answer) == 3,
    ],
)
async def test_exception_that_an_answer_causes_is_feedback(check):
    outcome = await Agent(ScriptedModel(["three", "3"])).run("go", until=check)
    assert (outcome.status, outcome.usage.steps) == ("passed", 2)


def brevity(attempt):
    return 1 / len(attempt.answer)


async def test_eval_reports_the_mean_of_a_score():
    agent, cases = Agent(ScriptedModel(["a", "abcd"])), [Case("one"), Case("two")]
    results = await evaluate(agent, cases, until=Score(brevity, at_least=0.5))
    assert (results.pass_rate, results.scores) == (0.5, {"brevity": 0.625})
    assert results.cases[1].trials[0].scores == {"brevity": 0.25}
    assert "Mean brevity 0.625." in results.headline


async def test_score_is_found_again_and_never_passes_without_a_number():
    run = (await Agent(ScriptedModel(["a"])).run("go", until=Score(brevity, at_least=0.5))).run
    assert (await Agent(ScriptedModel(["abc", "ab"])).resume(run, "More")).answer == "ab"
    broken = Score(lambda attempt: float("nan"), at_least=0)
    assert not (await Agent(ScriptedModel(["a"] * 3)).run("go", until=broken)).checks[0].passed


def test_agent_draws_its_loop():
    agent = Agent(ScriptedModel([]), until=brevity)
    assert '"checks"' in agent.mermaid() and '"tools"' not in agent.mermaid()
    assert agent.svg().startswith("<svg")
