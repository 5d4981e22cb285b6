import asyncio
import itertools

import pytest

from untildone import Agent, Budget, UntildoneError
from untildone.core.errors import ModelError
from untildone.events import Delta
from untildone.testing import ScriptedModel, call


def echo(n: int) -> int:
    return n


def endless(**options):
    numbers = itertools.count()
    return ScriptedModel(lambda _: call("echo", n=next(numbers)), **options)


async def test_last_steps_calls_still_run_and_a_higher_limit_goes_on():
    agent = Agent(endless(), [echo])
    events = [event async for event in agent.stream("go", budget=Budget(steps=3))]
    assert sum(event.type == "tool_finished" for event in events) == 3
    assert (events[-1].status, events[-1].reason) == ("stopped", "steps")
    assert (await agent.resume(events[-1].run)).usage.steps == 3
    assert (await agent.resume(events[-1].run, budget=Budget(steps=5))).usage.steps == 5


async def test_steps_have_a_finite_default():
    assert (await Agent(endless(), [echo]).run("go")).usage.steps == 100


async def test_token_limit():
    outcome = await Agent(endless(tokens=(90, 10)), [echo]).run("go", budget=Budget(tokens=250))
    assert (outcome.reason, outcome.usage.tokens, outcome.usage.estimated) == ("tokens", 300, False)


async def test_usage_is_estimated_and_marked_when_none_is_reported():
    usage = (await Agent(ScriptedModel(["hello"])).run("go")).usage
    assert usage.estimated and usage.input_tokens > 0 and usage.output_tokens > 0


async def test_cost_cap_holds_and_survives_a_resume_that_raises_another_limit():
    agent = Agent(endless(tokens=(50_000, 0), price=(1, 1)), [echo])
    first = await agent.run("go", budget=Budget(usd=0.5, steps=4))
    outcome = await agent.resume(first.run, budget=Budget(steps=50))
    assert (outcome.reason, outcome.usage.usd, outcome.usage.steps) == ("cost", 0.5, 10)


async def test_cap_without_a_price_is_refused_before_any_request():
    model = endless()
    with pytest.raises(UntildoneError, match="--price"):
        await Agent(model, [echo]).run("go", budget=Budget(usd=1))
    assert not model.requests


async def test_time_limit_cuts_a_stream_and_counts_what_it_cost():
    class Babbler(ScriptedModel):
        async def reply(self, request, emit):
            while True:
                emit(Delta("and then "))
                await asyncio.sleep(0.01)

    outcome = await Agent(Babbler([])).run("go", budget=Budget(seconds=0.5))
    assert (outcome.status, outcome.reason, outcome.answer) == ("stopped", "time", None)
    assert outcome.usage.output_tokens > 0


async def test_time_spent_waiting_for_a_person_is_not_counted():
    agent = Agent(ScriptedModel([call("echo", n=1), "ok"]), [echo], ask="echo")
    waiting = await agent.run("go", budget=Budget(seconds=1))
    await asyncio.sleep(1.1)
    assert (await agent.approve(waiting.run)).status == "answered"


@pytest.mark.parametrize("line", [call("nothing"), call("echo", n="x"), "  "])
async def test_three_errors_in_a_row_stop_the_run(line):
    outcome = await Agent(ScriptedModel(lambda _: line), [echo]).run("go")
    assert (outcome.status, outcome.reason, outcome.usage.steps) == ("stopped", "errors", 3)


async def test_success_resets_the_count_of_errors():
    script = [call("a"), call("b"), call("echo", n=1), call("c"), call("d"), "ok"]
    assert (await Agent(ScriptedModel(script), [echo]).run("go")).status == "answered"


@pytest.mark.parametrize(("cycle", "steps"), [([1], 5), ([1, 2], 6)])
async def test_same_calls_with_the_same_results_are_stuck(cycle, steps):
    numbers = itertools.cycle(cycle)
    model = ScriptedModel(lambda _: call("echo", n=next(numbers)))
    outcome = await Agent(model, [echo]).run("go")
    assert (outcome.status, outcome.reason, outcome.usage.steps) == ("waiting", "stuck", steps)
    assert model.requests[-1].variation > model.requests[0].variation == 0


async def test_polling_with_changing_results_is_not_stuck():
    numbers = itertools.count()

    def poll() -> int:
        return next(numbers)

    outcome = await Agent(ScriptedModel([call("poll")] * 12 + ["ok"]), [poll]).run("go")
    assert outcome.status == "answered"


async def test_failed_run_resumes_without_repeating_finished_steps():
    model = ScriptedModel([call("echo", n=1), ModelError("The key is wrong."), "ok"])
    agent = Agent(model, [echo])
    failed = await agent.run("go")
    assert (failed.status, failed.detail) == ("failed", "The key is wrong.")
    assert (await agent.resume(failed.run[:6])).usage.steps == 2


@pytest.mark.parametrize("limits", [{"steps": 0}, {"usd": float("nan")}, {"tokens": 1.5}])
def test_senseless_limit_is_refused(limits):
    with pytest.raises(UntildoneError, match="above 0"):
        Budget(**limits)
