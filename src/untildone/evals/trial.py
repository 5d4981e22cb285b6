"""One try at a case: the agent works in a folder of its own, and only then is it graded."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from msgspec import convert, structs, to_builtins

from untildone.agents.live import LiveAgent
from untildone.core.budget import Budget
from untildone.core.checks import Check, hidden_by
from untildone.core.ending import Ending, Halt
from untildone.core.events import CheckResult, Noted
from untildone.core.permissions import Permissions
from untildone.core.run import Job, Run
from untildone.core.text import as_data
from untildone.evals import folders
from untildone.evals.case import Case
from untildone.evals.grades import grade
from untildone.evals.mocks import MockedTools
from untildone.evals.spec import SubjectSpec, TrialSpec
from untildone.loop.checks import Checks

KIND = "eval.trial"
FOLDER_LOST = (
    "Its temporary workspace is gone, with the work so far. "
    "The next resume starts it over, and so repeats its tool calls."
)


@dataclass(frozen=True)
class Subject:
    """What all the trials of an eval share."""

    agent: LiveAgent
    until: Sequence[Check] = ()  # grade every case
    template: str | None = None  # the folder that each workspace starts as a copy of
    left_out: Sequence[str] = ()  # of that copy, since they hold the expected answers

    @property
    def spec(self) -> SubjectSpec:
        checks, until = (tuple(c.spec for c in each) for each in (self.agent.checks, self.until))
        agent = self.agent
        return SubjectSpec(
            agent.spec, checks, agent.budget, until, self.template, tuple(self.left_out)
        )

    def job(self, case: Case, permissions: Permissions, folder: Path) -> Job:
        mocked = {mock.name for mock in case.mocks}
        permissions = structs.replace(
            permissions.tightened(hidden_by((*case.until, *self.until))),
            workspace=str(folder.parent),  # the folder is made where and when the trial starts
            protect=(*permissions.protect, *case.protect),
            ask=tuple(name for name in permissions.ask if name not in mocked),
            approve_all=permissions.approve_all or case.single_turn,
        )
        started = replace(self._agent(case), permissions=permissions).job(case.task).started
        started = structs.replace(
            started,
            kind=KIND,
            recipe=as_data(TrialSpec(**structs.asdict(self.spec), case=case.spec)),
            permissions=structs.replace(started.permissions, workspace=str(folder)),
        )
        return Job(started, lambda run: self.try_case(case, run))

    async def try_case(self, case: Case, run: Run) -> Ending:
        folder = Path(run.state.permissions.workspace or "")
        # It gets emptied, so a path from the journal is not taken on trust.
        if not folders.is_trial_folder(folder):
            return Ending("failed", detail=FOLDER_LOST)
        # The ending is noted before the folder goes, so that a crash in between loses nothing.
        if "ending" not in run.state.notes:
            if not await self._is_laid_out(folder, case, run):
                return Ending("failed", detail=FOLDER_LOST)
            ending = await self._tried(case, run)
            if ending.status not in ("passed", "unmet"):
                return ending
            await run.record(Noted("ending", "graded", to_builtins(ending)))
        await asyncio.to_thread(folders.remove, folder)
        return convert(run.state.notes["ending"]["graded"], Ending)

    async def _tried(self, case: Case, run: Run) -> Ending:
        async with self._graders(case, run) as graders:
            await graders.prepare(run, secretly=True)
        agent = self._agent(case)
        agent = replace(agent, tools=(MockedTools(agent.tools, case),))
        work = agent.permitting(workspace=run.state.permissions.workspace).job(case.task).program
        if case.single_turn:
            try:
                await work(run)
            except Halt:
                if not run.state.usage.steps:
                    raise
            if (talk := run.state.conversation).answer is None and not talk.call_ids:
                return Ending("unmet", detail=f"The reply was unusable: {talk.last_error}")
        elif (ending := await work(run)).status not in ("answered", "passed"):
            # A fatal tool error is how this trial went. "failed" is kept for what a retry mends.
            return structs.replace(ending, status="unmet") if ending.status == "failed" else ending
        results = await self._graded(case, run)
        passed = all(result.passed for result in results)
        return Ending("passed" if passed else "unmet", checks=tuple(results))

    def _agent(self, case: Case) -> LiveAgent:
        if not case.single_turn:
            return self.agent
        budget = self.agent.budget.updated(Budget(steps=1))
        return replace(self.agent, checks=(), budget=budget)

    async def _is_laid_out(self, folder: Path, case: Case, run: Run) -> bool:
        if "folder" in run.state.notes and folder.is_dir():
            return True
        if run.state.finished or run.state.in_flight:
            return False
        await asyncio.to_thread(folders.lay_out, folder, self.template, self.left_out, case.files)
        await run.record(Noted("folder", "ready", True))
        return True

    @contextlib.asynccontextmanager
    async def _graders(self, case: Case, run: Run) -> AsyncIterator[Checks]:
        """The loop never knows of these checks, so nothing of them can reach the agent."""
        from untildone.workspace import open_workspace

        async with open_workspace(run) as workspace:
            judge = self.agent.judge or self.agent.model
            yield Checks((*case.until, *self.until), judge, workspace, self.agent.output)

    async def _graded(self, case: Case, run: Run) -> list[CheckResult]:
        talk = run.state.conversation
        async with self._graders(case, run) as graders:
            assert graders.workspace is not None
            await graders.workspace.restore_protected()
            attempt = await graders.shown(run, talk.answer or "")
            results = await grade(case, replace(attempt, number=1, earlier=()), self.until)
        return [*(talk.attempts[-1].checks if talk.attempts else ()), *results]
