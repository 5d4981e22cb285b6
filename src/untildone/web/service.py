"""The runs that this server drives. They outlive the request that began them, and the server."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Sequence
from dataclasses import replace
from functools import partial
from operator import attrgetter

from untildone.core.codec import cleaned
from untildone.core.conversation import SENT_BACK
from untildone.core.ending import Ending, Suspended
from untildone.core.errors import RunConflict, RunNotFound, SetupError, UntildoneError
from untildone.core.events import Pending
from untildone.core.run import Job, Program, Run
from untildone.core.state import RunState
from untildone.core.text import digest
from untildone.restore.matches import NotAllowed
from untildone.runtime import Handle, Runtime
from untildone.runtime.runtime import Restored, pending_call
from untildone.web import schemas
from untildone.web.files import Files
from untildone.web.live_run import LiveRuns
from untildone.web.served import ServedAgent

MOST_RUNS_AT_ONCE = 1_000
_CLOSING_SECONDS = 3
_as_asked = attrgetter("task", "checks", "budget", "images", "files")
_log = logging.getLogger("untildone")


class TooBusy(UntildoneError):
    """The server drives as many runs as it will."""


class Service:
    def __init__(self, runtime: Runtime, served: ServedAgent) -> None:
        self.runtime = runtime
        self.served = served
        self.live_runs = LiveRuns(runtime)
        self.files = Files(runtime, served)
        self._attending: dict[asyncio.Task[None], Handle] = {}
        self._working: set[asyncio.Task[Ending]] = set()
        self._keyed = asyncio.Lock()
        self._closing = False

    async def start(self, asked: schemas.NewRun, key: str | None = None) -> str:
        """The new run's id. The same `key` always gives the same run."""
        budget = asked.budget.as_budget()
        job = self.served.job(asked.task, asked.until or (), budget, asked.parts())
        if key is None:
            return await self._start(job, None)
        run = digest("idempotency key", key)
        async with self._keyed:
            try:
                first = (await self.runtime.state(run)).started
            except RunNotFound:
                return await self._start(job, run)
        if _as_asked(first) != _as_asked(cleaned(job.started)):
            raise RunConflict(f"This idempotency key started run {run} with another request.")
        if not self.runtime.dispatcher.local and not (await self.runtime.state(run)).outcome:
            await self._resume_if_ours(run)  # the first request may have failed to wake a worker
        return run

    async def resume(self, run: str, asked: schemas.Message, key: str | None = None) -> None:
        budget, parts = asked.budget.as_budget(), asked.parts()
        self.served.require_budget(budget)
        if parts and asked.message is None:
            raise SetupError("Attachments need a message. Say what they are for.")
        async with self._once(run, key, asked.message) as request:
            if request is None:
                return
            state = await self._at_rest(run)
            if asked.keep_calls and asked.message and (calls := dropped_calls(state, bool(parts))):
                raise RunConflict(
                    f"A call to {calls[0].tool} waits for your decision, and a message would "
                    "drop it. Decide on it first."
                )
            handle = await self.runtime.resume(
                run,
                partial(self._restore, until=asked.until),
                asked.message,
                budget=self.served.lower_limits(state).updated(budget),
                attachments=parts,
                request=request,
            )
            await self._attend(handle)

    async def tell(self, run: str, message: str, key: str | None = None) -> None:
        # Words steer an agent, so they reach only one that this server could have started.
        state = await self.runtime.state(run)
        if obstacle := self.served.obstacle(state):
            raise NotAllowed("run", f'{obstacle} Use: untildone tell {run} "..."')
        async with self._once(run, key, message) as request:
            if request is not None:
                await self.runtime.tell(run, message, request=request)

    async def decide(self, run: str, asked: schemas.Decision) -> None:
        state = await self._at_rest(run)
        if asked.allow and asked.preview is not None:
            now = await self.files.refreshed(state, pending_call(state, asked.call))
            if now.preview != asked.preview:
                raise RunConflict("The file has changed since you looked. Look at the new diff.")
        sends_back = not asked.allow and asked.until is not None
        if sends_back and pending_call(state, asked.call).reason == "review":
            # New criteria end the review, so a decision on it would not reach the worker.
            said = f"{SENT_BACK} {asked.reason}".strip()
            return await self.resume(run, schemas.Message(message=said, until=asked.until))
        handle = await self.runtime.decide(
            run,
            partial(self._restore, until=asked.until),
            asked.call,
            allow=asked.allow,
            reason=asked.reason,
            always=asked.always,
            budget=self.served.lower_limits(state),
        )
        await self._attend(handle)

    async def recover(self) -> None:
        """Continue the runs that a server like this one was driving when it ended."""
        running = await self.runtime.journal.runs(status="running", limit=10 * MOST_RUNS_AT_ONCE)
        for summary in reversed(running):
            try:
                await self._resume_if_ours(summary.run)
            except UntildoneError as error:
                _log.warning("Run %s cannot continue: %s", summary.run, error)

    async def close(self) -> None:
        """Let tools clean up, and leave each run unfinished for `recover` to find."""
        self._closing = True
        for task in self._working:
            task.cancel()
        if self._working:
            await asyncio.wait(self._attending, timeout=_CLOSING_SECONDS)

    def is_abandoned(self, state: RunState) -> bool:
        return state.outcome is None and self.runtime.is_abandoned(state.root)

    async def _start(self, job: Job, run: str | None) -> str:
        self._require_room()
        job = replace(job, program=partial(self._until_closing, job.program))
        handle = await self.runtime.start(job, run=run)
        await self._attend(handle)
        return handle.run

    @contextlib.asynccontextmanager
    async def _once(self, run: str, key: str | None, text: str | None) -> AsyncIterator[str | None]:
        """The name under which the journal is to keep a message, or None if it has it already."""
        if key is None:
            yield ""
            return
        request = f"{digest(key)} {digest(text)}"
        async with self._keyed:
            state = await self.runtime.state(run)
            seen = {*state.requests, *await self.runtime.journal.posted(run)}
            if request not in seen and any(each.startswith(digest(key)) for each in seen):
                raise RunConflict("This idempotency key was used for another message.")
            yield None if request in seen else request
        if request in seen and not self.runtime.dispatcher.local and not state.outcome:
            await self._resume_if_ours(run)  # the first request may have failed to wake a worker

    async def _resume_if_ours(self, run: str) -> None:
        state = await self.runtime.state(run)
        if self.served.started_this(state):
            limits = self.served.lower_limits(state)
            with contextlib.suppress(RunConflict):  # someone drives it
                await self._attend(await self.runtime.resume(run, self._restore, budget=limits))

    def _restore(self, state: RunState, until: Sequence[str] | None = None) -> Restored:
        restored = self.served.restore(state, until)
        return replace(restored, program=partial(self._until_closing, restored.program))

    async def _until_closing(self, program: Program, run: Run) -> Ending:
        work = asyncio.ensure_future(program(run))
        self._working.add(work)
        try:
            return await work
        except asyncio.CancelledError:
            if self._closing:
                raise Suspended from None  # no outcome, which would read as a user's Stop
            raise
        finally:
            self._working.discard(work)

    def _require_room(self) -> None:
        if len(self._attending) >= MOST_RUNS_AT_ONCE:
            raise TooBusy(f"{MOST_RUNS_AT_ONCE:,} runs are under way. Try again when some end.")

    async def _at_rest(self, run: str) -> RunState:
        self._require_room()
        for handle in [each for each in self._attending.values() if each.run == run]:
            if (await self.runtime.journal.summary(run)).status == "running":
                raise RunConflict(f"Run {run} is running. Wait for it, tell it, or cancel it.")
            await handle.dispatched()  # its outcome is stored a moment before its lock is free
        return await self.runtime.state(run)

    async def _attend(self, handle: Handle) -> None:
        """Follow the run until it ends or waits, for a page that comes in mid-reply."""

        async def attend() -> None:
            try:
                async with self.live_runs.open(handle.run):
                    await (handle.dispatched() if local else handle.outcome())
            except UntildoneError as error:
                _log.warning("Run %s: %s", handle.run, error)

        if not (local := self.runtime.dispatcher.local):
            await handle.dispatched()
        task = asyncio.create_task(attend())
        self._attending[task] = handle
        task.add_done_callback(self._attending.pop)


def dropped_calls(state: RunState, attached: bool) -> list[Pending]:
    """The waiting calls that a message would drop. It drops none when it is a reply."""
    pending = state.outcome.pending if state.outcome else ()
    if not attached and any(each.reason == "question" for each in pending):
        return []
    return [each for each in pending if each.reason in ("approval", "in_doubt")]
