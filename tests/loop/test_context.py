import itertools

import pytest

from untildone import Agent, Budget
from untildone.core.errors import ContextOverflow
from untildone.core.messages import AssistantMessage, ToolMessage
from untildone.core.text import message_tokens
from untildone.runtime import Runtime
from untildone.testing import ScriptedModel, call


def read(page: int) -> str:
    return f"page {page} " + "lorem ipsum " * 100


def finished(attempt):
    """All pages are read."""
    return attempt.answer == "done"


def reader(steps, limit):
    pages = itertools.count(1)

    def script(request):
        if sum(map(message_tokens, request.messages)) > limit:
            return ContextOverflow("too long")
        if request.purpose == "summary":
            return "I have read many pages."
        page = next(pages)
        return [call("read", page=page), call("read", page=-page)] if page < steps else "done"

    return script


@pytest.mark.parametrize(("context", "steps"), [(4000, 500), (None, 120)])
async def test_long_run_finishes_in_a_small_context_known_or_not(context, steps):
    model = ScriptedModel(reader(steps, 4000), context=context)
    outcome = await Agent(model, [read]).run("Read it", until=finished, budget=Budget(steps=500))
    assert (outcome.status, outcome.usage.steps) == ("passed", steps)
    for request in (r for r in model.requests if r.purpose == "work"):
        assert "Read it" in request.messages[0].content
        assert "All pages are read." in request.messages[0].content
        said = [m for m in request.messages if isinstance(m, AssistantMessage)]
        answered = [m.call for m in request.messages if isinstance(m, ToolMessage)]
        assert [c.id for m in said for c in m.calls] == answered
    assert any(request.purpose == "summary" for request in model.requests)
    events = await Runtime().journal.read(outcome.run)
    assert [e.result for e in events if e.type == "tool_finished"][:1] == [read(1)]


async def test_summary_keeps_the_task_of_a_later_turn():
    script = reader(120, 2000)
    model = ScriptedModel(
        lambda r: "Hi" if r.messages[-1].text == "Hello" else script(r), context=2000
    )
    agent = Agent(model, [read], budget=Budget(steps=200))
    await agent.resume((await agent.run("Hello")).run, "Read it", until=finished)
    texts = [message.text for message in model.requests[-1].messages]
    assert texts[:2] == ["Hello", "Read it"] and "I have read many pages." in texts[2]


async def test_task_that_cannot_fit_fails_with_the_reason():
    outcome = await Agent(ScriptedModel(reader(5, 10))).run("word " * 100)
    assert outcome.status == "failed" and "do not fit" in outcome.detail
