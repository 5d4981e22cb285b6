"""The one function that advances a run, and the child runs that it starts."""

import asyncio
import contextlib
import logging
import time

from msgspec import structs

from untildone.core import events as ev
from untildone.core.codec import cleaned
from untildone.core.ending import Ending, Halt, Suspended
from untildone.core.errors import JournalError, StaleOwner, ToolError, UntildoneError
from untildone.core.protocols import Dispatcher, Journal
from untildone.core.run import Job, Program, Run, stamp, with_deps
from untildone.core.state import RunState
from untildone.core.text import digest

INTERRUPTED = Ending(
    "interrupted", detail="The run was interrupted.", advice="Resume it to continue."
)
OUT_OF_TIME = Ending.at_limit("time")
DROPPED = "The call to {tool} ({id}) was not run: a new message came while it waited for approval."
DEEPEST_TREE = 64
_CANCEL_POLL_SECONDS = 0.3
_log = logging.getLogger("untildone")


class Driver:
    def __init__(self, journal: Journal, dispatcher: Dispatcher) -> None:
        self.journal = journal
        self.dispatcher = dispatcher
        self._working: dict[asyncio.Future[Ending], set[str]] = {}  # each one's run and root
        self._watchers: dict[asyncio.AbstractEventLoop, asyncio.Task[None]] = {}

    async def state(self, run: str) -> RunState:
        return RunState(await self.journal.read(run))

    async def dispatch(self, started: ev.RunStarted, program: Program) -> ev.Outcome | None:
        return await self.dispatcher.dispatch(started, lambda: self.advance(started.run, program))

    async def child(self, parent: Run, key: str, job: Job, *, surface: bool) -> ev.Outcome:
        started, outcome = await open_child(self, parent, key, job)
        return await await_child(self, parent, started, job, outcome, surface=surface)

    async def advance(self, run_id: str, program: Program) -> ev.Outcome | None:
        """Take a run over and work until it has an outcome. None means that it waits for a child.

        When this is cancelled, a local run is `interrupted`. In a cluster it is left as it is,
        for another node to take over.
        """
        epoch = await self.journal.claim(run_id)
        run = Run(await self.state(run_id), self.journal, epoch, self)
        if run.state.outcome:
            return run.state.outcome
        if not self.dispatcher.local and await self.journal.cancelled([run.state.root]):
            return await end(run, INTERRUPTED)
        try:
            ending = await self._cancellable(run, program)
        except asyncio.CancelledError:
            if self.dispatcher.local:
                await end(run, INTERRUPTED)
            raise
        return await end(run, ending) if ending else None

    async def abandon(self, run_id: str, ending: Ending) -> ev.Outcome:
        """End a run whose owner does not respond."""
        epoch = await self.journal.claim(run_id)
        run = Run(await self.state(run_id), self.journal, epoch, self)
        return run.state.outcome or await end(run, ending)

    async def _cancellable(self, run: Run, program: Program) -> Ending | None:
        """Like the program, but a request to cancel, from any process, is one more ending."""
        work = asyncio.ensure_future(_within_time(run, program))
        self._working[work] = {run.id, run.state.root}
        loop = asyncio.get_running_loop()
        if loop not in self._watchers:
            self._watchers[loop] = loop.create_task(self._watch_for_cancels())
        try:
            return await work
        except Suspended:
            return None
        except asyncio.CancelledError:
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            return INTERRUPTED
        finally:
            del self._working[work]
            if not any(other.get_loop() is loop for other in list(self._working)):
                self._watchers.pop(loop).cancel()

    async def _watch_for_cancels(self) -> None:
        loop = asyncio.get_running_loop()
        told: set[asyncio.Future[Ending]] = set()  # a second cancel would cut their clean-up short
        while True:
            await asyncio.sleep(_CANCEL_POLL_SECONDS)
            ours = {w: runs for w, runs in list(self._working.items()) if w.get_loop() is loop}
            told &= ours.keys()
            with contextlib.suppress(JournalError):  # the runs will report it themselves
                cancelled = await self.journal.cancelled(set().union(*ours.values()))
                for work, runs in ours.items():
                    if runs & cancelled and work not in told:
                        told.add(work)
                        work.cancel()


