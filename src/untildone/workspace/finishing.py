"""Blocking work on the disk that a cancelled run should not leave half done."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

from untildone.core.threads import in_thread

_T = TypeVar("_T")
# A process that was told to end must do so soon. The next one finishes what is left.
_GRACE_SECONDS = 1.5


async def finished(work: Callable[[], _T]) -> _T:
    task = asyncio.ensure_future(in_thread(work))
    try:
        result: _T = await asyncio.shield(task)
    except asyncio.CancelledError:
        task.add_done_callback(lambda late: late.cancelled() or late.exception())
        await asyncio.wait([task], timeout=_GRACE_SECONDS)
        raise
    return result
