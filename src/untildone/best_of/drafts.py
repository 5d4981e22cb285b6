"""Acceptance tests that a separate run writes before the work, for the user to approve."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Literal

import msgspec

from untildone.agents.live import LiveAgent
from untildone.best_of.children import child_job, child_state, run_child
from untildone.checks.tests import Tests
from untildone.checks.tests.files import judges_by_name
from untildone.core import events as ev
from untildone.core.checks import Attempt, Check
from untildone.core.ending import Ending, Halt
from untildone.core.run import Run
from untildone.core.state import RunState
from untildone.core.text import as_data, cut
from untildone.restore import Policy
from untildone.runtime.runtime import Restored
from untildone.spec import AgentSpec
from untildone.workspace.diffs import LONGEST_TEXT, text_diff

KIND = "best_of.draft"
TOOL = "draft_tests"
MOST_FILES = 20
TASK = """\
Write acceptance tests for the task below. Do not do the task itself: someone else will.
Put them in a new test file that `{command}` finds. Test only what the task asks for, so that \
the tests fail now and pass with any right solution.

The task:
{task}"""
_IS_TEST = re.compile(r"(^|[/_.-])(tests?|specs?|testdata)[/_.-]|Tests?\.\w+$")


class Drafted:
    """Passes when the run has added tests that run, and fail on the starting code."""

    by: Literal["program"] = "program"

    def __init__(self, tests: Tests) -> None:
        self._tests = tests
        name = "New tests run, and fail on the starting code"
        self.spec = ev.CheckSpec("draft", name, options={"tests": as_data(tests.spec)})

    async def check(self, attempt: Attempt) -> ev.CheckResult:
        def failure(feedback: str) -> ev.CheckResult:
            return ev.CheckResult(self.spec.name, False, feedback=feedback)

        # Nothing else is kept: neither a solution, nor settings that would steer the runner.
        files = {
            file.path: file.text
            for file in attempt.files
            if file.change == "added" and file.text is not None
            if _IS_TEST.search(file.path) and not judges_by_name(file.path)
        }
        if not files:
            return failure("There is no new test file. Add one; changes to old files are dropped.")
        if len(files) > MOST_FILES or max(map(len, files.values())) >= LONGEST_TEXT:
            return failure(f"Write at most {MOST_FILES} files of {LONGEST_TEXT:,} characters.")
        start = attempt._run.state.started.permissions  # from before the run had its own copy
        failing, output = await self._tests.try_drafted(start, files)
        if not failing:
            return failure(
                f"No test in {', '.join(files)} runs and then fails on the starting code.\n"
                + cut(output, 2_000)
            )
        details = {"files": files, "failing": failing}
        return ev.CheckResult(self.spec.name, True, evidence=tuple(failing[:20]), details=details)


async def with_drafted_tests(
    run: Run, agent: LiveAgent, checks: Sequence[Check]
) -> tuple[Sequence[Check], tuple[str, ...]]:
    """The checks with the approved tests in them, and a note for the outcome."""
    tests = next((check for check in checks if isinstance(check, Tests)), None)
    if tests is None:  # a resume has replaced the checks
        return checks, ()
    files, note = await run.once("best_of", "drafted", partial(_approved, run, agent, tests))
    if files:
        checks = [tests.with_drafted(files) if check is tests else check for check in checks]
    return checks, (note,)


async def _approved(run: Run, agent: LiveAgent, tests: Tests) -> tuple[dict[str, str], str]:
    task = TASK.format(command=tests.goal.command, task=run.state.started.task)
    job = child_job(run, replace(agent, output=None), [Drafted(tests)], task, KIND)
    if "draft" not in run.state.children:
        await run.record(ev.Noted("candidates", "draft", "drafting tests"))
    while True:
        outcome = await run_child(run, "draft", job)
        if outcome.status == "failed":
            raise Halt(Ending("failed", detail=outcome.detail))
        if outcome.status != "passed":
            return {}, f"No drafted tests were kept: run {outcome.run} wrote none that fail."
        found = outcome.checks[0].details or {}
        files: dict[str, str] = found["files"]
        child = await child_state(run, "draft")
        assert child is not None
        pending = ev.Pending(
            f"draft-{child.told + 1}",
            "approval",
            TOOL,
            {"files": list(files), "failing": found["failing"][:50]},
            preview="".join(text_diff(path, None, text.encode()) for path, text in files.items()),
        )
        decided = run.state.decisions.get(pending.id)
        if decided.allow if decided else run.state.permissions.approve_all:
            return files, f"The tests in {', '.join(files)} are model-written."
        if decided is None:
            detail = f"The drafted tests need approval. Read them: untildone diff {outcome.run}"
            raise Halt(Ending("waiting", "approval", detail, (pending,)))
        if not decided.reason:
            return {}, "You refused the drafted tests, so the work was checked without them."
        await run.journal.post(outcome.run, f"Change the tests. {decided.reason}", pending.id)


def restore(state: RunState, policy: Policy) -> Restored:
    """For a cluster node, which is handed the drafting run without its parent."""
    wanted = msgspec.convert(state.conversation.checks[0].options["tests"], ev.CheckSpec)
    agent, (tests,), permissions = policy.grant(state, state.spec(AgentSpec), [wanted])
    assert isinstance(tests, Tests)
    return Restored(partial(agent.work, [Drafted(tests)]), permissions=permissions)
