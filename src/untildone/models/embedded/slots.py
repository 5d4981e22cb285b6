"""Decides which of the server's slots a request gets, so that it finds its own start there."""

import asyncio
import contextlib
import itertools
import threading
from collections import deque
from collections.abc import AsyncIterator
from concurrent.futures import Future
from dataclasses import dataclass
from typing import NamedTuple


class Need(NamedTuple):
    prefix: str  # stands for the instructions and tools
    conversation: str
    tokens: int
    aside: bool  # a verdict or a summary, which must not push a worker's prompt out


@dataclass
class Slot:
    number: int
    prefix: str = ""  # the one that it is known to hold
    conversation: str = ""
    used: int = 0
    serving: Need | None = None


class Slots:
    """Slot 0 is for asides. Requests may come from any thread and event loop."""

    def __init__(self, workers: int, context: int) -> None:
        self._slots = [Slot(number) for number in range(workers + 1)]
        self._context = context
        self._lock = threading.RLock()
        self._clock = itertools.count(1)
        self._waiting: dict[bool, deque[tuple[Need, Future[Slot]]]] = {
            True: deque(),
            False: deque(),
        }

    @contextlib.asynccontextmanager
    async def take(self, need: Need) -> AsyncIterator[Slot]:
        turn: Future[Slot] = Future()
        with self._lock:
            self._waiting[need.aside].append((need, turn))
            self._admit()
        try:
            yield await asyncio.wrap_future(turn)
        finally:
            with self._lock:
                if not turn.cancel():
                    turn.result().serving = None
                self._admit()

    def loaded(self, slot: Slot, prefix: str) -> None:
        with self._lock:
            slot.prefix = prefix
            self._admit()

    def _admit(self) -> None:
        for queue in self._waiting.values():
            while queue:
                need, turn = queue[0]
                if turn.cancelled():
                    queue.popleft()
                elif slot := self._best(need):
                    queue.popleft()
                    if turn.set_running_or_notify_cancel():
                        slot.serving, slot.conversation = need, need.conversation
                        slot.prefix = slot.prefix if slot.prefix == need.prefix else ""
                        slot.used = next(self._clock)
                        turn.set_result(slot)
                else:
                    break

    def _best(self, need: Need) -> Slot | None:
        busy = [(slot, slot.serving) for slot in self._slots if slot.serving]
        # The slots share one context, and running out of it would fail every request in hand.
        if busy and need.tokens + sum(other.tokens for _, other in busy) > self._context:
            return None
        if any(other.prefix == need.prefix != slot.prefix for slot, other in busy):
            return None  # once that slot has read the prefix, it can be copied from disk
        own = self._slots[:1] if need.aside else self._slots[1:]

        def fit(slot: Slot) -> tuple[bool, bool, bool, int]:
            same = slot.prefix == need.prefix
            # With none of its own, an unused slot spares another conversation that may go on.
            return same and slot.conversation == need.conversation, not slot.used, same, -slot.used

        return max((slot for slot in own if not slot.serving), key=fit, default=None)
