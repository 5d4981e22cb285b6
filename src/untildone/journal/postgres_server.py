"""Pooled connections to one PostgreSQL server, which outlast its restarts.

Transactions run in threads. So the pool serves any event loop, and a busy loop never keeps a row
locked.
"""

import asyncio
import atexit
import logging
import re
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import psycopg
from psycopg import Connection
from psycopg.conninfo import conninfo_to_dict
from psycopg.errors import IdleInTransactionSessionTimeout, ReadOnlySqlTransaction
from psycopg_pool import ConnectionPool

from untildone.core import secrets
from untildone.core.errors import JournalError, SetupError
from untildone.journal.postgres_migrations import migrate

_T = TypeVar("_T")
CONNECTIONS = 8
_PATIENCE_SECONDS = 600
_SETTLING_SECONDS = 2
_PASSING = (psycopg.OperationalError, IdleInTransactionSessionTimeout, ReadOnlySqlTransaction)
# The URL can override these. Without them a server that vanishes is waited for for hours.
_DEFAULTS = {
    "application_name": "untildone",
    "client_encoding": "utf8",
    "connect_timeout": 5,
    "keepalives_idle": 10,
    "keepalives_interval": 3,
    "keepalives_count": 3,
    "tcp_user_timeout": 20_000,
}
# A frozen process must not keep rows locked: its waiters give up, and then its holder is ended.
_SESSION = """SET lock_timeout = '2s'; SET idle_in_transaction_session_timeout = '4s';
    SET default_transaction_isolation = 'read committed'"""
_URL = re.compile(r"postgres(ql)?://([^@/]*@)?[^@?]*(\?[^=&@]+=.*)?")

_log = logging.getLogger("untildone")
logging.getLogger("psycopg.pool").addHandler(logging.NullHandler())  # we report outages ourselves


class Server:
    def __init__(self, url: str) -> None:
        given = _parse(url)
        port = f":{given['port']}" if "port" in given else ""
        self.place = f"postgresql://{given.get('host', '')}{port}/{given.get('dbname', '')}"
        self.identity = ""  # of the journal, once it has been reached
        self._settings = {**_DEFAULTS, **given, "autocommit": True}
        self._threads = ThreadPoolExecutor(CONNECTIONS, "untildone-postgres")
        self._opening = threading.Lock()
        self._warned = False
        self._pool = ConnectionPool(
            kwargs=self._settings,
            configure=_configure,
            open=False,
            min_size=1,
            max_size=CONNECTIONS,
            timeout=1,
            reconnect_timeout=1,  # our next try starts afresh, where the pool would back off
        )

    def connect(self) -> Connection:
        """A connection of the caller's own, outside the pool."""
        return psycopg.connect(**self._settings)

    def try_once(self, work: Callable[[Connection], _T]) -> _T:
        """Blocks, and raises psycopg's own errors."""
        self._open()
        with self._pool.connection() as db:
            return work(db)

    async def read(self, work: Callable[[Connection], _T]) -> _T:
        return await self._persist(lambda db, _again: work(db))

    async def write(self, work: Callable[[Connection, bool], _T]) -> _T:
        """One transaction. `work` is told when an earlier try may have been committed."""

        def transact(db: Connection, again: bool) -> _T:
            with db.transaction():
                return work(db, again)

        return await self._persist(transact)

    def close(self) -> None:
        atexit.unregister(self.close)
        self._threads.shutdown(wait=False)
        self._pool.close(timeout=1)

    async def _persist(self, work: Callable[[Connection, bool], _T]) -> _T:
        failed_at, pause = None, 0.01
        while True:
            try:
                result = await self._in_thread(work, again=failed_at is not None)
            except psycopg.Error as error:
                failed_at = failed_at or time.monotonic()
                waited = time.monotonic() - failed_at
                # A server that was never reached is more likely misspelt than restarting.
                if not self.identity or not _passes(error) or waited > _PATIENCE_SECONDS:
                    raise self._explained(error) from None
                if waited > _SETTLING_SECONDS and not self._warned:
                    self._warned = True
                    _log.warning("PostgreSQL at %s does not answer. Waiting for it.", self.place)
                await asyncio.sleep(pause)
                pause = min(pause * 2, 1)
            else:
                self._warned = False
                return result

    async def _in_thread(self, work: Callable[[Connection, bool], _T], *, again: bool) -> _T:
        queued = self._threads.submit(self.try_once, lambda db: work(db, again))
        result = asyncio.wrap_future(queued)
        try:
            return await asyncio.shield(result)
        except asyncio.CancelledError:
            # The caller will look whether its write happened, so that has to be settled first.
            result.add_done_callback(lambda late: late.cancelled() or late.exception())
            if not queued.cancel():
                await asyncio.wait([result], timeout=_SETTLING_SECONDS)
            raise

    def _open(self) -> None:
        with self._opening:
            if not self.identity:
                with self.connect() as db:  # the pool would hide why it cannot connect
                    identity = migrate(db, self.place)
                self._pool.open()
                atexit.register(self.close)
                self.identity = identity

    def _explained(self, error: psycopg.Error) -> JournalError:
        cause = str(error).strip().partition("\n")[0]
        advice = (
            "Mend that, then resume. What was recorded before is intact."
            if self.identity
            else "Check UNTILDONE_DATABASE_URL, that the server runs, and that the database "
            "exists and this user may create tables in it."
        )
        return JournalError(f"The journal at {self.place} cannot be used ({cause}). {advice}")


def _configure(db: Connection) -> None:
    db.execute(_SESSION)


def _passes(error: psycopg.Error) -> bool:
    """Whether waiting can mend it. A value past one of the server's limits stays too large."""
    return isinstance(error, _PASSING) and not (error.sqlstate or "").startswith("54")


def _parse(url: str) -> dict[str, Any]:
    try:
        # With a bare @ or / in the password, part of it would be taken for the host, and shown.
        given = conninfo_to_dict(url) if _URL.fullmatch(url) else None
    except psycopg.ProgrammingError:  # its message quotes the URL
        given = None
    if given is None:
        raise SetupError(
            "The journal's URL is not postgresql://USER:PASSWORD@HOST:PORT/DATABASE. "
            "In a password, write @ as %40, / as %2F and % as %25."
        )
    if password := str(given.get("password", "")):
        secrets.remember(url)
        # A word such as "postgres" would be cut out of every text that has it.
        if not password.isalpha():
            secrets.remember(password)
    return given
