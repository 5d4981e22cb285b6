"""A pass means that every check holds on the same, final files."""

import gc
import weakref
from dataclasses import dataclass

import pytest

from untildone import Agent, Budget, Command
from untildone.core.errors import SetupError
from untildone.core.events import CheckResult, CheckSpec
from untildone.evals import Case, evaluate
from untildone.testing import ScriptedModel, call, verdict

WRITE = call("write_file", path="a.txt", content="right")


def worker(folder, *script):
    model = ScriptedModel(script or [WRITE, "Done."])
    return Agent(model, ["files"], workspace=folder, budget=Budget(attempts=1))


def is_right(attempt):
    return (attempt.workspace / "a.txt").read_text().strip() == "right"


def spoils(attempt):
    return bool((attempt.workspace / "a.txt").write_text("wrong"))


STALE = [
    [Command("grep right a.txt"), Command("echo wrong > a.txt")],
    [is_right, spoils],
    [is_right, Command("echo wrong > a.txt")],
    [Command("test -e b && echo wrong > a.txt; touch c"), Command("grep right a.txt && touch b")],
    [Command("echo 1 >> n"), Command("echo 1 >> m; test $(wc -l < n) = 1")],
]


@pytest.mark.parametrize("checks", STALE)
async def test_check_that_a_later_one_has_outdated_is_no_pass(tmp_path, checks):
    assert (await worker(tmp_path).run("go", until=checks)).status == "unmet"


@pytest.mark.parametrize("checks", STALE)
async def test_eval_refuses_what_a_run_refuses(tmp_path, checks):
    assert (await evaluate(worker(tmp_path), [Case("go", until=checks)])).pass_rate == 0


async def test_checks_that_each_write_a_new_log_pass(tmp_path):
    checks = [Command(f"grep right a.txt && echo $RANDOM$RANDOM > {log}") for log in "xyz"]
    assert (await worker(tmp_path).run("go", until=checks)).status == "passed"


@dataclass
class Own:
    by: str = "program"
    spec = CheckSpec("own", "It is careful")
    prepared: int = 0

    async def prepare(self, run, workspace):
        self.prepared += 1
        return {"files": len(list(workspace.root.iterdir()))}, "The folder is empty."

    async def check(self, attempt):
        review = "It wrote a file." if attempt.files else ""
        return CheckResult(self.spec.name, True, review=review, details=attempt.prepared)


def test_check_by_nobody_known_is_refused_at_once():
    with pytest.raises(SetupError, match="not 'human'"):
        Agent(ScriptedModel([]), until=Own("human"))


async def test_check_prepares_once_keeps_its_findings_and_asks_for_a_person(tmp_path):
    check, agent = Own(), worker(tmp_path)
    agent._live = agent._live.permitting(approve_all=True)
    waiting = await agent.run("go", until=check)
    assert (waiting.status, waiting.reason, waiting.detail) == (
        "waiting",
        "review",
        "It wrote a file.",
    )
    assert agent._live.model.requests[0].messages[0].content.endswith("The folder is empty.")
    outcome = await agent.approve(waiting.run)
    assert (outcome.status, outcome.checks[0].details, check.prepared) == (
        "passed",
        {"files": 0},
        1,
    )
    assert outcome.notes == ("The user accepted this: It wrote a file.",)


async def test_accepted_review_does_not_cover_what_changed_while_it_waited(tmp_path):
    agent = worker(tmp_path)
    waiting = await agent.run("go", until=[Own(), is_right])
    (tmp_path / "a.txt").write_text("wrong")
    assert (await agent.approve(waiting.run)).status == "unmet"


async def test_denied_review_sends_the_worker_back_with_only_the_users_reason(tmp_path):
    agent = worker(tmp_path, WRITE, "Done.", "Done again.")
    first = await agent.run("go", until=Own())
    second = await agent.deny(first.run, reason="Too hasty.")
    heard = "".join(message.text for message in agent._live.model.requests[-1].messages)
    assert "Too hasty." in heard and "It wrote a file" not in heard
    assert second.reason == "review" and second.pending != first.pending


@pytest.mark.parametrize(
    ("answer", "quote", "counts"),
    [
        ("It is 42.", ".", False),
        ("It is ... 42", "...", False),
        ("There are 42.", "e", False),
        ("It is the end", "is the", False),
        ("It is 42.", "4", False),
        ("3", "3", True),
        ("It has 3 letters.", "3", True),
        ("The answer is B.", "B", True),
        ("首都是东京。", "东京", True),
    ],
)
async def test_judges_quote_must_carry_meaning(answer, quote, counts):
    model = ScriptedModel([answer, verdict(True, quote), verdict(True, quote)])
    outcome = await Agent(model).run("go", until="It is right", budget=Budget(attempts=1))
    assert (outcome.status == "passed") == counts


async def test_checks_of_old_runs_are_let_go():
    agent, checks = Agent(ScriptedModel(lambda _: "Done."), journal=":memory:"), weakref.WeakSet()
    for _ in range(150):
        checks.add(check := lambda attempt: True)
        outcome = await agent.run("go", until=check)
    gc.collect()
    assert len(checks) <= 101
    assert (await agent.resume(outcome.run, "Again")).status == "passed"
