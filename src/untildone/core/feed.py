"""Hands events to the listeners in this process, as they happen."""

import asyncio
import contextlib
import threading
from collections import deque
from collections.abc import Iterator

from untildone.core.events import Event

# Past this a slow listener loses its oldest items; it reads the stored ones from the journal.
BACKLOG = 10_000


class Inbox:
    def __init__(self, *, children: bool) -> None:
        self.children = children
        self._events: deque[Event | None] = deque(maxlen=BACKLOG)
        self._filled = asyncio.Event()
        self._loop = asyncio.get_running_loop()
        self._thread = threading.get_ident()

    def put(self, event: Event | None) -> None:
        """None says that events may have been missed, and sends the listener to the journal."""
        self._events.append(event)
        if threading.get_ident() == self._thread:
            self._filled.set()
        else:
            self._loop.call_soon_threadsafe(self._filled.set)

    async def get(self, patience: float) -> Event | None:
        """The next event, or None when none comes within `patience` seconds."""
        if not self._events:
            self._filled.clear()
            timer = self._loop.call_later(patience, self._filled.set)
            try:
                await self._filled.wait()
            finally:
                timer.cancel()
        return self._events.popleft() if self._events else None


class Feed:
    poll_seconds = 0.25  # how often a listener looks for events that the feed does not carry

    def __init__(self) -> None:
        self._inboxes: dict[str, tuple[Inbox, ...]] = {}

    def stored(self, event: Event, lineage: tuple[str, ...]) -> None:
        self.deliver(event, lineage)

    def live(self, event: Event, lineage: tuple[str, ...]) -> None:
        self.deliver(event, lineage)

    def deliver(self, event: Event, lineage: tuple[str, ...]) -> None:
        for inbox in self._inboxes.get(event.run, ()):
            inbox.put(event)
        for ancestor in lineage:
            for inbox in self._inboxes.get(ancestor, ()):
                if inbox.children:
                    inbox.put(event)

    @contextlib.contextmanager
    def listen(self, run: str, *, children: bool = False) -> Iterator[Inbox]:
        inbox = Inbox(children=children)
        self._inboxes[run] = (*self._inboxes.get(run, ()), inbox)
        try:
            yield inbox
        finally:
            self._inboxes[run] = tuple(other for other in self._inboxes[run] if other is not inbox)
            if not self._inboxes[run]:
                del self._inboxes[run]
