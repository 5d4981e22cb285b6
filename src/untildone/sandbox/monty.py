"""Python that a model wrote, run by Monty: in other processes, with no files or network."""

import asyncio
import atexit
import contextlib
import io
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from pydantic_monty import (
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
# Ctrl-C kills all workers at once, and the pool hands out each that is still dying.
MOST_KILLED = _WORKERS
_BACKSTOP_SECONDS = 120
_T = TypeVar("_T")
_threads = ThreadPoolExecutor(_WORKERS, "monty")
_pools: list[Monty] = []
_busy: list[int | None] = []  # process ids
_starting = threading.Lock()
_exiting = threading.Event()


def _pool() -> Monty:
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
            atexit.register(_close)
        return _pools[0]


def _close() -> None:
    _exiting.set()
    for worker in list(_busy):  # it would spin on until its limit, and hold our output open
        _kill(worker)
    _pools[0].__exit__(None, None, None)


def _kill(worker: int | None) -> None:
    if worker:
        with contextlib.suppress(ProcessLookupError):
            os.kill(worker, signal.SIGKILL)


@contextlib.contextmanager
def _session(
    limits: ResourceLimits, script_name: str = "main.py", os_policy: OSPolicy | None = None
) -> Iterator[MontySession]:
    try:
        with _pool().checkout(script_name=script_name, limits=limits, os_policy=os_policy) as held:
            _busy.append(worker := held.worker_pid)
            try:
                if not _exiting.is_set():  # or else `_close` may have missed this worker
                    yield held
            finally:
                _busy.remove(worker)
    finally:
        if _exiting.is_set():
            raise SystemExit  # ends this thread quietly, before it tries the code again


async def in_session(
    work: Callable[[MontySession], _T],
    *,
    limits: ResourceLimits,
    script_name: str = "main.py",
    os_policy: OSPolicy | None = None,
) -> _T:
    """Call `work` with a session, on a thread. Any number of tasks may queue for one."""

    def checked_out() -> _T:
        with _session(limits, script_name, os_policy) as session:
            return work(session)

    return await asyncio.get_running_loop().run_in_executor(_threads, checked_out)


def may_be_killed(error: object) -> bool:
    """Whether the worker died in a way that may be no fault of the code that it was given."""
    return isinstance(error, MontyCrashedError) and not error.timed_out


def explain(error: MontyError) -> str:
    """What went wrong and in which line, short enough for a small model."""
    if isinstance(error, MontyCrashedError):
        return f"The code used too much {'time' if error.timed_out else 'memory or output'}."
    if not isinstance(error, MontyRuntimeError | MontySyntaxError):
        return str(error)
    places = [f" (line {f.line}: {(f.source_line or '').strip()[:120]})" for f in error.traceback()]
    return error.display("type-msg") + "".join(places[-1:])


def evaluate(code: str, *, seconds: float = SECONDS) -> tuple[str, object]:
    """What the code printed, and the value of its last line or else its `MontyError`."""
    for _ in range(MOST_KILLED + 1):
        printed, value = _evaluate_once(code, seconds)
        if printed or not may_be_killed(value):
            break
    return printed, value


def _evaluate_once(code: str, seconds: float) -> tuple[str, object]:
    limits = ResourceLimits(
        max_feed_duration_secs=seconds, max_total_sleep_secs=seconds, max_memory=MEGABYTES << 20
    )
    printed = io.StringIO()

    def collect(stream: str, text: str) -> None:
        if printed.tell() <= _LONGEST_PRINT < printed.tell() + len(text):
            _kill(worker)  # an exception from here would wait for the code to end
        if printed.tell() <= _LONGEST_PRINT:
            printed.write(text)

    try:
        with _session(limits) as session:
            worker = session.worker_pid
            value = session.feed_run(code, print_callback=collect)
            if printed.tell() > _LONGEST_PRINT:
                session.feed_run("")  # lets the pool learn that this worker is gone
    except MontyError as error:
        value = error
    return printed.getvalue(), value
