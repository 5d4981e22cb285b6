"""Conversations that last, and the hook between their steps."""

import json
import sys
from pathlib import Path

import pytest

from untildone import Agent, Budget, SetupError, tool
from untildone.testing import ScriptedModel, call


def add(a: int, b: int) -> int:
    return a + b


def negate(a: int) -> int:
    return -a


def counting(**options):
    """A worker that never answers "count", and answers anything else at once."""

    def script(request):
        said = next(m.text for m in reversed(request.messages) if hasattr(m, "origin"))
        return call("add", a=len(request.messages), b=0) if said == "count" else "ok"

    return Agent(ScriptedModel(script, tokens=(10, 0)), [add], **options)


async def test_default_step_limit_holds_for_each_turn():
    agent = counting()
    outcome = await agent.resume((await agent.run("hi")).run, "count")
    assert (outcome.reason, outcome.usage.steps) == ("steps", 101)
    assert (await agent.resume(outcome.run)).usage.steps == 101
    assert (await agent.resume(outcome.run, "hi")).status == "answered"


async def test_turn_budget_ends_with_its_turn_and_never_passes_the_whole():
    agent = counting(budget=Budget(steps=9))
    outcome = await agent.run("count", turn_budget=Budget(steps=2))
    assert (outcome.reason, outcome.usage.steps) == ("steps", 2)
    outcome = await agent.resume(outcome.run, "count", turn_budget=Budget(tokens=30))
    assert (outcome.reason, outcome.usage.steps) == ("tokens", 5)
    assert (await agent.resume(outcome.run, "hi")).status == "answered"
    outcome = await agent.resume(outcome.run, "count", turn_budget=Budget(steps=50))
    assert (outcome.reason, outcome.usage.steps) == ("steps", 9)


def always(attempt):
    return True


async def test_turn_checks_hold_through_an_approval_and_end_with_the_turn():
    agent = Agent(ScriptedModel(["hi", call("add", a=1, b=2), "4", "3"]), [add], ask="add")
    run = (await agent.run("Hello", until=always)).run
    await agent.resume(run, "1 + 2?", turn_until=lambda attempt: attempt.answer == "3")
    outcome = await agent.approve(run)
    assert (outcome.status, outcome.answer, len(outcome.checks)) == ("passed", "3", 2)
    outcome = await Agent(ScriptedModel(["bye"]), [add]).resume(run, "Bye")
    assert (outcome.status, [check.name for check in outcome.checks]) == ("passed", ["always"])


async def test_first_turn_may_have_checks_of_its_own():
    agent = Agent(ScriptedModel(["3", "bye"]))
    first = await agent.run("1 + 2?", turn_until=lambda attempt: attempt.answer == "3")
    assert (first.status, (await agent.resume(first.run, "Bye")).status) == ("passed", "answered")


async def test_worker_is_told_of_criteria_that_change_without_a_message():
    def polite(attempt):
        """It says please."""
        return "please" in attempt.answer

    agent = Agent(ScriptedModel([call("ask_user", question="Who?"), "Ann, please"]), ["ask_user"])
    await agent.resume((await agent.run("go")).run, "Ann", until=polite)
    assert agent.model.requests[-1].messages[-1].text.endswith("now:\n- It says please.")


async def test_conversation_outlives_a_tool():
    first = Agent(
        ScriptedModel([call("add", a=1, b=2)]), [add, negate, "plan"], ask=["add", "negate"]
    )
    run = (await first.run("go")).run
    assert (await Agent(ScriptedModel(["3"]), [add]).approve(run)).answer == "3"
    last = Agent(ScriptedModel(["bye"]))
    assert (await last.resume(run, "Bye")).answer == "bye"
    assert last.model.requests[0].tools == ()


async def test_outcome_says_that_a_message_dropped_an_approval():
    agent = Agent(ScriptedModel([call("add", a=1, b=2), "ok", "ok"]), [add], ask="add")
    waiting = await agent.run("go")
    [note] = (await agent.resume(waiting.run, "Never mind")).notes
    assert f"add ({waiting.pending[0].id}) was not run" in note
    assert (await agent.resume(waiting.run, "Thanks")).notes == ()


SERVER = """
import os
from mcp.server.mcpserver import MCPServer
server = MCPServer("pids")
server.tool(name="pid")(lambda: os.getpid())
server.run()
"""


@pytest.mark.slow
async def test_servers_are_kept_and_their_config_may_be_a_dict_or_be_reformatted(tmp_path: Path):
    def script(request):
        return request.messages[-1].text if hasattr(request.messages[-1], "call") else call("pid")

    config = {"mcpServers": {"pids": {"command": sys.executable, "args": ["-c", SERVER]}}}
    async with Agent(ScriptedModel(script), [config]) as agent:
        first = await agent.approve((await agent.run("Which?")).run, always=True)
        assert (await agent.resume(first.run, "And now?")).answer == first.answer
    assert first.answer.isdigit() and not Path("/proc", first.answer).exists()

    (file := tmp_path / "mcp.json").write_text(json.dumps(config))
    run = (await Agent(ScriptedModel(["hi"]), [file]).run("go")).run
    file.write_text(json.dumps(config, indent=2) + "\n")
    assert (await Agent(ScriptedModel(["hi"]), [file]).resume(run, "More")).answer == "hi"


async def test_hook_changes_the_tools_of_each_step():
    script = [call("negate", a=1), call("negate", a=1), "done"]
    agent = Agent(
        ScriptedModel(script),
        [add],
        before_step=lambda step: [["add"], [negate], None][step.number - 1],
    )
    await agent.run("go")
    requests = agent.model.requests
    assert [[each.name for each in r.tools] for r in requests] == [["add"], ["negate"], ["add"]]
    assert "no tool named 'negate'" in requests[1].messages[-1].text
    assert requests[2].messages[-1].text == "-1"


async def test_approved_call_gets_the_tools_of_the_step_that_made_it():
    def only_at_first(step):
        return [tool(negate, ask=True)] if len(step.messages) == 1 else []

    agent = Agent(ScriptedModel([call("negate", a=1), "done"]), before_step=only_at_first)
    await agent.approve((await agent.run("go")).run)
    assert agent.model.requests[1].messages[-1].text == "-1"


async def test_hook_stops_the_run_by_its_own_rule():
    async def enough(step):
        if step.usage.tokens >= step.deps:
            step.stop("That is enough.")

    agent = counting(before_step=enough)
    outcome = await agent.run("count", deps=20)
    assert (outcome.status, outcome.reason, outcome.detail) == (
        "stopped",
        "rule",
        "That is enough.",
    )
    assert (await agent.resume(outcome.run, deps=30)).usage.steps == 3


@pytest.mark.parametrize(("chosen", "advice"), [(["ad"], "no tool"), (True, "list of tools")])
async def test_hook_that_returns_nonsense_fails_the_run(chosen, advice):
    outcome = await counting(before_step=lambda step: chosen).run("go")
    assert outcome.status == "failed" and advice in outcome.detail


async def test_attachments_need_a_message():
    agent = counting()
    with pytest.raises(SetupError, match="go with a message"):
        await agent.resume((await agent.run("hi")).run, attachments=[b"%PDF-1.4"])
