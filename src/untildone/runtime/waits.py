"""Waiting for a run on a caller's behalf."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import Any, TypeVar

from untildone.core.context import blocking
from untildone.core.events import Event, Outcome
from untildone.runtime.handle import Handle
from untildone.runtime.runtime import Runtime

_T = TypeVar("_T")


@contextlib.asynccontextmanager
async def _attended(runtime: Runtime, handle: Handle) -> AsyncIterator[None]:
    """A caller that is cancelled or stops listening interrupts its run, so none spends unseen."""
    try:
        yield
    except (asyncio.CancelledError, GeneratorExit) as leaving:
        # Shielded, since a web framework built on anyio cancels every further await too.
        await asyncio.shield(handle.interrupt() if handle.is_child else runtime.cancel(handle.run))
        leaving.add_note(f"Run {handle.run} was interrupted, and can be resumed.")
        raise


async def outcome_of(runtime: Runtime, handle: Handle) -> Outcome:
    async with _attended(runtime, handle):
        return await handle.outcome()


async def events_of(
    runtime: Runtime,
    begin: Callable[[], Awaitable[Handle]],
    typed: Callable[[Outcome], Outcome],
    *,
    children: bool = False,
) -> AsyncGenerator[Event, None]:
    """The events of the run that `begin` sets going. Its own outcome is the only one, and last."""
    handle = await begin()
    events = handle.events(children=children)
    async with _attended(runtime, handle), contextlib.aclosing(events):
        async for event in events:
            if not isinstance(event, Outcome):
                yield event
        outcome = await handle.outcome()
    yield typed(outcome)


def run_blocking(work: Coroutine[Any, Any, _T]) -> _T:
    """`asyncio.run`, also where a loop is running already, as in a notebook."""
    with contextlib.suppress(RuntimeError):
        running = None
        running = asyncio.get_running_loop()
    if running is None:
        return asyncio.run(work)
    started: list[asyncio.Task[Any]] = []

    async def cancellable() -> _T:
        started.append(asyncio.ensure_future(work))
        result: _T = await started[0]
        return result

    with ThreadPoolExecutor(1) as pool, blocking(running):
        try:
            return pool.submit(copy_context().run, asyncio.run, cancellable()).result()
        except KeyboardInterrupt:
            for task in started:
                task.get_loop().call_soon_threadsafe(task.cancel)
            raise
