import asyncio
import itertools
import shutil

import pytest

from untildone import Agent, Budget, tool
from untildone.core.errors import FatalToolError, ModelError, SetupError
from untildone.core.messages import ToolMessage
from untildone.evals import Case, compare, evaluate, evaluate_sync
from untildone.testing import ScriptedModel, call, verdict


def echo(**options):
    return ScriptedModel(lambda request: request.messages[0].text, **options)


def relay(first):
    """Makes one call, and answers with its result."""

    def script(request):
        last = request.messages[-1]
        return last.text if isinstance(last, ToolMessage) else first

    return ScriptedModel(script)


def numbered(count):
    return [Case(f"say {number}", number) for number in range(count)]


def mailer(**options):
    sent = []

    @tool(**options)
    def send(to: str) -> str:
        """Send a mail."""
        sent.append(to)
        return "sent"

    return send, sent


def test_results_count_passes_and_what_was_spent(trials):
    agent = Agent(echo(tokens=(10, 5), price=(1000, 1000)))
    results = evaluate_sync(agent, [Case("3", 3), Case("13", 3, name="teen")], min_pass=0.6)
    assert (results.status, results.pass_rate) == ("unmet", 0.5)
    assert (results.usage.steps, results.usage.tokens, results.usage.usd) == (2, 30, 0.03)
    assert 'teen (case 2): Not met: the answer contains "3". The answer was: 13' in repr(results)
    assert not list(trials.iterdir())


async def test_repeats_give_pass_at_k_and_pass_hat_k():
    answers = {"always": itertools.repeat("yes"), "half": itertools.cycle(["yes", "no"])}
    agent = Agent(ScriptedModel(lambda request: next(answers[request.messages[0].text])))
    results = await evaluate(agent, [Case(task, "yes") for task in answers], repeats=4)
    assert (results.pass_rate, results.summary.passed) == (0.75, 1)
    assert (results.pass_at(2), results.pass_hat(2)) == pytest.approx((11 / 12, 7 / 12))
    assert (results.pass_at(4), results.pass_hat(4)) == (1, 0.5)


async def test_trials_overlap_up_to_the_concurrency():
    inside, most, meeting = set(), 0, asyncio.Barrier(3)

    async def meet() -> str:
        nonlocal most
        inside.add(me := object())
        most = max(most, len(inside))
        await meeting.wait()
        inside.remove(me)
        return "met"

    agent = Agent(relay(call("meet")), [meet])
    results = await evaluate(agent, [Case("t", "met")], repeats=6, concurrency=3)
    assert (results.pass_rate, most) == (1, 3)


async def test_single_turn_grades_the_first_choice_and_runs_nothing():
    send, sent = mailer(ask=True)
    model = relay(call("send", to="ann"))
    cases = [Case("t", calls={"send": {"to": name}}) for name in ("ann", "bob")]
    results = await evaluate(Agent(model, [send]), cases, single_turn=True)
    assert [case.passed for case in results.cases] == [True, False]
    assert (sent, len(model.requests)) == ([], 2)


async def test_cases_for_whole_runs_can_be_tried_in_a_single_turn():
    agent = Agent(relay(call("send", to="ann")), [mailer(ask=True)[0]])
    cases = [Case("t", "sent", calls="send", check="false"), Case("t", "sent")]
    results = await evaluate(agent, cases, single_turn=True)
    assert [case.passed for case in results.cases] == [True, False]


async def test_mock_stands_in_for_a_tool_that_looks_the_same():
    send, sent = mailer(ask=True)
    model = relay(call("send", to="ann"))
    by_arguments = [
        {"name": "send", "arguments": {"to": "bob"}, "result": "sent"},
        {"name": "send", "error": "Mailbox full"},
    ]
    cases = [Case("t", "queued", mocks={"send": "queued"}), Case("t", "full", mocks=by_arguments)]
    assert (await evaluate(Agent(model, [send]), cases)).pass_rate == 1
    assert (sent, model.requests[0].tools) == ([], (send.spec,))


async def test_call_that_needs_approval_fails_its_case_and_does_not_run():
    send, sent = mailer(ask=True)
    results = await evaluate(Agent(relay(call("send", to="a")), [send]), [Case("t", "sent")])
    assert (results.status, results.pass_rate, sent) == ("answered", 0, [])
    assert "mock the tool" in results.cases[0].trials[0].why


