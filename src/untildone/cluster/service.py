"""Advancing the runs that Temporal hands to this process."""

import asyncio
import contextlib
import logging
import os
from datetime import timedelta

from temporalio import activity
from temporalio.api.workflowservice.v1 import CountWorkflowExecutionsRequest
from temporalio.worker import PollerBehaviorSimpleMaximum, UnsandboxedWorkflowRunner, Worker

from untildone.cluster import heartbeats
from untildone.cluster.lease import Lease
from untildone.core.ending import Ending
from untildone.core.errors import RunNotFound, SetupError, UntildoneError
from untildone.core.events import Outcome
from untildone.core.run import Run
from untildone.core.state import RunState
from untildone.dispatch.temporal import ADVANCE, REFUSED, TemporalDispatcher
from untildone.dispatch.temporal_client import TemporalError
from untildone.journal.postgres import PostgresJournal
from untildone.restore import Policy, restore
from untildone.runtime.driver import Driver
from untildone.workspace import has_snapshot

# A lease also runs out when Temporal is down. Its holder then has this long to finish a call.
_HANDOVER_SECONDS = 3
_OUTAGE_POLL_SECONDS = 5
_log = logging.getLogger("untildone")


class Service:
    def __init__(self, driver: Driver, dispatcher: TemporalDispatcher, policy: Policy) -> None:
        self._driver = driver
        self._dispatcher = dispatcher
        self._policy = policy
        self._turns: set[_Turn] = set()
        self._draining = False

    async def serve(
        self, stop: asyncio.Event, *, slots: int, drain_seconds: float, lease_seconds: float
    ) -> None:
        """Work until `stop`. Then let requests and calls under way finish, and hand the runs on."""
        queue = await self._dispatcher.queue()
        await self._greet()
        Lease.duration = timedelta(seconds=lease_seconds)
        worker = Worker(
            await self._dispatcher.temporal.client(),
            task_queue=queue,
            workflows=[Lease],
            activities=[self._advance],
            workflow_runner=UnsandboxedWorkflowRunner(),
            max_concurrent_activities=slots,
            max_heartbeat_throttle_interval=timedelta(seconds=0.5),
            graceful_shutdown_timeout=timedelta(seconds=drain_seconds),
            # Whatever is tied to a worker is lost for a while when that worker freezes: a cached
            # workflow, and the task that each open poll is given.
            max_cached_workflows=0,
            disable_eager_activity_execution=True,
            activity_task_poller_behavior=PollerBehaviorSimpleMaximum(1),
            workflow_task_poller_behavior=PollerBehaviorSimpleMaximum(3),
        )
        try:
            async with worker:
                _log.info("Ready, with %d slot%s on the queue %s.", slots, "s" * (slots > 1), queue)
                reporting = asyncio.create_task(self._report_outages())
                await stop.wait()
                reporting.cancel()
                self._draining = True
                for turn in self._turns:
                    turn.leave()
                _log.info("Draining: steps under way get %g s to finish.", drain_seconds)
        except RuntimeError as error:  # such as a key that has been revoked
            raise self._dispatcher.temporal.explained(error.__cause__ or error) from None

    async def _greet(self) -> None:
        temporal = self._dispatcher.temporal
        request = CountWorkflowExecutionsRequest(
            namespace=temporal.namespace, query="WorkflowId = 'none'"
        )
        await temporal.persist(lambda it: it.workflow_service.count_workflow_executions(request))

    async def _report_outages(self) -> None:
        """The polls are retried in silence."""
        while True:
            await asyncio.sleep(_OUTAGE_POLL_SECONDS)
            with contextlib.suppress(TemporalError):
                await self._greet()

    @activity.defn(name=ADVANCE)
    async def _advance(self, run: str) -> None:
        beating = asyncio.create_task(heartbeats.keep_lease())
        try:
            await heartbeats.confirm_lease()
            if activity.info().attempt > 1:
                await self._wait_for_the_last_owner(run)
            if await self._take_turn(run):
                # A retry gets this far too, so a wake that died with its worker is sent again.
                if lineage := (await self._driver.journal.summary(run)).lineage:
                    await self._dispatcher.wake(lineage[-1])
            elif self._draining:
                raise heartbeats.again("Drained", "The worker is shutting down.")
        except _Refusal as refusal:
            _warn_ever_more_seldom("Run %s is left for another worker. %s", run, refusal)
            raise heartbeats.again(REFUSED, str(refusal)) from None
        except RunNotFound:
            _log.info("Run %s has been deleted.", run)
        except UntildoneError as error:
            _warn_ever_more_seldom("Run %s is given up here. %s", run, error)
            raise heartbeats.again(type(error).__name__, str(error)) from None
        finally:
            beating.cancel()

    async def _wait_for_the_last_owner(self, run: str) -> None:
        """If it is alive after all, the call that it has begun need not end in doubt."""
        state = await self._driver.state(run)
        for _ in range(_HANDOVER_SECONDS * 4):
            if state.outcome or not state.in_doubt():
                return
            await asyncio.sleep(0.25)
            for event in await self._driver.journal.read(run, state.seq):
                state.apply(event)

    async def _take_turn(self, run: str) -> Outcome | None:
        if self._draining:
            return None
        turn = _Turn(self._policy)
        self._turns.add(turn)
        work = asyncio.create_task(self._driver.advance(run, turn.work))
        try:
            return await asyncio.shield(work)
        except asyncio.CancelledError:  # the lease is lost, or the time for draining is up
            work.add_done_callback(lambda late: late.cancelled() or late.exception())
            if not self._draining:
                _log.warning("The lease on run %s has run out. It is handed on.", run)
                turn.leave()
                # Temporal may only be down, so the step can finish unless the run is taken over.
                while not work.done() and await turn.is_owner(self._dispatcher.journal):
                    await asyncio.wait([work], timeout=1)
            raise heartbeats.again("Drained", "The worker has given the run up.") from None
        finally:
            self._turns.discard(turn)
            if work.cancel():
                await asyncio.wait([work])


class _Turn:
    """This node's hold on one run."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._run: Run | None = None
        self._leaving = False

    def leave(self) -> None:
        self._leaving = True
        if self._run:
            self._run.leaving = True

    async def is_owner(self, journal: PostgresJournal) -> bool:
        return self._run is not None and self._run._epoch == await journal.epoch(self._run.id)

    async def work(self, run: Run) -> Ending:
        """The run is looked at only once it is ours, so it cannot change after that."""
        self._run, run.leaving = run, self._leaving
        run.between_steps()
        try:
            restored = restore(run.state, self._policy)
            run.state.permissions = restored.permissions or run.state.permissions
            await require_snapshot(run)
        except SetupError as error:
            raise _Refusal(error) from None
        _log.debug("Run %s goes on here, from event %d.", run.id, run.state.seq)
        return await restored.program(run)


async def require_snapshot(run: Run) -> None:
    """With a fresh one, changes to protected files would pass for the originals."""
    states = [run.state]
    if not os.path.isdir(run.state.permissions.workspace or ""):
        return
    if run.state.started.lineage and run.state.started.kind == "agent":
        states.append(RunState(await run.journal.read(run.state.root)))
    if not all(map(has_snapshot, states)):
        raise SetupError(
            "It lacks the snapshot of the workspace. Give all workers one shared UNTILDONE_HOME."
        )


# Not an Exception, which the driver would record as the run's failure.
class _Refusal(BaseException):
    pass


def _warn_ever_more_seldom(message: str, *values: object) -> None:
    if activity.info().attempt.bit_count() == 1:
        _log.warning(message, *values)
