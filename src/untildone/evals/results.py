"""An eval's results, as plain data."""

from statistics import fmean
from typing import Literal, TypeAlias

import msgspec
from msgspec import Struct

from untildone.core.budget import Usage
from untildone.core.events import CheckResult, Outcome, Status
from untildone.core.state import RunState
from untildone.core.text import cut
from untildone.evals.case import CaseSpec
from untildone.evals.spec import EvalSpec
from untildone.evals.statistics import chance_of_all, wilson

Verdict: TypeAlias = Literal["passed", "failed", "error"]

TRIALS = "trial"  # the topic under which an eval notes each trial that has ended
_LONGEST_ANSWER = 2_000  # the trial's own run has the whole
_FAILURES_LISTED = 20
_STOPPED = {
    "approval": "Nobody is there to give it. Pass --yes, or mock the tool.",
    "review": "Nobody is there to accept it.",
    "question": "The agent asked this, and nobody is there to answer.",
}


class Trial(Struct, frozen=True):
    """One try at a case. An "error", such as an outage, is tried again when the eval is resumed."""

    run: str
    case: int
    repeat: int
    verdict: Verdict
    answer: str | None = None
    checks: tuple[CheckResult, ...] = ()
    detail: str = ""
    usage: Usage = Usage()
    seconds: float = 0.0

    @classmethod
    def of(cls, outcome: Outcome, case: int, repeat: int) -> "Trial":
        verdicts: dict[Status, Verdict] = {"passed": "passed", "failed": "error"}
        # How to resume is no advice here: a trial that reached a limit of its own is over.
        return cls(
            outcome.run,
            case,
            repeat,
            verdicts.get(outcome.status, "failed"),
            outcome.answer and cut(outcome.answer, _LONGEST_ANSWER),
            outcome.checks,
            f"{outcome.cause} {_STOPPED.get(outcome.reason or '', '')}".strip(),
            outcome.usage,
            outcome.seconds,
        )

    @property
    def scores(self) -> dict[str, float]:
        found = ((check.details or {}).get("scores", {}) for check in self.checks)
        return {name: score for scores in found for name, score in scores.items()}

    @property
    def why(self) -> str:
        """Why it did not pass."""
        failed = (check for check in self.checks if not check.passed and not check.skipped)
        reasons = (f"Not met: {check.name}. {check.feedback}".strip() for check in failed)
        return "\n".join(filter(None, (self.detail, *reasons)))


class CaseResult(Struct, frozen=True):
    name: str
    task: str
    place: str
    repeats: int
    trials: tuple[Trial, ...]  # those that have ended

    @property
    def label(self) -> str:
        line = " ".join((self.name or self.task[:1000]).split())
        return line if len(line) <= 80 else f"{line[:79]}…"

    @property
    def passes(self) -> int:
        return sum(trial.verdict == "passed" for trial in self.trials)

    @property
    def passed(self) -> bool:
        return self.passes == self.repeats

    @property
    def failures(self) -> list[Trial]:
        return [trial for trial in self.trials if trial.verdict != "passed"]

    @property
    def is_complete(self) -> bool:
        return sum(trial.verdict != "error" for trial in self.trials) == self.repeats


class Summary(Struct, frozen=True, tag="summary", tag_field="type"):
    """The last line of `untildone eval --json`."""

    run: str
    status: Status | Literal["running"]
    cases: int
    passed: int  # cases that passed every trial
    trials: int  # planned
    trials_done: int
    trials_passed: int
    errors: int
    pass_rate: float
    interval: tuple[float, float]
    k: int
    pass_at_k: float
    pass_hat_k: float
    usage: Usage
    seconds: float
    scores: dict[str, float] = {}


