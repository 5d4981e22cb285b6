"""Runs advance in this process, each under a lock that dies with it."""

import contextlib
import errno
import fcntl
import functools
import os
import threading
from collections.abc import Awaitable, Callable, Iterator
from pathlib import Path

from untildone.core.errors import JournalError, RunConflict
from untildone.core.events import Outcome, RunStarted
from untildone.core.text import digest

# The OS lets a process lock the same byte twice, so we keep our own tasks apart ourselves.
_ours: set[tuple[object, str]] = set()
_mutex = threading.Lock()


class LocalDispatcher:
    """Each run locks one byte of one file, so thousands of runs take a single descriptor."""

    local = True

    def __init__(self, lock_file: Path | None) -> None:
        self._lock_file = lock_file

    def prepare(self, started: RunStarted) -> RunStarted:
        return started

    async def dispatch(
        self, started: RunStarted, advance: Callable[[], Awaitable[Outcome | None]]
    ) -> Outcome | None:
        return await advance()

    @contextlib.contextmanager
    def lock(self, run: str) -> Iterator[None]:
        key = (self._lock_file or self, run)
        with _mutex:
            if key in _ours or not self._set_lock(run, fcntl.LOCK_EX | fcntl.LOCK_NB):
                raise RunConflict(
                    f"Run {run} is already being driven by another process or task. "
                    f"Wait for it, or stop it with: untildone cancel {run}"
                )
            _ours.add(key)
        try:
            yield
        finally:
            with _mutex:
                _ours.discard(key)
                self._set_lock(run, fcntl.LOCK_UN)

    def _set_lock(self, run: str, operation: int) -> bool:
        if self._lock_file is None:
            return True
        descriptor = _descriptor(self._lock_file)
        try:
            fcntl.lockf(descriptor, operation, 1, int(digest(run), 16) >> 2)
        except OSError as error:
            if error.errno in (errno.EACCES, errno.EAGAIN):
                return False
            raise JournalError(f"{self._lock_file} cannot be locked: {error}") from error
        return True


# Never closed: closing any descriptor of a file drops all of the process's locks on it.
@functools.cache
def _descriptor(path: Path) -> int:
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        return os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    except OSError as error:
        raise JournalError(
            f"The journal's folder cannot be used ({error}). "
            "Set UNTILDONE_HOME to a writable folder with free space."
        ) from error
