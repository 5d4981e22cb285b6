"""How a run's program says that it can go no further."""

import asyncio
from collections.abc import Awaitable, Iterable
from typing import Any, Literal, TypeVar, cast

from msgspec import Struct, structs

from untildone.core.budget import Limit
from untildone.core.events import CheckResult, Pending, Reason, Status

_T = TypeVar("_T")


class Ending(Struct, frozen=True):
    """An outcome, less what the runtime knows itself: usage, time and an agent's last attempt."""

    status: Status
    reason: Reason | None = None
    detail: str = ""
    pending: tuple[Pending, ...] = ()
    answer: str | None = None
    checks: tuple[CheckResult, ...] = ()
    output: Any = None  # plain JSON data
    notes: tuple[str, ...] = ()
    advice: str = ""  # how to continue from a terminal

    @property
    def explanation(self) -> str:
        return f"{self.detail} {self.advice}" if self.advice else self.detail

    @classmethod
    def waiting_for(cls, *pending: Pending) -> "Ending":
        first = pending[0]
        detail = {
            "question": first.question,
            "review": first.question,
            "approval": f"The call to {first.tool} needs approval.",
            "in_doubt": f"The call to {first.tool} was cut off, and may have taken effect.",
        }[first.reason]
        return cls("waiting", first.reason, detail, pending)

    @classmethod
    def at_limit(cls, limit: Limit | Literal["time"]) -> "Ending":
        advice = f"Resume with a higher --max-{limit} to continue."
        return cls("stopped", limit, f"The limit on {limit} is reached.", advice=advice)


# Neither is an Exception, so that no tool's or node's own handler can swallow it.
class Halt(BaseException):
    """Ends the run from deep inside a step: a limit is reached, or a person is needed."""

    def __init__(self, ending: Ending) -> None:
        self.ending = ending


class Suspended(BaseException):
    """The run leaves this process with no outcome, to be continued when it is woken."""


async def together(work: Iterable[Awaitable[_T]]) -> list[_T]:
    """Like `gather`, but every piece gets as far as it can before one of them halts the run."""
    results = await asyncio.gather(*work, return_exceptions=True)
    raised = [result for result in results if isinstance(result, BaseException)]
    if not raised:
        return cast(list[_T], results)
    endings = [error.ending for error in raised if isinstance(error, Halt)]
    if others := [error for error in raised if not isinstance(error, Halt)]:
        raise min(others, key=lambda error: isinstance(error, Suspended))
    first = min(endings, key=lambda ending: ending.status == "waiting")
    raise Halt(structs.replace(first, pending=tuple(p for e in endings for p in e.pending)))
