"""The journal that machines share. `core.protocols.Journal` says what each method promises.

Every transaction locks runs from the deepest up to the root. So none can deadlock, and the row
that a whole tree contends for is held for the shortest time.
"""

import uuid
from collections.abc import Collection, Sequence
from typing import NamedTuple

from psycopg import Connection

from untildone.core import codec, ledger
from untildone.core.budget import Usage
from untildone.core.events import Event, RunStarted
from untildone.core.ledger import Admission, RunSummary
from untildone.core.messages import Json
from untildone.journal import postgres_holds as holds
from untildone.journal import rows
from untildone.journal.postgres_feed import PostgresFeed
from untildone.journal.postgres_migrations import index_in
from untildone.journal.postgres_server import Server

_NO_PARENT = ""  # an index serves `= ''`, and not `IS NOT DISTINCT FROM NULL`


class _Row(NamedTuple):
    epoch: int
    seq: int
    summary: RunSummary


class PostgresJournal:
    def __init__(self, url: str) -> None:
        self._server = Server(url)
        self.place = self._server.place  # the URL without its user and password
        self.feed = PostgresFeed(self._server)
        self._renewer = holds.Renewer(self._server)

    async def identity(self) -> str:
        """A name that all who use this journal agree on, by whichever address they reach it."""
        return self._server.identity or await self._server.read(lambda _: self._server.identity)

    def close(self) -> None:
        """Give the connections back before the process ends."""
        self._renewer.close()
        self.feed.close()
        self._server.close()

    async def create(self, started: RunStarted) -> bool:
        summary, lineage = RunSummary.of(started), started.lineage
        root, parent = (lineage[0], lineage[-1]) if lineage else (started.run, _NO_PARENT)
        row = (started.run, root, parent, len(lineage), started.kind, _text(summary.task))

        def insert(db: Connection, again: bool) -> bool:
            if db.execute(
                "INSERT INTO untildone_runs (id, root, parent, depth, kind, task, started, summary)"
                " VALUES (%s, %s, %s, %s, %s, %s, %s, %s) ON CONFLICT DO NOTHING",
                (*row, started.at, codec.encode(summary)),
            ).rowcount:
                _insert(db, [started])
                index_in(db).add(summary, [started])
                return True
            return again and _is_stored(db, started)

        if created := await self._server.write(insert):
            self.feed.stored(started, lineage)
        return created

    async def claim(self, run: str) -> int:
        def take(db: Connection, _again: bool) -> int:
            query = "UPDATE untildone_runs SET epoch = epoch + 1 WHERE id = %s RETURNING epoch"
            if (row := db.execute(query, [_text(run)]).fetchone()) is None:
                raise rows.no_such_run(run)
            db.execute("DELETE FROM untildone_holds WHERE run = %s", [run])
            return int(row[0])

        return await self._server.write(take)

    async def epoch(self, run: str) -> int:
        return await self._server.read(lambda db: _row(db, run).epoch)

    async def append(
        self, events: Sequence[Event], *, epoch: int | None, durable: bool = False
    ) -> None:
        """Every commit is durable here, since a lost one would be another machine's wrong past."""
        run = events[0].run

        def insert(db: Connection, again: bool) -> RunSummary:
            [(owner, last_seq, summary)] = _locked(db, [run])
            if again and epoch in (None, owner) and _is_stored(db, events[-1]):
                return summary
            rows.require_turn(events, epoch, owner, last_seq)
            _insert(db, events)
            index_in(db).add(summary, events)
            summary = summary.after(events)
            db.execute(
                "UPDATE untildone_runs"
                " SET seq = %s, status = %s, summary = %s, cancel = cancel AND %s WHERE id = %s",
                (events[-1].seq, summary.status, codec.encode(summary), epoch is not None, run),
            )
            if summary.lineage and (charge := ledger.charge_of(events)):
                for _, _, ancestor in _locked(db, summary.lineage):
                    charged = (codec.encode(ancestor.charged(charge)), ancestor.run)
                    db.execute("UPDATE untildone_runs SET summary = %s WHERE id = %s", charged)
            return summary

        summary = await self._server.write(insert)
        for event in events:
            self.feed.stored(event, summary.lineage)

    async def read(self, run: str, after: int = 0) -> list[Event]:
        def select(db: Connection) -> list[Event]:
            last_seq = _row(db, run).seq
            query = """SELECT body, checksum FROM untildone_events
                WHERE run = %s AND seq > %s ORDER BY seq"""
            events = rows.read_events(run, after, db.execute(query, (run, after), binary=True))
            if after + len(events) < last_seq:
                raise rows.damaged(run, "its last events are missing")
            return events

        return await self._server.read(select)

    async def summary(self, run: str) -> RunSummary:
        return await self._server.read(lambda db: _row(db, run).summary)

    async def find(self, prefix: str) -> str:
        query = """SELECT id FROM untildone_runs
            WHERE id >= %(prefix)s AND id < %(prefix)s || chr(127) ORDER BY id LIMIT 4"""
        wanted = {"prefix": _text(prefix)}
        found = await self._server.read(lambda db: db.execute(query, wanted).fetchall())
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
        given = {"parent": parent or _NO_PARENT, "status": status, "kind": kind}
        equal = {column: _text(value) for column, value in given.items() if value is not None}
        return await self._server.read(
            lambda db: index_in(db).runs(
                equal,
                search=search and _text(search),
                metadata=metadata,
                isolated=isolated,
                before=before,
                limit=limit,
                offset=offset,
            )
        )

    async def reserve(self, hold: str, runs: Sequence[str], need: Usage) -> Admission:
        def decide(db: Connection, again: bool) -> Admission:
            accounts = [row.summary for row in _locked(db, runs)]
            if again:
                holds.release(db, hold)
            return holds.reserve(db, hold, accounts, need)

        admission = await self._server.write(decide)
        if admission == "go":
            self._renewer.keep(hold)
        return admission

    async def release(self, hold: str) -> None:
        self._renewer.drop(hold)  # first, so that it lapses even if it cannot be deleted
        await self._server.write(lambda db, _again: holds.release(db, hold))

    async def post(self, run: str, text: str, request: str = "") -> None:
        once = request or uuid.uuid4().hex  # a write whose commit goes unconfirmed is tried again

        def insert(db: Connection, _again: bool) -> None:
            _locked(db, [run])
            db.execute(
                "INSERT INTO untildone_inbox SELECT %s, count(*) + 1, %s, %s FROM untildone_inbox"
                " WHERE run = %s ON CONFLICT (run, id) DO NOTHING",
                [run, once, _text(text), run],
            )

        await self._server.write(insert)

    async def posted(self, run: str) -> list[str]:
        query = "SELECT id FROM untildone_inbox WHERE run = %s ORDER BY number"
        return await self._server.read(lambda db: [each for (each,) in db.execute(query, [run])])

    async def inbox(self, run: str, after: int) -> list[str]:
        query = "SELECT text FROM untildone_inbox WHERE run = %s AND number > %s ORDER BY number"
        return await self._server.read(lambda db: [t for (t,) in db.execute(query, [run, after])])

    async def request_cancel(self, run: str) -> None:
        query = "UPDATE untildone_runs SET cancel = true WHERE id = %s"
        if not await self._server.write(lambda db, _: db.execute(query, [_text(run)]).rowcount):
            raise rows.no_such_run(run)

    async def cancelled(self, runs: Collection[str]) -> set[str]:
        query = "SELECT id FROM untildone_runs WHERE cancel AND id = ANY(%s)"
        return await self._server.read(lambda db: {r for (r,) in db.execute(query, [list(runs)])})

    async def delete(self, run: str) -> None:
        def remove(db: Connection, again: bool) -> None:
            query = "SELECT id FROM untildone_runs WHERE root = %s ORDER BY depth DESC FOR UPDATE"
            tree = [each for (each,) in db.execute(query, [_text(run)])]
            if not tree and not again:
                raise rows.no_such_run(run)
            db.execute("DELETE FROM untildone_events WHERE run = ANY(%s)", [tree])
            db.execute("DELETE FROM untildone_terms WHERE run = ANY(%s)", [tree])
            db.execute("DELETE FROM untildone_inbox WHERE run = ANY(%s)", [tree])
            db.execute("DELETE FROM untildone_holds WHERE run = ANY(%s)", [tree])
            db.execute("DELETE FROM untildone_runs WHERE id = ANY(%s)", [tree])

        await self._server.write(remove)


