"""The pages. None of these routes changes anything."""

import contextlib
from collections.abc import AsyncIterable, Sequence
from typing import Annotated, get_args
from urllib.parse import urlencode

from fastapi import APIRouter, Depends, Query, Response
from fastapi.sse import EventSourceResponse, ServerSentEvent

from untildone.core.errors import UntildoneError
from untildone.core.ledger import RunSummary
from untildone.web.live import patches
from untildone.web.parameters import LastSeen, Listing, RunId, Served
from untildone.web.responses import as_page
from untildone.web.run_view import RunView
from untildone.web.schemas import LARGEST_NUMBER, RunStatus
from untildone.web.service import Service

router = APIRouter()
RUNS_ON_A_PAGE = 25
_RECENT_RUNS = 5


@router.get("/")
async def new_task(service: Served) -> Response:
    recent = await service.runtime.journal.runs(limit=_RECENT_RUNS)
    return as_page("new.html", served=service.served, runs=_with_statuses(service, recent))


@router.get("/runs")
async def history(
    service: Served,
    kind: Annotated[str, Query(pattern=r"^[a-z.]{0,100}$")] = "",
    status: RunStatus | None = None,
    search: Annotated[str, Query(max_length=200, pattern=r"^[^\x00]*$")] = "",
    page: Annotated[int, Query(ge=1, le=LARGEST_NUMBER)] = 1,
) -> Response:
    listing = Listing(status, kind, search, RUNS_ON_A_PAGE, (page - 1) * RUNS_ON_A_PAGE)
    found, more = await listing.read(service)
    filters = {"kind": kind, "status": status or "", "search": search}
    return as_page(
        "history.html",
        **filters,
        runs=_with_statuses(service, found),
        statuses=get_args(RunStatus),
        page=page,
        more=more is not None,
        query=urlencode({name: value for name, value in filters.items() if value}),
    )


@router.get("/runs/{run}")
async def run_page(service: Served, run_id: RunId) -> Response:
    async with service.live_runs.open(run_id) as live_run:
        view = await RunView.of(service, live_run)
        return as_page("run.html", view=view, criteria=service.served.criteria(live_run.state))


async def _require_readable(service: Served, run_id: RunId) -> None:
    await service.runtime.state(run_id)  # once a stream has begun, it is too late to refuse


@router.get(
    "/runs/{run}/live",
    response_class=EventSourceResponse,
    dependencies=[Depends(_require_readable)],
)
async def run_patches(
    service: Served, run_id: RunId, after: LastSeen
) -> AsyncIterable[ServerSentEvent]:
    with contextlib.suppress(UntildoneError):  # the page comes again, and is told why
        async with contextlib.aclosing(patches(service, run_id, after)) as stream:
            async for seq, entries, regions in stream:
                yield ServerSentEvent(data={"seq": seq, "entries": entries, "regions": regions})


@router.get("/runs/{run}/files")
async def files_page(service: Served, run_id: RunId) -> Response:
    state = await service.runtime.state(run_id)
    return as_page("files.html", state=state, files=await service.files.with_diffs(state))


def _with_statuses(service: Service, runs: Sequence[RunSummary]) -> list[tuple[RunSummary, str]]:
    def status(it: RunSummary) -> str:
        crashed = it.status == "running" and service.runtime.is_abandoned(it.run)
        return "crashed" if crashed else it.status

    return [(it, status(it)) for it in runs]
