"""One line of the journal's index for each run, and the rule by which a tree shares a budget."""

from collections.abc import Iterable, Sequence
from typing import Literal, TypeAlias

from msgspec import Struct, structs

from untildone.core import events as ev
from untildone.core.budget import Budget, Limit, Usage
from untildone.core.messages import Json

Admission: TypeAlias = Limit | Literal["go", "wait"]
# A hold outlives its request only when the process died; claiming the run clears it sooner.
HOLD_SECONDS = 900
_TASK_PREVIEW = 200


class RunSummary(Struct, frozen=True):
    """Derived from the events, in the transaction that appends them."""

    run: str
    kind: str
    task: str  # its start
    lineage: tuple[str, ...]
    started: float
    updated: float
    budget: Budget
    status: ev.Status | Literal["running"] = "running"
    reason: ev.Reason | None = None
    usage: Usage = Usage()  # with all descendants
    dearest: Usage | None = None  # the most that one request of a descendant has taken
    metadata: Json = {}  # the application's own

    @classmethod
    def of(cls, started: ev.RunStarted) -> "RunSummary":
        task, at = started.task[:_TASK_PREVIEW], started.at
        known = (started.run, started.kind, task, started.lineage, at, at, started.budget)
        return cls(*known, metadata=started.metadata)

    def after(self, events: Sequence[ev.Event]) -> "RunSummary":
        budget, last = self.budget, events[-1]
        for event in events:
            if isinstance(event, ev.Resumed):
                budget = event.budget or budget
        charge = charge_of(events)
        return structs.replace(
            self,
            updated=last.at,
            budget=budget,
            status=last.status if isinstance(last, ev.Outcome) else "running",
            reason=last.reason if isinstance(last, ev.Outcome) else None,
            usage=self.usage + charge if charge else self.usage,
        )

    def charged(self, usage: Usage) -> "RunSummary":
        """The summary after a descendant's request."""
        return structs.replace(self, usage=self.usage + usage, dearest=_most(usage, self.dearest))


def charge_of(events: Iterable[ev.Event]) -> Usage | None:
    charges = [event.usage for event in events if isinstance(event, ev.CHARGED)]
    return sum(charges[1:], charges[0]) if charges else None


def admit(accounts: Sequence[tuple[RunSummary, Usage | None]], need: Usage) -> Admission:
    """Whether a request may start, given each run above it and what others hold against that run.

    It may when every limit would be unreached even if all requests under way took what they
    hold. So only the last request to start can overshoot.
    """
    step = need.steps > 0
    for account, _ in accounts:
        if limit := account.budget.reached(account.usage, step=step):
            return limit
    for account, held in accounts:
        if held is None:
            continue
        # Estimates can be far off, so requests go one by one until a real figure is in.
        untried = account.dearest is None and (account.budget.usd or account.budget.tokens)
        if untried or account.budget.reached(account.usage + held, step=step):
            return "wait"
    return "go"


def hold_for(account: RunSummary, need: Usage) -> Usage:
    """What a request holds against a run: its estimate, or the dearest so far if that is more."""
    return structs.replace(_most(need, account.dearest), steps=need.steps)


def _most(usage: Usage, other: Usage | None) -> Usage:
    other = other or usage
    return Usage(
        input_tokens=max(usage.tokens, other.tokens), usd=max(usage.usd or 0, other.usd or 0)
    )
