"""Python that a model wrote, run by Monty: in other processes, with no files or network."""

import asyncio
import atexit
import contextlib
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from pydantic_monty import (
    CollectString,
    Monty,
    MontyCrashedError,
    MontyError,
    MontyRuntimeError,
    MontySession,
    MontySyntaxError,
    OSPolicy,
    ResourceLimits,
)

SECONDS = 10.0
MEGABYTES = 256
_LONGEST_PRINT = 1_000_000
_WORKERS = 8
_BACKSTOP_SECONDS = 120
_T = TypeVar("_T")
_threads = ThreadPoolExecutor(_WORKERS, "monty")
_pools: list[Monty] = []
_starting = threading.Lock()


def pool() -> Monty:
    """This process's workers. It is the sync class, since `AsyncMonty` can abort at exit."""
    with _starting:
        if not _pools:
            workers = Monty(
                max_processes=_WORKERS,
                # On a busy machine, honest code would run out of wall time.
                execution_clock="cpu" if sys.platform == "linux" else "wall",
                request_timeout=_BACKSTOP_SECONDS,
            )
            _pools.append(workers.__enter__())
            atexit.register(_pools[0].__exit__, None, None, None)
        return _pools[0]


@contextlib.contextmanager
def session(
    *,
    script_name: str = "main.py",
    seconds: float = SECONDS,
    megabytes: int = MEGABYTES,
    suspensions: int = 1_000,
) -> Iterator[MontySession]:
    """A worker under limits, of which Monty sets none by itself. Every call on it blocks."""
    limits = ResourceLimits(
        max_feed_duration_secs=seconds,
        max_total_sleep_secs=seconds,
        max_memory=megabytes << 20,
        max_suspensions=suspensions,
    )
    with pool().checkout(script_name=script_name, limits=limits) as checked_out:
        yield checked_out


async def in_session(
    work: Callable[[MontySession], _T],
    *,
    limits: ResourceLimits,
    script_name: str = "main.py",
    os_policy: OSPolicy | None = None,
) -> _T:
    """Call `work` with a session, on a thread. Any number of tasks may queue for one."""

    def checked_out() -> _T:
        with pool().checkout(script_name=script_name, limits=limits, os_policy=os_policy) as one:
            return work(one)

    return await asyncio.get_running_loop().run_in_executor(_threads, checked_out)


def explain(error: MontyError) -> str:
    """What went wrong and in which line, short enough for a small model."""
    if isinstance(error, MontyCrashedError):
        return f"The code used too much {'time' if error.timed_out else 'memory'}."
    if not isinstance(error, MontyRuntimeError | MontySyntaxError):
        return str(error)
    places = [f" (line {f.line}: {(f.source_line or '').strip()[:120]})" for f in error.traceback()]
    return error.display("type-msg") + "".join(places[-1:])


def evaluate(code: str, *, seconds: float = SECONDS) -> tuple[str, object]:
    """What the code printed, and the value of its last line or else its `MontyError`."""
    printed = CollectString(_LONGEST_PRINT)
    try:
        with session(seconds=seconds) as fresh:
            value = fresh.feed_run(code, print_callback=printed)
    except MontyError as error:
        value = error
    return printed.output, value
