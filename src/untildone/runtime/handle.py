"""A run that has been started, and reading its events as they happen."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Callable

from untildone.core.events import Event, Live, Outcome
from untildone.core.protocols import Journal


class Handle:
    """The run goes on whether or not anyone listens or waits."""

    def __init__(
        self,
        journal: Journal,
        run: str,
        after: int,
        drive: asyncio.Future[Outcome | None],
        *,
        is_child: bool = False,
    ) -> None:
        self.run = run
        self.journal = journal
        self.is_child = is_child
        self._after = after
        self._drive = drive

    async def events(self, *, children: bool = False) -> AsyncGenerator[Event, None]:
        """What happens from the moment that it was set going. The last is the outcome."""
        events = follow(
            self.journal, self.run, self._after, children=children, on_silence=self._raise_failure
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

    async def interrupt(self) -> None:
        """For a run that advances in this loop."""
        await asyncio.sleep(0)  # a task that has not begun could not record its interruption
        self._drive.cancel()
        await asyncio.wait([self._drive])

    def _raise_failure(self) -> None:
        if self._drive.done() and not self._drive.cancelled():
            self._drive.result()


async def follow(
    journal: Journal,
    run: str,
    after: int = 0,
    *,
    children: bool = False,
    on_silence: Callable[[], None] | None = None,
) -> AsyncGenerator[Event, None]:
    """Every stored event past `after`, once and in order, until the run is at rest.

    Live events, and with `children` the descendants' events, come as well when the feed has
    them. A listener that falls far behind misses some of those, and never a stored one.
    """
    with journal.feed.listen(run, children=children) as inbox:
        while True:
            missed = await journal.read(run, after)
            resting = not missed and (await journal.summary(run)).status != "running"
            if resting:  # it may have come to rest between the two reads
                missed = await journal.read(run, after)
            for stored in missed:
                after = stored.seq
                yield stored
            if isinstance(missed[-1], Outcome) if missed else resting:
                return
            while event := await inbox.get(journal.feed.poll_seconds):
                if event.run != run:
                    yield event
                elif isinstance(event, Live):
                    if event.seq > after:
                        break
                    if event.seq == after:
                        yield event
                elif event.seq > after + 1:
                    break
                elif event.seq > after:
                    after = event.seq
                    yield event
                    if isinstance(event, Outcome):
                        return
            else:
                if on_silence:
                    on_silence()
