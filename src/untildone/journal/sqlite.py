"""The journal of one machine. `core.protocols.Journal` says what each method promises."""

import json
import time
import uuid
from collections.abc import Collection, Sequence
from pathlib import Path
from sqlite3 import Connection

from untildone.core import codec, ledger
from untildone.core.budget import Usage
from untildone.core.events import Event, RunStarted
from untildone.core.feed import Feed
from untildone.core.ledger import Admission, RunSummary
from untildone.core.messages import Json
from untildone.journal import rows
from untildone.journal.database import Database
from untildone.journal.index import Index

_INSERT_EVENT = "INSERT INTO events VALUES (?, ?, ?, ?)"


class SqliteJournal:
    def __init__(self, path: Path | None) -> None:
        self.path = path
        self.feed = Feed()
        self._database = Database(path)

    async def create(self, started: RunStarted) -> bool:
        summary, line = RunSummary.of(started), (*started.lineage, started.run)
        parent = started.lineage[-1] if started.lineage else None

        def insert(db: Connection) -> bool:
            row = (started.run, line[0], parent, started.kind, summary.task, started.at)
            created = db.execute(
                "INSERT OR IGNORE INTO runs (id, root, parent, kind, task, started, status,"
                " summary) VALUES (?, ?, ?, ?, ?, ?, 'running', ?)",
                (*row, codec.encode(summary)),
            ).rowcount
            if created:
                db.execute(_INSERT_EVENT, rows.event_row(started))
                Index(db.execute).add(summary, [started])
            return bool(created)

        if created := await self._database.write(insert):
            self.feed.stored(started, started.lineage)
        return created

    async def claim(self, run: str) -> int:
        def take(db: Connection) -> int:
            epoch = _row(db, run)[0] + 1
            db.execute("UPDATE runs SET epoch = ? WHERE id = ?", (epoch, run))
            # On one machine, its descendants were in the last owner's process too.
            held = "SELECT id FROM holds WHERE against = ?"
            db.execute(f"DELETE FROM holds WHERE id IN ({held})", (run,))
            return epoch

        return await self._database.write(take)

    async def append(
        self, events: Sequence[Event], *, epoch: int | None, durable: bool = False
    ) -> None:
        run = events[0].run

        def insert(db: Connection) -> RunSummary:
            owner, last_seq, summary = _row(db, run)
            rows.require_turn(events, epoch, owner, last_seq)
            db.executemany(_INSERT_EVENT, map(rows.event_row, events))
            was, summary = summary.status, summary.after(events)
            db.execute(
                "UPDATE runs SET seq = ?, summary = ?, cancel = cancel AND ? WHERE id = ?",
                (events[-1].seq, codec.encode(summary), epoch is not None, run),
            )
            if summary.status != was:  # setting it rewrites its index, even to the same value
                db.execute("UPDATE runs SET status = ? WHERE id = ?", (summary.status, run))
            Index(db.execute).add(summary, events)
            if summary.lineage and (charge := ledger.charge_of(events)):
                for ancestor in summary.lineage:
                    charged = codec.encode(_row(db, ancestor)[2].charged(charge))
                    db.execute("UPDATE runs SET summary = ? WHERE id = ?", (charged, ancestor))
            return summary

        summary = await self._database.write(insert)
        if durable:
            await self._database.sync()
        for event in events:
            self.feed.stored(event, summary.lineage)

    async def read(self, run: str, after: int = 0) -> list[Event]:
        def select(db: Connection) -> list[Event]:
            last_seq = _row(db, run)[1]
            query = "SELECT body, checksum FROM events WHERE run = ? AND seq > ? ORDER BY seq"
            events = rows.read_events(run, after, db.execute(query, (run, after)))
            if after + len(events) < last_seq:
                raise rows.damaged(run, "its last events are missing")
            return events

        return await self._database.read(select)

    async def summary(self, run: str) -> RunSummary:
        return await self._database.read(lambda db: _row(db, run)[2])

    async def find(self, prefix: str) -> str:
        query = "SELECT id FROM runs WHERE id >= ?1 AND id < ?1 || x'7f' ORDER BY id LIMIT 4"
        found = await self._database.read(lambda db: db.execute(query, (prefix,)).fetchall())
        return rows.only_match(prefix, [run for (run,) in found])

    async def runs(
        self,
        *,
        parent: str | None = None,
        status: str | None = None,
        kind: str | None = None,
        search: str | None = None,
        metadata: Json | None = None,
        isolated: bool = False,
        before: float | None = None,
        limit: int = 20,
        offset: int = 0,
    ) -> list[RunSummary]:
        given = {"status": status, "kind": kind}
        equal = {"parent": parent} | {k: v for k, v in given.items() if v is not None}
        return await self._database.read(
            lambda db: Index(db.execute).runs(
                equal,
                search=search,
                metadata=metadata,
                isolated=isolated,
                before=before,
                limit=limit,
                offset=offset,
            )
        )

    async def reserve(self, hold: str, runs: Sequence[str], need: Usage) -> Admission:
        def decide(db: Connection) -> Admission:
            now = time.time()
            accounts = [(_row(db, run)[2], _held(db, run, now)) for run in runs]
            admission = ledger.admit(accounts, need)
            if admission == "go":
                expires = now + ledger.HOLD_SECONDS
                for account, _ in accounts:
                    held = ledger.hold_for(account, need)
                    row = (account.run, hold, runs[-1], held.steps, held.tokens, held.usd, expires)
                    db.execute("INSERT INTO holds VALUES (?, ?, ?, ?, ?, ?, ?)", row)
            return admission

        return await self._database.write(decide)

    async def release(self, hold: str) -> None:
        await self._database.write(lambda db: db.execute("DELETE FROM holds WHERE id = ?", (hold,)))

    async def post(self, run: str, text: str, request: str = "") -> None:
        query = """INSERT OR IGNORE INTO inbox
            SELECT ?1, count(*) + 1, ?2, ?3 FROM inbox WHERE run = ?1"""
        row = (run, text, request or uuid.uuid4().hex)
        await self._database.write(lambda db: _row(db, run) and db.execute(query, row))

    async def posted(self, run: str) -> list[str]:
        query = "SELECT id FROM inbox WHERE run = ? ORDER BY number"
        return await self._database.read(lambda db: [each for (each,) in db.execute(query, (run,))])

    async def inbox(self, run: str, after: int) -> list[str]:
        query = "SELECT text FROM inbox WHERE run = ? AND number > ? ORDER BY number"
        return await self._database.read(lambda db: [t for (t,) in db.execute(query, (run, after))])

    async def request_cancel(self, run: str) -> None:
        query = "UPDATE runs SET cancel = 1 WHERE id = ?"
        if not await self._database.write(lambda db: db.execute(query, (run,)).rowcount):
            raise rows.no_such_run(run)

    async def cancelled(self, runs: Collection[str]) -> set[str]:
        query = "SELECT id FROM runs WHERE cancel AND id IN (SELECT value FROM json_each(?))"
        wanted = (json.dumps(list(runs)),)
        return await self._database.read(lambda db: {run for (run,) in db.execute(query, wanted)})

    async def delete(self, run: str) -> None:
        tree = "SELECT ?1 UNION SELECT id FROM runs WHERE root = ?1 AND parent IS NOT NULL"

        def remove(db: Connection) -> None:
            db.execute(f"DELETE FROM events WHERE run IN ({tree})", (run,))
            db.execute(f"DELETE FROM terms WHERE run IN ({tree})", (run,))
            db.execute(f"DELETE FROM inbox WHERE run IN ({tree})", (run,))
            db.execute(f"DELETE FROM holds WHERE run IN ({tree})", (run,))
            if not db.execute(f"DELETE FROM runs WHERE id IN ({tree})", (run,)).rowcount:
                raise rows.no_such_run(run)

        await self._database.write(remove)


def _row(db: Connection, run: str) -> tuple[int, int, RunSummary]:
    """A run's epoch, last seq and summary."""
    row = db.execute("SELECT epoch, seq, summary FROM runs WHERE id = ?", (run,)).fetchone()
    if row is None:
        raise rows.no_such_run(run)
    return row[0], row[1], rows.read_summary(run, row[2])


def _held(db: Connection, run: str, now: float) -> Usage | None:
    query = "SELECT sum(steps), sum(tokens), sum(usd) FROM holds WHERE against = ? AND expires > ?"
    steps, tokens, usd = db.execute(query, (run, now)).fetchone()
    return None if steps is None else Usage(steps, tokens, usd=usd)