class Results(Struct, frozen=True):
    """What an eval has found. A trial that has not been graded counts as not passed."""

    run: str
    title: str
    model: str
    status: Status | Literal["running"]
    detail: str
    repeats: int
    min_pass: float | None
    cases: tuple[CaseResult, ...]
    usage: Usage
    seconds: float

    @classmethod
    def of(cls, state: RunState, usage: Usage) -> "Results":
        spec, trials = state.spec(EvalSpec), ended_trials(state)
        repeats = spec.repeats

        def case_result(number: int, case: CaseSpec) -> CaseResult:
            ended = filter(None, (trials.get((number, repeat)) for repeat in range(1, repeats + 1)))
            return CaseResult(
                case.name, case.task, case.place or f"case {number}", repeats, tuple(ended)
            )

        return cls(
            state.run,
            state.started.task,
            spec.agent.model.spec,
            state.outcome.status if state.outcome else "running",
            state.outcome.detail if state.outcome else "",
            repeats,
            spec.min_pass,
            tuple(case_result(*each) for each in enumerate(spec.cases, 1)),
            usage,
            round(state.seconds, 3),
        )

    @property
    def pass_rate(self) -> float:
        return sum(case.passes for case in self.cases) / (len(self.cases) * self.repeats)

    @property
    def interval(self) -> tuple[float, float]:
        """At 95%, over cases: more trials of the same cases say nothing of other tasks."""
        return wilson(sum(case.passes for case in self.cases) / self.repeats, len(self.cases))

    @property
    def scores(self) -> dict[str, float]:
        """The mean of each `Score`, over the trials that got one."""
        trials = [trial.scores for case in self.cases for trial in case.trials]
        names = dict.fromkeys(name for scores in trials for name in scores)
        return {name: fmean(each[name] for each in trials if name in each) for name in names}

    def pass_at(self, k: int) -> float:
        """pass@k: the chance that at least one of k trials of a case passes."""
        return 1 - self._chance_of_all([self.repeats - case.passes for case in self.cases], k)

    def pass_hat(self, k: int) -> float:
        """pass^k: the chance that all of k trials of a case pass."""
        return self._chance_of_all([case.passes for case in self.cases], k)

    @property
    def summary(self) -> Summary:
        verdicts = [trial.verdict for case in self.cases for trial in case.trials]
        return Summary(
            self.run,
            self.status,
            len(self.cases),
            sum(case.passed for case in self.cases),
            len(self.cases) * self.repeats,
            len(verdicts),
            verdicts.count("passed"),
            verdicts.count("error"),
            self.pass_rate,
            self.interval,
            self.repeats,
            round(self.pass_at(self.repeats), 12),
            round(self.pass_hat(self.repeats), 12),
            self.usage,
            self.seconds,
            self.scores,
        )

    @property
    def headline(self) -> str:
        summary, (low, high) = self.summary, self.interval
        unit = "cases" if self.repeats == 1 else "trials"
        line = f"{summary.trials_passed} of {summary.trials} {unit} passed: {self.pass_rate:.0%}"
        line += f" (95% interval {low:.0%} to {high:.0%})."
        if (k := self.repeats) > 1:
            line += f" pass@{k} {summary.pass_at_k:.0%}, pass^{k} {summary.pass_hat_k:.0%}."
        line += "".join(f" Mean {name} {mean:.3g}." for name, mean in summary.scores.items())
        if left := summary.trials - summary.trials_done + summary.errors:
            line += f" Not graded, and so not passed: {left}."
        return line

    def __repr__(self) -> str:
        """What pytest shows of a failed assertion."""
        failed = [case for case in self.cases if case.failures]
        lines = [f"{case.label} ({case.place}): {case.failures[0].why}" for case in failed]
        return "\n".join(filter(None, (self.headline, self.detail, *lines[:_FAILURES_LISTED])))

    def _chance_of_all(self, counts: list[int], k: int) -> float:
        if not 1 <= k <= self.repeats:
            raise ValueError(f"k is from 1 to the number of repeats, {self.repeats}, not {k}.")
        return sum(chance_of_all(count, self.repeats, k) for count in counts) / len(counts)


def ended_trials(state: RunState) -> dict[tuple[int, int], Trial]:
    """By the number of the case and of the repeat."""
    trials = msgspec.convert(list(state.notes.get(TRIALS, {}).values()), list[Trial])
    return {(trial.case, trial.repeat): trial for trial in trials}