async def _within_time(run: Run, program: Program) -> Ending:
    seconds = None if run.state.deadline is None else run.state.deadline - time.time()
    if seconds is not None and seconds <= 0:
        return OUT_OF_TIME
    timer = asyncio.timeout(seconds)
    try:
        async with timer:
            return await program(run)
    except Halt as halt:
        return halt.ending
    except (JournalError, StaleOwner):
        raise
    except UntildoneError as error:
        return Ending("failed", detail=str(error))
    except Exception as error:
        if timer.expired():
            return OUT_OF_TIME
        _log.debug("Run %s failed", run.id, exc_info=True)
        return Ending("failed", detail=f"{type(error).__name__}: {error}")


async def end(run: Run, ending: Ending) -> ev.Outcome:
    """Record the run's outcome."""
    state, talk = run.state, run.state.conversation
    attempt = talk.attempts[-1] if talk.attempts and not talk.unchecked else None
    notes = [note for each in talk.attempts for note in each.notes]
    notes += [DROPPED.format(tool=each.tool, id=each.id) for each in state.dropped]
    working = 0.0 if state.outcome else max(0.0, time.time() - state.latest_at)
    await run.record(
        ev.Outcome(
            ending.status,
            ending.reason,
            talk.answer if ending.answer is None else ending.answer,
            ending.checks or (attempt.checks if attempt else ()),
            await run.spent(),
            ending.explanation,
            ending.pending or state.in_doubt(),
            tuple(dict.fromkeys([*notes, *ending.notes])),
            round(state.seconds + working, 3),
            ending.output,
            ending.advice,
        )
    )
    assert state.outcome is not None
    return state.outcome


async def open_child(
    driver: Driver, parent: Run, key: str, job: Job
) -> tuple[ev.RunStarted, ev.Outcome | None]:
    """Put a child into the journal, or find it there. It has an outcome if no work is left."""
    child = digest(parent.id, key)
    started = driver.dispatcher.prepare(_first_event(parent, child, job))
    retry = child not in parent.state.awaited
    if retry:
        await parent.record(ev.ChildStarted(child, key))
    if await driver.journal.create(started):
        return started, None
    return started, await _updated(driver, parent, child, retry=retry)


async def await_child(
    driver: Driver,
    parent: Run,
    started: ev.RunStarted,
    job: Job,
    outcome: ev.Outcome | None,
    *,
    surface: bool,
) -> ev.Outcome:
    child, deps = started.run, parent.deps if job.deps is None else job.deps
    while outcome is None:
        outcome = await driver.dispatch(started, with_deps(job.program, deps))
        if outcome is None:
            raise Suspended
        if outcome.status == "waiting":
            outcome = await _updated(driver, parent, child, retry=False)

    if outcome.status == "interrupted":
        raise Halt(INTERRUPTED)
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
        job.started,
        lineage=lineage,
        budget=budget,
        deadline=parent.state.deadline,
        metadata=parent.state.started.metadata | job.started.metadata,
        needs_deps=parent.state.needs_deps or job.started.needs_deps,
    )
    return cleaned(stamp(started, child, 1))


def _id_in_parent(child: str, pending: ev.Pending) -> str:
    return f"{child[:8]}/{pending.id}"


async def _updated(driver: Driver, parent: Run, child: str, *, retry: bool) -> ev.Outcome | None:
    """Pass down what has happened at the root. The child's outcome, if that changes nothing."""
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
        raise Halt(OUT_OF_TIME)
    for run in (*parent.state.started.lineage, parent.id):
        summary = await parent.journal.summary(run)
        if limit := summary.budget.reached(summary.usage):
            raise Halt(Ending.at_limit(limit))
