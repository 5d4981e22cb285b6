"""Reading a run's events as they happen, whichever process writes them."""

from collections.abc import AsyncGenerator, Callable

from untildone.core.events import Event, Live, Outcome
from untildone.core.protocols import Journal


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
