"""Reservations of budget, which last only while the process that made them renews them.

A takeover drops a run's own holds, but that is not enough: the runs that wait for those holds may
fill every slot, and then no worker takes the run over. Nor can claiming a root free its whole tree,
as on one machine, since its children may be alive elsewhere.
"""

import contextlib
import threading
from collections.abc import Sequence

import psycopg
from psycopg import Connection

from untildone.core import ledger
from untildone.core.budget import Usage
from untildone.core.ledger import Admission, RunSummary
from untildone.journal.postgres_server import Server

LAPSE_SECONDS = 10.0
_RENEWALS_A_LAPSE = 5


def reserve(db: Connection, hold: str, accounts: Sequence[RunSummary], need: Usage) -> Admission:
    """The caller has locked the accounts. The asking run is the last."""
    held = _held(db, [account.run for account in accounts])
    admission = ledger.admit([(each, held.get(each.run)) for each in accounts], need)
    if admission == "go":
        for account in accounts:
            taken = ledger.hold_for(account, need)
            amounts = (taken.steps, taken.tokens, taken.usd)
            db.execute(
                "INSERT INTO untildone_holds"
                " VALUES (%s, %s, %s, %s, %s, %s, clock_timestamp() + %s * interval '1 second')",
                (hold, account.run, accounts[-1].run, *amounts, LAPSE_SECONDS),
            )
    return admission


def release(db: Connection, hold: str) -> None:
    db.execute("DELETE FROM untildone_holds WHERE id = %s", [hold])


def _held(db: Connection, runs: list[str]) -> dict[str, Usage]:
    # Nobody could renew while the server was down, so after a restart all get time to do so.
    query = """SELECT against, sum(steps)::bigint, sum(tokens)::bigint, sum(usd)
        FROM untildone_holds WHERE against = ANY(%s)
        AND now() < greatest(expires, pg_postmaster_start_time() + %s * interval '1 second')
        GROUP BY against"""
    found = db.execute(query, (runs, LAPSE_SECONDS))
    return {run: Usage(steps, tokens, usd=usd) for run, steps, tokens, usd in found}


class Renewer:
    """Renews this process's holds from a thread, so that a busy event loop loses none."""

    def __init__(self, server: Server) -> None:
        self._server = server
        self._holds: set[str] = set()
        self._closed = threading.Event()
        self._first_hold = threading.Lock()

    def keep(self, hold: str) -> None:
        self._holds.add(hold)
        if self._first_hold.acquire(blocking=False):
            threading.Thread(target=self._persist, name="untildone-holds", daemon=True).start()

    def drop(self, hold: str) -> None:
        self._holds.discard(hold)

    def close(self) -> None:
        self._closed.set()

    def _persist(self) -> None:
        while not self._closed.wait(LAPSE_SECONDS / _RENEWALS_A_LAPSE):
            if self._holds:
                with contextlib.suppress(psycopg.Error):  # the journal's own calls report it
                    self._server.try_once(self._renew)

    def _renew(self, db: Connection) -> None:
        # A locked row is being deleted, and waiting for it could deadlock.
        query = """UPDATE untildone_holds SET expires = now() + %s * interval '1 second'
            WHERE (id, against) IN (SELECT id, against FROM untildone_holds
                WHERE id = ANY(%s) FOR UPDATE SKIP LOCKED)"""
        db.execute(query, (LAPSE_SECONDS, list(self._holds)))
