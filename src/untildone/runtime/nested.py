"""A run that a user's tool, node or check starts. It becomes a child, so it shares the budget."""

import asyncio
from collections.abc import Coroutine
from dataclasses import replace
from typing import Any, TypeVar

from msgspec import structs

from untildone.core.context import Caller
from untildone.core.permissions import Permissions
from untildone.core.run import Job
from untildone.core.text import digest

_T = TypeVar("_T")


def key_for(caller: Caller, job: Job) -> str:
    """The same when the function runs again, in whatever order it then starts its children."""
    first = job.started
    work = digest(
        first.task, first.recipe, first.metadata, first.history, first.images, first.files
    )
    caller.started[work] = caller.started.get(work, 0) + 1
    return f"{caller.key}/{work}-{caller.started[work]}"


def as_child(caller: Caller, job: Job) -> Job:
    """The user's own code has chosen its grants, so it keeps them, unlike a delegated child."""
    own, above = job.started.permissions, caller.run.state.permissions
    if own.workspace and own.workspace in (above.workspace, above.origin):
        own = own.within(above).widened(own)
    own = own.tightened(Permissions(frozen=above.frozen, private=above.private))
    return replace(job, started=structs.replace(job.started, permissions=own, detached=True))


async def in_parents_loop(caller: Caller, work: Coroutine[Any, Any, _T]) -> _T:
    """A sync function has a thread and a loop of its own, and a run is written from one only."""
    if caller.loop in (None, asyncio.get_running_loop()):
        return await work
    assert caller.loop is not None
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, caller.loop))
