"""An eval and its trials, as the journal keeps them."""

from msgspec import Struct

from untildone.core.budget import Budget
from untildone.core.events import CheckSpec
from untildone.evals.case import CaseSpec
from untildone.spec import AgentSpec


class SubjectSpec(Struct, frozen=True):
    agent: AgentSpec
    checks: tuple[CheckSpec, ...]
    budget: Budget
    until: tuple[CheckSpec, ...]
    template: str | None
    left_out: tuple[str, ...]


class TrialSpec(SubjectSpec, frozen=True):
    case: CaseSpec


class EvalSpec(SubjectSpec, frozen=True):
    cases: tuple[CaseSpec, ...]
    repeats: int
    concurrency: int
    min_pass: float | None
    # For the front end that sees it to its end, which may be another than the one that began it.
    outputs: dict[str, str]
    baseline: str | None