def _text(given: str) -> str:
    """PostgreSQL's text holds neither NUL nor lone surrogates."""
    return given.replace("\0", "\N{REPLACEMENT CHARACTER}").encode(errors="replace").decode()


def _row(db: Connection, run: str) -> _Row:
    query = "SELECT epoch, seq, summary FROM untildone_runs WHERE id = %s"
    if (row := db.execute(query, [_text(run)]).fetchone()) is None:
        raise rows.no_such_run(run)
    return _Row(row[0], row[1], rows.read_summary(run, row[2]))


def _locked(db: Connection, runs: Sequence[str]) -> list[_Row]:
    query = """SELECT id, epoch, seq, summary FROM untildone_runs
        WHERE id = ANY(%s) ORDER BY depth DESC FOR UPDATE"""
    found = {
        run: _Row(epoch, seq, rows.read_summary(run, summary))
        for run, epoch, seq, summary in db.execute(query, [list(runs)])
    }
    if missing := [run for run in runs if run not in found]:
        raise rows.no_such_run(missing[0])
    return [found[run] for run in runs]


def _insert(db: Connection, events: Sequence[Event]) -> None:
    for event in events:
        db.execute("INSERT INTO untildone_events VALUES (%s, %s, %s, %s)", rows.event_row(event))


def _is_stored(db: Connection, event: Event) -> bool:
    """Whether a commit whose reply was lost went through. The time stamp makes a body unique."""
    query = "SELECT FROM untildone_events WHERE run = %s AND seq = %s AND body = %s"
    return bool(db.execute(query, (event.run, event.seq, codec.encode(event))).rowcount)
