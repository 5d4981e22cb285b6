"""The one function that advances a run, wherever the dispatcher calls it."""

import asyncio
import contextlib
import logging
import time

from untildone.core import events as ev
from untildone.core.ending import Ending, Halt, Parked
from untildone.core.errors import JournalError, StaleOwner, UntildoneError
from untildone.core.protocols import Dispatcher, Journal
from untildone.core.run import Job, Program, Run
from untildone.core.state import RunState
from untildone.runtime.children import await_child

INTERRUPTED = Ending("interrupted", detail="The run was interrupted. Resume it to go on.")
OUT_OF_TIME = Ending(
    "stopped", "time", "The limit on time is reached. Resume with a higher --max-time to go on."
)
_CANCEL_POLL_SECONDS = 0.3
_log = logging.getLogger("untildone")


class Driver:
    def __init__(self, journal: Journal, dispatcher: Dispatcher) -> None:
        self.journal = journal
        self.dispatcher = dispatcher
        self._working: dict[asyncio.Future[Ending], str] = {}  # with the root of each one's run
        self._watchers: dict[asyncio.AbstractEventLoop, asyncio.Task[None]] = {}

    async def state(self, run: str) -> RunState:
        return RunState(await self.journal.read(run))

    async def dispatch(self, started: ev.RunStarted, program: Program) -> ev.Outcome | None:
        return await self.dispatcher.dispatch(started, lambda: self.advance(started.run, program))

    async def child(self, parent: Run, key: str, job: Job, *, surface: bool) -> ev.Outcome:
        return await await_child(self, parent, key, job, surface=surface)

    async def advance(self, run_id: str, program: Program) -> ev.Outcome | None:
        """Take a run over and work until it rests. None means that it waits for a child.

        When this is cancelled, a local run is `interrupted`. On a worker it is left as it is,
        for another to take over.
        """
        epoch = await self.journal.claim(run_id)
        run = Run(await self.state(run_id), self.journal, epoch, self)
        if run.state.outcome:
            return run.state.outcome
        if not self.dispatcher.local and await self.journal.cancelled([run.state.root]):
            return await rest(run, INTERRUPTED)
        try:
            ending = await self._cancellable(run, program)
        except asyncio.CancelledError:
            if self.dispatcher.local:
                await rest(run, INTERRUPTED)
            raise
        return await rest(run, ending) if ending else None

    async def abandon(self, run_id: str, ending: Ending) -> ev.Outcome:
        """Bring a run to rest over the head of an owner that does not respond."""
        epoch = await self.journal.claim(run_id)
        run = Run(await self.state(run_id), self.journal, epoch, self)
        return run.state.outcome or await rest(run, ending)

    async def _cancellable(self, run: Run, program: Program) -> Ending | None:
        """Like the program, but a request to cancel, from any process, is one more ending."""
        work = asyncio.ensure_future(_within_time(run, program))
        self._working[work] = run.state.root
        loop = asyncio.get_running_loop()
        if loop not in self._watchers:
            self._watchers[loop] = loop.create_task(self._watch_for_cancels())
        try:
            return await work
        except Parked:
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
            ours = {w: root for w, root in list(self._working.items()) if w.get_loop() is loop}
            told &= ours.keys()
            with contextlib.suppress(JournalError):  # the runs will report it themselves
                cancelled = await self.journal.cancelled(set(ours.values()))
                for work, root in ours.items():
                    if root in cancelled and work not in told:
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


async def rest(run: Run, ending: Ending) -> ev.Outcome:
    """Record where the run has come to rest."""
    state, talk = run.state, run.state.conversation
    usage = (await run.journal.summary(run.id)).usage if state.children else state.usage
    attempt = talk.attempts[-1] if talk.attempts and not talk.unchecked else None
    notes = [note for each in talk.attempts for note in each.notes]
    working = 0.0 if state.outcome else max(0.0, time.time() - state.latest_at)
    await run.record(
        ev.Outcome(
            ending.status,
            ending.reason,
            talk.answer if ending.answer is None else ending.answer,
            ending.checks or (attempt.checks if attempt else ()),
            usage,
            ending.detail,
            ending.pending or state.in_doubt(),
            tuple(dict.fromkeys([*notes, *ending.notes])),
            round(state.seconds + working, 3),
            ending.output,
        )
    )
    assert state.outcome is not None
    return state.outcome
