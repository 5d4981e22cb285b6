"""Blocking work on threads: users' functions, and disk work that must not be left half done."""

import asyncio
import concurrent.futures
import contextvars
import inspect
import threading
from collections.abc import Callable
from typing import Any, TypeVar


def is_async(function: Callable[..., Any]) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(
        type(function).__call__
    )


async def call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    try:
        if is_async(function):
            return await function(*args, **kwargs)
        result = await in_thread(lambda: function(*args, **kwargs))
        return await result if inspect.isawaitable(result) else result
    except SystemExit as error:
        raise RuntimeError(f"it called exit({error.code!r})") from error


async def in_thread(function: Callable[[], Any]) -> Any:
    """Unlike `asyncio.to_thread`, this neither queues behind other calls nor delays the exit."""
    future: concurrent.futures.Future[Any] = concurrent.futures.Future()
    future.set_running_or_notify_cancel()

    def work() -> None:
        try:
            future.set_result(function())
        except StopIteration as error:  # a future cannot carry this one
            future.set_exception(RuntimeError(repr(error)))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=(work,), daemon=True).start()
    return await asyncio.wrap_future(future)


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
