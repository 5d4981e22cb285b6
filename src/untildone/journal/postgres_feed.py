"""The feed across machines, over LISTEN and NOTIFY.

Each tree of runs has a channel, so a process hears only the trees that it follows. Notices go out
in batches and outside the transactions that append, because NOTIFY makes all commits queue on one
lock. They may be lost: followers read what they missed from the journal.
"""

import atexit
import contextlib
import secrets
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import get_args

import msgspec
import psycopg
from psycopg import Connection, sql

from untildone.core import codec
from untildone.core.events import Event, Live
from untildone.core.feed import BACKLOG, Feed, Inbox
from untildone.core.text import digest
from untildone.journal.postgres_server import Server

_BATCH_SECONDS = 0.03
_RETRY_SECONDS = 0.5
_PIECE_CHARACTERS = 1_950  # a payload holds under 8,000 bytes, and a character takes up to 4


class _Notice(msgspec.Struct, array_like=True):
    run: str
    seq: int
    lineage: tuple[str, ...]
    live: Live | None  # a stored event can be large, so it is read from the journal


class _Batch(msgspec.Struct, array_like=True):
    sender: str
    notices: list[_Notice]


class PostgresFeed(Feed):
    poll_seconds = 2.0  # only for notices that were lost with their sender

    def __init__(self, server: Server) -> None:
        super().__init__()
        self._server = server
        self._name = secrets.token_hex(6)
        self._outbox: deque[tuple[Event, tuple[str, ...]]] = deque(maxlen=BACKLOG)
        self._closed = threading.Event()
        self._sender = _Errand(server, self._send, self._closed)
        self._receiver = _Errand(server, self._receive, self._closed)
        self._channels: dict[str, str] = {}  # by the runs that are listened to
        self._heard_on: Connection | None = None
        atexit.register(self.close)

    def stored(self, event: Event, lineage: tuple[str, ...]) -> None:
        super().stored(event, lineage)
        self._outbox.append((event, lineage))
        self._sender.call()

    def live(self, event: Event, lineage: tuple[str, ...]) -> None:
        super().live(event, lineage)
        self._outbox.append((event, lineage))
        self._sender.call()

    @contextlib.contextmanager
    def listen(self, run: str, *, children: bool = False) -> Iterator[Inbox]:
        with super().listen(run, children=children) as inbox:
            self._receiver.call()
            yield inbox

    def close(self) -> None:
        atexit.unregister(self.close)
        self._closed.set()
        self._sender.finish()
        self._receiver.finish()

    def _send(self, db: Connection) -> bool:
        batches: dict[str, list[_Notice]] = defaultdict(list)
        for _ in range(len(self._outbox)):
            event, lineage = self._outbox.popleft()
            live = codec.cleaned(event) if isinstance(event, get_args(Live)) else None
            notice = _Notice(event.run, event.seq, lineage, live)
            batches[_channel(lineage[0] if lineage else event.run)].append(notice)
        sent = [
            (channel, piece)
            for channel, notices in batches.items()
            for piece in _pieces(codec.encode(_Batch(self._name, notices)).decode())
        ]
        db.execute(
            "SELECT count(pg_notify(channel, piece))"
            " FROM unnest(%s::text[], %s::text[]) AS notices (channel, piece)",
            ([channel for channel, _ in sent], [piece for _, piece in sent]),
        )
        self._closed.wait(_BATCH_SECONDS)
        return False

    def _receive(self, db: Connection) -> bool:
        self._subscribe(db)
        for text in _joined(db):
            with contextlib.suppress(msgspec.MsgspecError):  # from another release
                batch = msgspec.json.decode(text, type=_Batch)
                if batch.sender != self._name:
                    self._hand_out(db, batch.notices)
        return bool(self._channels)

    def _subscribe(self, db: Connection) -> None:
        if db is not self._heard_on:
            self._heard_on, self._channels = db, {}
        before, wanted = set(self._channels.values()), set(self._inboxes.copy())
        self._channels = {run: self._channels[run] for run in wanted & self._channels.keys()}
        if new := list(wanted - self._channels.keys()):
            query = "SELECT id, root FROM untildone_runs WHERE id = ANY(%s)"
            roots: dict[str, str] = dict(db.execute(query, [new]).fetchall())
            self._channels |= {run: _channel(roots.get(run, run)) for run in new}
        now = set(self._channels.values())
        for channel in now ^ before:
            command = sql.SQL("LISTEN {}" if channel in now else "UNLISTEN {}")
            db.execute(command.format(sql.Identifier(channel)))
        # Whatever was stored before we listened came with a notice that we did not get.
        for run in new:
            for inbox in self._inboxes.get(run, ()):
                with contextlib.suppress(RuntimeError):
                    inbox.put(None)

    def _hand_out(self, db: Connection, notices: Sequence[_Notice]) -> None:
        wanted = [notice for notice in notices if self._is_heard(notice)]
        stored = _bodies(db, [notice for notice in wanted if notice.live is None])
        for notice in wanted:
            # A listener's event loop can close between our look at the inboxes and the delivery.
            with contextlib.suppress(RuntimeError):
                if notice.live:
                    self.deliver(notice.live, notice.lineage)
                elif body := stored.get((notice.run, notice.seq)):
                    self.deliver(codec.decode(body), notice.lineage)

    def _is_heard(self, notice: _Notice) -> bool:
        above = (inbox for run in notice.lineage for inbox in self._inboxes.get(run, ()))
        return notice.run in self._inboxes or any(inbox.children for inbox in above)


