from untildone import Agent, tool
from untildone.core import events as ev
from untildone.html import Transcript, environment
from untildone.runtime import Runtime
from untildone.testing import ScriptedModel, call, verdict

HOSTILE = "<script>alert(1)</script>"


@tool(ask=True)
def echo(text: str) -> str:
    """Give the text back."""
    return text


async def events_of(outcome):
    return await Runtime().journal.read(outcome.run)


def report(events):
    source = """{% extends "report.html" %}{% import "macros.html" as ui %}
        {% block body %}{{ ui.transcript(transcript) }}{% endblock %}"""
    return environment().from_string(source).render(transcript=Transcript(events))


async def test_entries_come_in_the_order_in_which_things_happened():
    agent = Agent(model=ScriptedModel([call("echo", text="a"), "no", "yes"]), tools=[echo])
    waiting = await agent.run("Say yes", until=[lambda attempt: attempt.answer == "yes"])
    entries = list(Transcript(await events_of(await agent.approve(waiting.run))))
    kinds = ["said", "call", "remark", "reply", "attempt", "reply", "attempt"]
    assert [entry.kind for entry in entries] == kinds
    assert (entries[1].status, entries[1].finished.result) == ("ok", "a")
    assert [entries[4].ended.passed, entries[6].ended.passed] == [False, True]
    assert len({entry.id for entry in entries}) == len(entries)


async def test_a_denied_call_shows_with_the_reason():
    agent = Agent(model=ScriptedModel([call("echo", text="a"), "Fine."]), tools=[echo])
    outcome = await agent.deny((await agent.run("Echo")).run, reason="not today")
    _, denied, remark, _ = Transcript(await events_of(outcome))
    assert (denied.status, remark.text) == ("denied", "Denied echo: not today")


def test_a_call_that_was_running_when_the_run_stopped_is_cut_off():
    transcript = Transcript([ev.RunStarted("agent", "t"), ev.ToolStarted("c", "echo", {}, seq=2)])
    (changed,) = transcript.apply(ev.Outcome("interrupted", seq=3))
    assert changed.status == "cut off"


def test_a_call_in_doubt_that_is_not_repeated_is_never_shown_as_denied():
    *_, skipped, remark = Transcript(
        [
            ev.ToolStarted("c", "charge", {}, seq=2),
            ev.Outcome("waiting", "in_doubt", pending=(ev.Pending("p", "in_doubt"),), seq=3),
            ev.Decided("p", False, "charge", seq=4),
            ev.ToolFinished("c", "charge", status="denied", result="", seq=5),
        ]
    )
    assert (skipped.status, remark.text) == ("unknown", "Chose not to repeat charge.")


def test_a_commands_output_is_shown_once_whether_it_passed_or_failed():
    failed = ev.CheckResult("a", False, feedback="1 failed\n(exit code 1)", evidence=("1 failed",))
    passed = ev.CheckResult("b", True, evidence=("2 passed",))
    html = report([ev.Checked(1, failed, seq=2), ev.Checked(1, passed, seq=3)])
    assert (html.count("1 failed"), html.count("2 passed</pre>")) == (1, 1)


async def test_text_from_a_user_a_model_a_tool_and_a_judge_stays_text_in_a_report():
    script = [call("echo", text=HOSTILE), HOSTILE, verdict(True, HOSTILE, feedback=HOSTILE)]
    agent = Agent(model=ScriptedModel(script), tools=[echo])
    outcome = await agent.approve((await agent.run(HOSTILE, until=[HOSTILE])).run)
    html = report(await events_of(outcome))
    assert outcome.status == "passed"
    assert "<script" not in html
    assert html.count("&lt;script&gt;") == 9
