"""What an activity tells Temporal while it holds a run."""

import asyncio
import contextlib
from datetime import timedelta

from google.protobuf.field_mask_pb2 import FieldMask
from temporalio import activity
from temporalio.api.activity.v1 import ActivityOptions
from temporalio.api.common.v1 import Priority, WorkflowExecution
from temporalio.api.workflowservice.v1 import UpdateActivityOptionsRequest
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory
from temporalio.service import RPCError

_PATIENCE = timedelta(seconds=10)
_BRIEF_TURN_SECONDS = 0.3  # such as a refusal, or a replay that only finds its children busy


async def confirm_lease() -> None:
    """A task that came while we were frozen has expired, and must not unseat the new owner."""
    task = activity.client().get_async_activity_handle(task_token=activity.info().task_token)
    try:
        await task.heartbeat(rpc_timeout=_PATIENCE)
    except RPCError as error:
        raise again("Expired", error.message) from None


async def keep_lease() -> None:
    await asyncio.gather(_beat(), _go_first_if_retried())


def again(kind: str, why: str) -> ApplicationError:
    """Has Temporal offer the run anew, to any worker."""
    return ApplicationError(why, type=kind, category=ApplicationErrorCategory.BENIGN)


async def _beat() -> None:
    while lease := activity.info().heartbeat_timeout:
        await asyncio.sleep(lease.total_seconds() / 3)
        activity.heartbeat()


async def _go_first_if_retried() -> None:
    """Should we die, the run is not to queue behind all those that have not begun."""
    await asyncio.sleep(_BRIEF_TURN_SECONDS)
    turn = activity.info()
    request = UpdateActivityOptionsRequest(
        namespace=turn.namespace,
        execution=WorkflowExecution(
            workflow_id=turn.workflow_id or "", run_id=turn.workflow_run_id or ""
        ),
        id=turn.activity_id,
        activity_options=ActivityOptions(priority=Priority(priority_key=1)),
        update_mask=FieldMask(paths=["priority"]),
    )
    with contextlib.suppress(RPCError):  # an older server has no priorities
        await activity.client().workflow_service.update_activity_options(request, timeout=_PATIENCE)