class _Errand:
    """A thread with a connection of its own. When called, it does its work until that says no."""

    def __init__(
        self, server: Server, work: Callable[[Connection], bool], closed: threading.Event
    ) -> None:
        self._server, self._work, self._closed = server, work, closed
        self._called = threading.Event()
        self._first_call = threading.Lock()
        self._thread = threading.Thread(target=self._persist, name="untildone-feed", daemon=True)

    def call(self) -> None:
        self._called.set()
        if self._first_call.acquire(blocking=False):
            self._thread.start()

    def finish(self) -> None:
        self._called.set()
        if self._thread.is_alive():
            self._thread.join(_RETRY_SECONDS)

    def _persist(self) -> None:
        while not self._closed.is_set():
            try:
                with self._server.connect() as db:
                    self._serve(db)
            except psycopg.Error:  # the journal's own calls report an outage
                self._called.set()
                self._closed.wait(_RETRY_SECONDS)

    def _serve(self, db: Connection) -> None:
        while True:
            self._called.wait()
            self._called.clear()
            last = self._closed.is_set()
            if self._work(db):
                self._called.set()
            if last:
                return


def _channel(root: str) -> str:
    return f"untildone_{digest(root)}"


def _pieces(text: str) -> Iterator[str]:
    """Each starts with how many follow. That also keeps PostgreSQL from dropping a repeat."""
    starts = range(0, len(text), _PIECE_CHARACTERS)
    for following, start in zip(reversed(range(len(starts))), starts, strict=True):
        yield f"{following} {text[start : start + _PIECE_CHARACTERS]}"


def _joined(db: Connection) -> Iterable[str]:
    """The batches that arrive within a moment. One transaction's pieces come in a row."""
    texts: list[str] = []
    pieces: list[str] = []
    while arrived := list(db.notifies(timeout=1 if pieces else _BATCH_SECONDS, stop_after=1)):
        for notify in arrived:
            following, _, piece = notify.payload.partition(" ")
            pieces.append(piece)
            if following == "0":
                texts.append("".join(pieces))
                pieces.clear()
        if not pieces:
            break
    return texts


def _bodies(db: Connection, notices: Sequence[_Notice]) -> dict[tuple[str, int], bytes]:
    if not notices:
        return {}
    query = """SELECT run, seq, body FROM untildone_events
        JOIN unnest(%s::text[], %s::bigint[]) AS wanted (run, seq) USING (run, seq)"""
    wanted = ([notice.run for notice in notices], [notice.seq for notice in notices])
    return {(run, seq): body for run, seq, body in db.execute(query, wanted, binary=True)}
