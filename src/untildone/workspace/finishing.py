"""Blocking work on the disk that a cancelled run should not leave half done."""

import asyncio
import threading
from collections.abc import Callable
from typing import TypeVar

from untildone.core.threads import in_thread

_T = TypeVar("_T")
# A process that was told to end must do so soon. The next one finishes what is left.
_GRACE_SECONDS = 1.5


async def finished(work: Callable[[], _T], unwanted: Callable[[_T], object] | None = None) -> _T:
    """Do `work` on a thread. If we are cancelled meanwhile, its result goes to `unwanted`."""
    results: list[_T] = []
    over = threading.Event()

    def do() -> None:
        try:
            results.append(work())
        finally:
            over.set()

    def tidy() -> None:
        over.wait()
        if results and unwanted:
            unwanted(results[0])

    try:
        await in_thread(do)
    except asyncio.CancelledError:
        tidying = asyncio.ensure_future(in_thread(tidy))
        tidying.add_done_callback(lambda late: late.cancelled() or late.exception())
        await asyncio.wait([tidying], timeout=_GRACE_SECONDS)
        raise
    return results[0]