async def test_fatal_tool_or_step_limit_fails_one_case_and_the_rest_go_on():
    def act(how: str) -> str:
        if how == "fatal":
            raise FatalToolError("broken")
        return "again"

    def script(request):
        task = request.messages[0].text
        return "ok" if task == "fine" else call("act", how=task)

    cases = [Case(task, "ok") for task in ("fatal", "endless", "fine")]
    results = await evaluate(Agent(ScriptedModel(script), [act]), cases, budget=Budget(steps=2))
    assert [case.trials[0].verdict for case in results.cases] == ["failed", "failed", "passed"]


async def test_agents_own_checks_still_send_it_back_to_work():
    agent = Agent(ScriptedModel(["three", "3"]), until=lambda attempt: attempt.answer.isdigit())
    assert (await evaluate(agent, [Case("t", 3)])).pass_rate == 1


async def test_no_judge_is_paid_for_a_case_that_has_failed():
    judge = ScriptedModel([verdict(True, "3")])
    cases = [Case("3", 3), Case("4", 3)]
    results = await evaluate(Agent(echo(), judge_model=judge), cases, until="It is a digit")
    assert (results.pass_rate, len(judge.requests)) == (0.5, 1)


@pytest.mark.parametrize(
    ("cases", "options", "message"),
    [
        ([Case("a", 1), Case("b")], {}, "Case 2: Nothing grades this case"),
        ([Case("a", 1, mocks={"sned": ""})], {}, "no tool 'sned' to mock"),
        ([Case("a", forbidden="SEND")], {}, "no tool 'SEND'. Did you mean send"),
        ([], {}, "no case"),
        (["1 + 2?"], {}, "is no case"),
        (numbered(1), {"repeats": 0}, "repeats is a whole number"),
        (numbered(1), {"min_pass": 80}, "from 0 to 1"),
        (numbered(1), {"budget": Budget(usd=1)}, "No price is known"),
        (numbered(1), {"report": "."}, "cannot be written"),
    ],
)
async def test_mistake_is_named_before_anything_is_spent(cases, options, message):
    model = echo()
    with pytest.raises(SetupError, match=message):
        await evaluate(Agent(model, [mailer()[0]]), cases, **options)
    assert not model.requests


async def test_misspelt_name_to_ask_about_is_refused():
    with pytest.raises(SetupError, match="no tool 'sned'"):
        await evaluate(Agent(echo(), [mailer()[0]], ask="sned"), numbered(1))


async def test_one_budget_covers_the_eval_and_a_resume_repeats_nothing():
    model = echo(tokens=(10, 0))
    stopped = await evaluate(Agent(model), numbered(5), budget=Budget(tokens=20))
    assert (stopped.status, stopped.summary.trials_done) == ("stopped", 2)
    with pytest.raises(SetupError, match="no eval with these cases"):
        await evaluate(Agent(model), numbered(4), resume=stopped.run)
    done = await evaluate(Agent(model), numbered(5), budget=Budget(tokens=99), resume=stopped.run)
    assert (done.pass_rate, len(model.requests)) == (1, 5)


async def test_outage_is_an_error_that_halts_the_eval_and_is_tried_again():
    down = ScriptedModel(lambda _: ModelError("The server is down."))
    failed = await evaluate(Agent(down), numbered(12))
    assert (failed.status, failed.summary.errors, len(down.requests)) == ("failed", 10, 10)
    assert (await evaluate(Agent(echo()), numbered(12), resume=failed.run)).pass_rate == 1


async def test_trial_whose_workspace_is_gone_starts_over_only_after_saying_so(trials):
    send, sent = mailer()
    model = ScriptedModel([call("send", to="a"), ModelError("down"), call("send", to="b"), "ok"])
    agent, cases = Agent(model, [send]), [Case("t", "ok")]
    run = (await evaluate(agent, cases)).run
    shutil.rmtree(next(trials.iterdir()))
    assert "workspace is gone" in (await evaluate(agent, cases, resume=run)).detail
    assert sent == ["a"]
    assert (await evaluate(agent, cases, resume=run)).pass_rate == 1


@pytest.mark.parametrize(("mended", "beyond_noise"), [(2, False), (6, True)])
async def test_comparison_pairs_cases_and_tells_a_gain_from_noise(mended, beyond_noise):
    weak = ScriptedModel(["?"] * mended + [str(number) for number in range(mended, 7)])
    before = await evaluate(Agent(weak), numbered(7))
    after = await evaluate(Agent(echo()), numbered(8)[::-1])
    found = compare(before, after)
    assert (found.cases, found.left_out, len(found.better), found.worse) == (7, 1, mended, ())
    assert found.beyond_noise == beyond_noise
