"""What the routes take from a request, checked."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Header, Path, Query, Request

from untildone.core.errors import RunNotFound
from untildone.core.ledger import RunSummary
from untildone.web.schemas import LARGEST_NUMBER, RunStatus
from untildone.web.service import Service

_NO_NUL = r"^[^\x00]*$"  # PostgreSQL's text cannot hold one


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


Served = Annotated[Service, Depends(_service)]


async def _whole_id(
    service: Served, run: Annotated[str, Path(description="Its id, or a unique start of it.")]
) -> str:
    if not run.isprintable():
        raise RunNotFound(f"There is no run {run!r}.")
    return await service.runtime.journal.find(run)


async def _last_seen(
    last_event_id: Annotated[int | None, Header(ge=0, le=LARGEST_NUMBER)] = None,
    after: Annotated[int, Query(ge=0, le=LARGEST_NUMBER, description="Without the header.")] = 0,
) -> int:
    return after if last_event_id is None else last_event_id


@dataclass
class Listing:
    status: RunStatus | None = None
    kind: Annotated[str | None, Query(max_length=100, pattern=_NO_NUL)] = None
    search: Annotated[str | None, Query(max_length=200, pattern=_NO_NUL)] = None
    limit: Annotated[int, Query(ge=1, le=1000)] = 50
    offset: Annotated[int, Query(ge=0, le=LARGEST_NUMBER)] = 0

    async def read(self, service: Service) -> tuple[Sequence[RunSummary], int | None]:
        """One page of root runs, and the offset of the next if there is one."""
        found = await service.runtime.journal.runs(
            status=self.status,
            kind=self.kind or None,
            search=(self.search or "").strip() or None,
            limit=self.limit + 1,
            offset=self.offset,
        )
        return found[: self.limit], self.offset + self.limit if len(found) > self.limit else None


RunId = Annotated[str, Depends(_whole_id)]
IdempotencyKey = Annotated[str | None, Header(min_length=1, max_length=255)]
LastSeen = Annotated[int, Depends(_last_seen)]
