"""Runs advance on workers. Temporal is told only their ids."""

import asyncio
import contextlib
import logging
import secrets
import time
from collections.abc import Awaitable, Callable
from datetime import timedelta

from msgspec import structs
from temporalio.api.enums.v1 import PendingActivityState
from temporalio.client import WorkflowExecutionStatus
from temporalio.service import RPCError, RPCStatusCode

from untildone.core.errors import SetupError, UntildoneError
from untildone.core.events import Outcome, RunStarted
from untildone.core.protocols import Journal
from untildone.dispatch import markers
from untildone.dispatch.temporal_client import Temporal, TemporalError
from untildone.journal.postgres import PostgresJournal

# Stored histories hold these names, so they never change.
WORKFLOW, WAKE, ADVANCE, REFUSED = "untildone-run", "wake", "advance", "Refused"

_REQUEST_TIMEOUT = timedelta(seconds=10)
_DECISION_TIMEOUT = timedelta(seconds=3)  # how long a dead worker can sit on a workflow task
_FIRST_LOOK_SECONDS = 3
_RAREST_LOOK_SECONDS = 60
_log = logging.getLogger("untildone")


class TemporalDispatcher:
    local = False

    def __init__(self, address: str, journal: Journal) -> None:
        if not isinstance(journal, PostgresJournal):
            raise SetupError("Workers need a journal in PostgreSQL. Give its URL as the journal.")
        self.temporal = Temporal(address)
        self.journal = journal
        self._mark = secrets.token_hex(8)
        self._lookouts: dict[str, asyncio.Task[None]] = {}
        self._warned_at: dict[str, float] = {}

    def lock(self, run: str) -> contextlib.AbstractContextManager[None]:
        """Temporal gives a run to one worker at a time, and the epoch fences any other."""
        return contextlib.nullcontext()

    def prepare(self, started: RunStarted) -> RunStarted:
        if started.lineage and "." in started.kind:  # its world or eval has seen to its folder
            return started
        return structs.replace(started, permissions=markers.marked(started.permissions, self._mark))

    async def dispatch(
        self, started: RunStarted, advance: Callable[[], Awaitable[Outcome | None]]
    ) -> None:
        run = started.run
        try:
            await self.wake(run)
        except TemporalError as error:
            root = (*started.lineage, run)[0]
            raise TemporalError(f"{error} Then go on with: untildone resume {root}") from None
        if not started.lineage and run not in self._lookouts:
            self._lookouts[run] = asyncio.create_task(self._warn_of_holdups(run))
            self._lookouts[run].add_done_callback(lambda _: self._lookouts.pop(run))

    async def wake(self, run: str) -> None:
        """See that the run is advanced at least once from now on. A wake too many does no harm."""
        queue = await self.queue()
        await self.temporal.persist(
            lambda client: client.start_workflow(
                WORKFLOW,
                run,
                id=f"{queue}/{run}",
                task_queue=queue,
                task_timeout=_DECISION_TIMEOUT,
                start_signal=WAKE,
                rpc_timeout=_REQUEST_TIMEOUT,
            )
        )

    async def queue(self) -> str:
        """Named after the journal, so that deployments which share a namespace never mix."""
        return f"untildone-{await self.journal.identity()}"

    async def _warn_of_holdups(self, run: str) -> None:
        pause = _FIRST_LOOK_SECONDS
        with contextlib.suppress(UntildoneError):  # whoever follows the run will hear of it
            while True:
                await asyncio.sleep(pause)
                if (await self.journal.summary(run)).status != "running":
                    return
                if holdup := await self._holdup(run):
                    self._warn(holdup)
                pause = min(pause * 2, _RAREST_LOOK_SECONDS)

    def _warn(self, holdup: str) -> None:
        """A thousand runs that wait for one reason get one warning."""
        now = time.monotonic()
        recent = self._warned_at.items()
        self._warned_at = {text: at for text, at in recent if now - at < _RAREST_LOOK_SECONDS}
        if holdup not in self._warned_at:
            self._warned_at[holdup] = now
            _log.warning("%s", holdup)

    async def _holdup(self, run: str) -> str | None:
        """Why nobody works on a run that is running, or on the child that it waits for."""
        try:
            client = await self.temporal.client()
            handle = client.get_workflow_handle(f"{await self.queue()}/{run}")
            described = await handle.describe(rpc_timeout=_REQUEST_TIMEOUT)
        except RPCError as error:
            if error.status != RPCStatusCode.NOT_FOUND:
                return f"Temporal at {self.temporal.address} does not answer. Waiting for it."
            described = None
        if described is None or described.status != WorkflowExecutionStatus.RUNNING:
            children = await self.journal.runs(parent=run, status="running", limit=1)
            return await self._holdup(children[0].run) if children else None
        for activity in described.raw_description.pending_activities:
            if activity.state == PendingActivityState.PENDING_ACTIVITY_STATE_STARTED:
                return None
            if activity.last_failure.application_failure_info.type == REFUSED:
                return (
                    "No worker can serve the run so far, so it keeps waiting. "
                    f"One says: {activity.last_failure.message}"
                )
        if time.time() - (await self.journal.summary(run)).updated < _FIRST_LOOK_SECONDS - 1:
            return None  # it is only between two turns
        return (
            "No worker has taken the run, so it keeps waiting. Either all are busy, or none is "
            "running: start one with `untildone worker`."
        )
