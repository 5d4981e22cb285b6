"""Working through many child runs, a few hundred at a time."""

from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

from untildone.core.ending import together
from untildone.world.context import Outage

_T = TypeVar("_T")
# More than a model server takes at once, and few enough to look up again in each replay.
MOST_AT_ONCE = 256


async def in_parallel(work: Callable[[_T], Awaitable[None]], items: Iterable[_T]) -> list[Outage]:
    """An outage holds up nothing else, and is returned."""
    left, outages = iter(list(items)), []

    async def take_turns() -> None:
        for item in left:
            try:
                await work(item)
            except Outage as outage:
                outages.append(outage)

    await together(take_turns() for _ in range(MOST_AT_ONCE))
    return outages


def raise_first(outages: list[Outage]) -> None:
    if outages:
        more = f" ({len(outages)} parts of the world failed.)" if outages[1:] else ""
        raise Outage(f"{outages[0]}{more} What is done is kept: resume to go on.")
