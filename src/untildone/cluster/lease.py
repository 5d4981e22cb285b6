"""The one Temporal workflow. Open histories are replayed through it, so it must never change.

It lasts only while a run has work to do. A run that waits for a person or a child has no workflow,
and the next wake starts a new one.
"""

from datetime import timedelta
from typing import ClassVar

from temporalio import workflow
from temporalio.common import RetryPolicy

from untildone.dispatch.temporal import ADVANCE, WAKE, WORKFLOW

_RETRIES = RetryPolicy(timedelta(seconds=0.2), 1.5, maximum_interval=timedelta(seconds=3))


@workflow.defn(name=WORKFLOW)
class Lease:
    duration: ClassVar[timedelta]  # set by the worker; a replay does not compare time-outs

    def __init__(self) -> None:
        self._woken = True

    @workflow.signal(name=WAKE)
    def wake(self) -> None:
        """However many wakes come during one advance, one more advance answers them all."""
        self._woken = True

    @workflow.run
    async def hold(self, run: str) -> None:
        while self._woken:
            if workflow.info().is_continue_as_new_suggested():
                workflow.continue_as_new(run)
            self._woken = False
            await workflow.execute_activity(
                ADVANCE,
                run,
                start_to_close_timeout=timedelta(days=365),
                heartbeat_timeout=self.duration,
                retry_policy=_RETRIES,
            )
