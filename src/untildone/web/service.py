"""The runs that this server drives. They outlive the request that began them, and the server."""

import asyncio
import contextlib
import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from untildone.core.budget import Budget
from untildone.core.codec import cleaned
from untildone.core.ending import Ending, Suspended
from untildone.core.errors import RunConflict, RunNotFound, UntildoneError
from untildone.core.run import Job, Program, Run
from untildone.core.state import RunState
from untildone.core.text import digest
from untildone.runtime import Handle, Runtime
from untildone.runtime.runtime import Restored
from untildone.web.files import Files
from untildone.web.live_run import LiveRuns
from untildone.web.served import ServedAgent

MOST_RUNS_AT_ONCE = 1_000
_CLOSING_SECONDS = 3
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

    async def start(
        self, task: str, until: Sequence[str], budget: Budget, key: str | None = None
    ) -> str:
        """The new run's id. The same `key` always gives the same run."""
        job = self.served.job(task, until, budget)
        if key is None:
            return await self._start(job, None)
        run = digest("idempotency key", key)
        async with self._keyed:
            try:
                first = (await self.runtime.state(run)).started
            except RunNotFound:
                return await self._start(job, run)
        again = cleaned(job.started)
        if (first.task, first.checks, first.budget) != (again.task, again.checks, again.budget):
            raise RunConflict(f"This idempotency key started run {run} with another request.")
        if not self.runtime.dispatcher.local and not (await self.runtime.state(run)).outcome:
            await self._resume_if_ours(run)  # the first request may have failed to wake a worker
        return run

    async def resume(
        self, run: str, message: str | None, until: Sequence[str] | None, budget: Budget
    ) -> None:
        self.served.require_budget(budget)
        await self._require_rest(run)
        restore = partial(self._restore, until=until)
        await self._attend(await self.runtime.resume(run, restore, message, budget=budget))

    async def decide(
        self, run: str, call: str | None, *, allow: bool, reason: str, always: bool
    ) -> None:
        await self._require_rest(run)
        handle = await self.runtime.decide(
            run, self._restore, call, allow=allow, reason=reason, always=always
        )
        await self._attend(handle)

    async def recover(self) -> None:
        """Go on with the runs that a server like this one was driving when it ended."""
        running = await self.runtime.journal.runs(status="running", limit=10 * MOST_RUNS_AT_ONCE)
        for summary in reversed(running):
            try:
                await self._resume_if_ours(summary.run)
            except UntildoneError as error:
                _log.warning("Run %s cannot go on: %s", summary.run, error)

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

    async def _resume_if_ours(self, run: str) -> None:
        if self.served.started_this(await self.runtime.state(run)):
            with contextlib.suppress(RunConflict):  # someone drives it
                await self._attend(await self.runtime.resume(run, self._restore))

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

    async def _require_rest(self, run: str) -> None:
        self._require_room()
        for handle in [each for each in self._attending.values() if each.run == run]:
            if (await self.runtime.journal.summary(run)).status == "running":
                raise RunConflict(f"Run {run} is running. Wait for it, or cancel it first.")
            await handle.dispatched()  # its outcome is stored a moment before its lock is free

    async def _attend(self, handle: Handle) -> None:
        """Keep the run's live_run open until it rests, for a page that comes in mid-reply."""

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
