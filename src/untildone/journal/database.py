"""One SQLite connection that many tasks, threads and processes can share."""

import asyncio
import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from untildone.core.errors import JournalError
from untildone.journal import migrations

_T = TypeVar("_T")
_PATIENCE_SECONDS = 60


class Database:
    """Transactions take microseconds, so they run on the event loop. Only waits leave it."""

    def __init__(self, path: Path | None) -> None:
        self.path = path
        self._connection: sqlite3.Connection | None = None
        self._mutex = threading.Lock()

    async def read(self, work: Callable[[sqlite3.Connection], _T]) -> _T:
        return await self._transact("BEGIN", work)

    async def write(self, work: Callable[[sqlite3.Connection], _T]) -> _T:
        return await self._transact("BEGIN IMMEDIATE", work)

    async def sync(self) -> None:
        """Put every commit so far on the disk.

        A commit is in the write-ahead log, which is enough for a killed process but not for a
        power cut. Syncing the log afterwards holds no lock, so other runs go on meanwhile.
        """
        if self.path:
            try:
                await asyncio.to_thread(_sync_file, f"{self.path.resolve()}-wal")
            except OSError as error:
                raise self._explained(error) from error

    async def _transact(self, begin: str, work: Callable[[sqlite3.Connection], _T]) -> _T:
        give_up = time.monotonic() + _PATIENCE_SECONDS
        while True:
            try:
                with self._mutex, self._connection or self._connect() as db:
                    db.execute(begin)
                    return work(db)
            except (sqlite3.Error, OSError) as error:
                busy = getattr(error, "sqlite_errorname", "").startswith("SQLITE_BUSY")
                if not busy or time.monotonic() > give_up:
                    raise self._explained(error) from error
            await asyncio.sleep(0.005)

    def _connect(self) -> sqlite3.Connection:
        if self.path:
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        db = sqlite3.connect(
            self.path or ":memory:", timeout=0.02, isolation_level=None, check_same_thread=False
        )
        try:
            current = migrations.is_current(db, self.path)
            db.execute("PRAGMA journal_mode = WAL")
            db.execute("PRAGMA synchronous = NORMAL")
            if not current:
                migrations.migrate(db, self.path)
        except BaseException:
            db.close()
            raise
        weakref.finalize(self, db.close)
        self._connection = db
        return db

    def _explained(self, error: Exception) -> JournalError:
        name = getattr(error, "sqlite_errorname", "")
        if name.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
            advice = "It is damaged. Restore it from a backup, or move it away to start a new one."
        elif name.startswith("SQLITE_BUSY"):
            advice = "Another process keeps it locked. End that process, then resume."
        else:
            advice = (
                "See that the disk has free space and the folder is writable, then resume. "
                "What was recorded before is intact."
            )
        return JournalError(f"The journal at {self.path} cannot be used ({error}). {advice}")


def _sync_file(path: str) -> None:
    with open(path, "rb") as file:
        os.fsync(file.fileno())
