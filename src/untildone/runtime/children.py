"""Child runs: found again by their key, paid for by their ancestors, decided on at the root."""

from typing import TYPE_CHECKING

from msgspec import structs

from untildone.core import events as ev
from untildone.core.codec import cleaned
from untildone.core.ending import Ending, Halt, Parked
from untildone.core.errors import ToolError
from untildone.core.run import Job, Run, stamp
from untildone.core.state import RunState
from untildone.core.text import digest

if TYPE_CHECKING:
    from untildone.runtime.driver import Driver

DEEPEST_TREE = 64


async def await_child(
    driver: "Driver", parent: Run, key: str, job: Job, *, surface: bool
) -> ev.Outcome:
    child = digest(parent.id, key)
    started = driver.dispatcher.prepare(_first_event(parent, child, job))
    retry = child not in parent.state.awaited
    if retry:
        await parent.record(ev.ChildStarted(child, key))
    outcome = None
    if not await driver.journal.create(started):
        outcome = await _nudged(driver, parent, child, retry=retry)
    while outcome is None:
        outcome = await driver.dispatch(started, job.program)
        if outcome is None:
            raise Parked
        if outcome.status == "waiting":
            outcome = await _nudged(driver, parent, child, retry=False)

    if outcome.status == "interrupted":
        raise Halt(Ending("interrupted", detail=outcome.detail))
    if outcome.status == "stopped":
        await _halt_if_the_limit_is_ours(parent, outcome)
    if outcome.pending and surface:  # even a child that ran out of time may leave a call in doubt
        surfaced = (structs.replace(p, id=_id_in_parent(child, p)) for p in outcome.pending)
        raise Halt(Ending.waiting_for(*surfaced))
    return outcome


def _first_event(parent: Run, child: str, job: Job) -> ev.RunStarted:
    lineage = (*parent.state.started.lineage, parent.id)
    if len(lineage) > DEEPEST_TREE:
        raise ToolError(f"Runs cannot be nested more than {DEEPEST_TREE} deep.")
    budget = job.started.budget.within(parent.state.budget)
    started = structs.replace(
        job.started, lineage=lineage, budget=budget, deadline=parent.state.deadline
    )
    return cleaned(stamp(started, child, 1))


def _id_in_parent(child: str, pending: ev.Pending) -> str:
    return f"{child[:8]}/{pending.id}"


async def _nudged(driver: "Driver", parent: Run, child: str, *, retry: bool) -> ev.Outcome | None:
    """Pass down what has happened at the root. The child's outcome, if it stays at rest."""
    state = await driver.state(child)
    settled = _settled(parent.state, state)
    unfinished = state.outcome and state.outcome.status in ("interrupted", "stopped", "failed")
    # Only a local child can have been left running by a process that is gone.
    crashed = state.outcome is None and driver.dispatcher.local
    if settled or crashed or (retry and unfinished):
        resumed = ev.Resumed(deadline=parent.state.deadline)
        await Run(state, driver.journal, None, driver).record(resumed, *settled)
    return state.outcome


def _settled(parent: RunState, child: RunState) -> list[ev.Event]:
    settled: list[ev.Event] = []
    for pending in child.outcome.pending if child.outcome else ():
        above = _id_in_parent(child.run, pending)
        if given := parent.decisions.get(above) or parent.answers.get(above):
            settled.append(structs.replace(given, pending=pending.id))
        elif pending.reason == "approval" and (
            pending.tool in parent.always_allowed or parent.permissions.approve_all
        ):
            settled.append(ev.Decided(pending.id, True, pending.tool))
    return settled


async def _halt_if_the_limit_is_ours(parent: Run, outcome: ev.Outcome) -> None:
    """A child's own limit is its result. One of ours leaves it unfinished, to be resumed."""
    if (
        outcome.reason == "time"
        and parent.state.deadline
        and outcome.at >= parent.state.deadline - 0.01
    ):
        raise Halt(Ending("stopped", "time", outcome.detail))
    for run in (*parent.state.started.lineage, parent.id):
        summary = await parent.journal.summary(run)
        if limit := summary.budget.reached(summary.usage):
            raise Halt(Ending.at_limit(limit))
