"""A run that has been set going."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator

from untildone.core.events import Event, Outcome
from untildone.core.protocols import Journal
from untildone.runtime.following import follow


class Handle:
    """The run goes on whether or not anyone listens or waits."""

    def __init__(
        self, journal: Journal, run: str, after: int, drive: asyncio.Task[Outcome | None]
    ) -> None:
        self.run = run
        self._journal = journal
        self._after = after
        self._drive = drive

    async def events(self, *, children: bool = False) -> AsyncGenerator[Event, None]:
        """What happens from the moment that it was set going. The last is the outcome."""
        events = follow(
            self._journal, self.run, self._after, children=children, on_silence=self._raise_failure
        )
        async with contextlib.aclosing(events):
            async for event in events:
                if isinstance(event, Outcome) and event.run == self.run:
                    await self.dispatched()  # the lock is free before anyone can react
                yield event

    async def outcome(self) -> Outcome:
        await self.dispatched()
        if not self._drive.cancelled() and (outcome := self._drive.result()):
            return outcome
        last = [event async for event in self.events() if isinstance(event, Outcome)]
        return last[-1]

    async def dispatched(self) -> None:
        """Wait until this process has done its part: a local run rests, a remote one is woken."""
        await asyncio.wait([self._drive])
        self._raise_failure()

    def _raise_failure(self) -> None:
        if self._drive.done() and not self._drive.cancelled():
            self._drive.result()
