"""An eval as a run: its trials are children, which share its budget."""

import asyncio
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import takewhile

from msgspec import convert, structs, to_builtins

from untildone.core.budget import Budget
from untildone.core.ending import Ending, together
from untildone.core.errors import SetupError
from untildone.core.events import CheckResult, Noted, RunStarted
from untildone.core.run import Job, Run
from untildone.core.text import as_data
from untildone.evals import folders
from untildone.evals.case import Case
from untildone.evals.mocks import known_tools, mocked
from untildone.evals.results import TRIALS, Results, Trial, ended_trials
from untildone.evals.spec import EvalSpec
from untildone.evals.trial import FOLDER_LOST, Subject

KIND = "eval"
MOST_REPEATS = 1_000
MOST_CONCURRENCY = 256
MOST_TRIALS = 100_000
# With a wrong key or a server that is down, no more trials start after so many in a row.
_ERRORS_IN_A_ROW = 10


@dataclass(frozen=True)
class Eval:
    title: str
    subject: Subject
    cases: Sequence[Case]
    repeats: int = 1
    concurrency: int = 1
    min_pass: float | None = None
    outputs: Mapping[str, str] = field(default_factory=dict)
    baseline: str | None = None

    @property
    def spec(self) -> EvalSpec:
        return EvalSpec(
            **structs.asdict(self.subject.spec),
            cases=tuple(case.spec for case in self.cases),
            repeats=self.repeats,
            concurrency=self.concurrency,
            min_pass=self.min_pass,
            outputs=dict(self.outputs),
            baseline=self.baseline,
        )

    def job(self, budget: Budget) -> Job:
        """The run. Whatever can be known to be wrong is said here, before anything is spent."""
        self._require_sound_numbers()
        for number, case in enumerate(self.cases, 1):
            try:
                self._require_runnable(case, budget)
            except SetupError as error:
                raise SetupError(f"{case.place or f'Case {number}'}: {error}") from None
        if self.subject.template:
            folders.require_small(self.subject.template)
        permissions = self.subject.agent.permissions
        return Job(
            RunStarted(KIND, self.title, as_data(self.spec), (), budget, permissions), self.advance
        )

    async def advance(self, run: Run) -> Ending:
        if not run.state.awaited:  # a person has resumed it; a worker's replay would await some
            await _start_lost_trials_over(run)
        errors = _errors_in_a_row(run)

        async def take_turns(left: Iterator[tuple[int, int]]) -> None:
            nonlocal errors
            for turn in left:
                begun = run.state.children.get(_child_key(run, *turn)) in run.state.awaited
                if begun or errors < _ERRORS_IN_A_ROW:
                    trial = await self._trial(run, *turn)
                    errors = errors + 1 if trial.verdict == "error" else 0

        # The order is the same in every replay, so each task finds the trial that it had begun.
        left = iter(self._trials_left(run))
        await together(take_turns(left) for _ in range(self.concurrency))
        return _ending(Results.of(run.state, (await run.journal.summary(run.id)).usage))

    def _trials_left(self, run: Run) -> list[tuple[int, int]]:
        """Errors come last, so that cases which always give one cannot hold up the others."""
        ended = ended_trials(run.state)
        numbers, repeats = range(1, len(self.cases) + 1), range(1, self.repeats + 1)
        untried = [(n, repeat) for repeat in repeats for n in numbers if (n, repeat) not in ended]
        return untried + [turn for turn, trial in ended.items() if trial.verdict == "error"]

    async def _trial(self, run: Run, number: int, repeat: int) -> Trial:
        key, child = _key(number, repeat), _child_key(run, number, repeat)
        folder = folders.folder_for(run.id, child)
        job = self.subject.job(self.cases[number - 1], run.state.permissions, folder)
        outcome = await run.child(child, job, surface=False)
        if outcome.reason == "in_doubt":  # no fault of the agent's, and only a person can settle it
            outcome = await run.child(child, job)
        trial = Trial.of(outcome, number, repeat)
        if trial != convert(run.state.notes.get(TRIALS, {}).get(key), Trial | None):
            await run.record(Noted(TRIALS, key, to_builtins(trial)))
        if trial.verdict != "error" or not trial.usage.steps:
            await asyncio.to_thread(folders.remove, folder)
        return trial

    def _require_sound_numbers(self) -> None:
        if not self.cases:
            raise SetupError("There is no case. Give at least one.")
        for name, most in (("repeats", MOST_REPEATS), ("concurrency", MOST_CONCURRENCY)):
            if not isinstance(given := getattr(self, name), int) or not 1 <= given <= most:
                raise SetupError(f"{name} is a whole number from 1 to {most:,}, not {given}.")
        if len(self.cases) * self.repeats > MOST_TRIALS:
            raise SetupError(f"That makes over {MOST_TRIALS:,} trials. Use fewer cases or repeats.")
        if self.min_pass is not None and not 0 <= self.min_pass <= 1:
            raise SetupError(f"The pass rate is from 0 to 1, such as 0.8, not {self.min_pass:g}.")

    def _require_runnable(self, case: Case, budget: Budget) -> None:
        agent = self.subject.agent
        if not (case.is_graded or self.subject.until or (agent.checks and not case.single_turn)):
            raise SetupError(
                "Nothing grades this case. Give it expect, calls, forbidden, check, tests or until."
            )
        if (tools := known_tools(agent.tools)) is not None:
            mocked(tools, case, agent.permissions.ask)
        if budget.usd is not None:
            agent.require_prices((*agent.checks, *case.until, *self.subject.until))


def split(budget: Budget) -> tuple[Budget, Budget]:
    """The limits on the whole eval, and those on each trial."""
    whole = Budget(tokens=budget.tokens, usd=budget.usd, seconds=budget.seconds)
    return whole, structs.replace(budget, tokens=None, usd=None, seconds=None)


def _key(number: int, repeat: int) -> str:
    return f"{number}.{repeat}"


def _child_key(run: Run, number: int, repeat: int) -> str:
    key = _key(number, repeat)
    return str(run.state.notes.get("restart", {}).get(key, key))


def _errors_in_a_row(run: Run) -> int:
    """Since the eval was last resumed. A replay on a worker must not count from 0 again."""
    recent = [t for t in ended_trials(run.state).values() if t.run in run.state.awaited]
    return len(list(takewhile(lambda trial: trial.verdict == "error", reversed(recent))))


async def _start_lost_trials_over(run: Run) -> None:
    for turn, trial in ended_trials(run.state).items():
        if trial.detail == FOLDER_LOST:
            await run.record(Noted("restart", _key(*turn), f"after-{trial.run}"))


def _ending(results: Results) -> Ending:
    errors = [t for case in results.cases for t in case.trials if t.verdict == "error"]
    detail = ""
    if errors:
        detail = f"{len(errors)} of the trials ended in an error. The last: {errors[-1].detail}"
        detail += f"\nTo try them again: untildone resume {results.run}"
    if results.min_pass is None:
        return Ending("failed" if errors else "answered", detail=detail, answer=results.headline)
    met = results.pass_rate >= results.min_pass
    check = CheckResult(f"The pass rate is at least {results.min_pass * 100:g}%", met)
    if not met:
        detail = f"The pass rate is below {results.min_pass * 100:g}%. {detail}".strip()
        return Ending("unmet", detail=detail, answer=results.headline, checks=(check,))
    return Ending("failed" if errors else "passed", None, detail, (), results.headline, (check,))
