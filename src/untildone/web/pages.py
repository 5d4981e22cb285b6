"""The pages. None of these routes changes anything."""

import asyncio
import contextlib
from collections.abc import AsyncIterable
from typing import Annotated, get_args
from urllib.parse import urlencode

from fastapi import APIRouter, Depends, Query, Response
from fastapi.sse import EventSourceResponse, ServerSentEvent

from untildone.core.errors import SetupError, UntildoneError
from untildone.evals.comparison import compare
from untildone.evals.view import read_results
from untildone.web.history import MOST_IN_NEED, eval_rows, in_need, listed, settings_of
from untildone.web.live import patches
from untildone.web.parameters import LastSeen, Listing, RunId, Served
from untildone.web.responses import as_json, as_page, macro
from untildone.web.run_view import RunView, findings_of
from untildone.web.schemas import LARGEST_NUMBER, RunStatus

router = APIRouter()
RUNS_ON_A_PAGE = 25
FILES_ON_A_PAGE = 100
_RECENT_RUNS = 5
_FIRST_IN_NEED = 8
_Words = Annotated[str, Query(max_length=200, pattern=r"^[^\x00]*$")]
_Page = Annotated[int, Query(ge=1, le=LARGEST_NUMBER)]


@router.get("/")
async def new_task(service: Served) -> Response:
    recent = await service.runtime.journal.runs(limit=_RECENT_RUNS)
    return as_page("new.html", served=service.served, runs=listed(service, recent))


@router.get("/runs")
async def history(
    service: Served,
    kind: Annotated[str, Query(pattern=r"^[a-z.]{0,100}$")] = "",
    status: RunStatus | None = None,
    search: _Words = "",
    page: _Page = 1,
) -> Response:
    listing = Listing(status, kind, search, RUNS_ON_A_PAGE, (page - 1) * RUNS_ON_A_PAGE)
    found, more = await listing.read(service)
    filters = {"kind": kind, "status": status or "", "search": search}
    opening = page == 1 and not any(filters.values())
    needing = await in_need(service, _FIRST_IN_NEED + 1) if opening else []
    return as_page(
        "history.html",
        **filters,
        needing=needing[:_FIRST_IN_NEED],
        more_in_need=len(needing) > _FIRST_IN_NEED,
        runs=listed(service, found),
        evals=await eval_rows(service, found) if kind == "eval" else {},
        statuses=get_args(RunStatus),
        page=page,
        more=more is not None,
        query=urlencode({name: value for name, value in filters.items() if value}),
    )


@router.get("/needing-you")
async def all_in_need(service: Served) -> Response:
    return as_page("needing.html", needing=await in_need(service), most=MOST_IN_NEED)


@router.get("/compare")
async def compare_evals(
    service: Served, run: Annotated[list[_Words] | None, Query()] = None
) -> Response:
    if run is None or len(run) != 2:
        raise SetupError("Tick exactly two evals to compare.")
    states = sorted([await service.runtime.state(it) for it in run], key=lambda it: it.started.at)
    both = [await read_results(service.runtime.journal, it.run) for it in states]
    comparison = await asyncio.to_thread(compare, *both)
    settings = list(map(settings_of, states))
    return as_page("compare.html", both=both, settings=settings, comparison=comparison)


@router.get("/runs/{run}/title")
async def run_title(service: Served, run_id: RunId) -> Response:
    """For a hidden tab, which has no stream."""
    [(it, status, _)] = listed(service, [await service.runtime.journal.summary(run_id)])
    return as_json(macro("parts.html", "title")(status, it.reason, it.kind, it.task).unescape())


@router.get("/runs/{run}")
async def run_page(service: Served, run_id: RunId) -> Response:
    async with service.live_runs.open(run_id) as live_run:
        view = await RunView.of(service, live_run)
        return as_page("run.html", view=view)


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
async def files_page(
    service: Served, run_id: RunId, search: _Words = "", page: _Page = 1
) -> Response:
    state = await service.runtime.state(run_id)
    # The list comes first, so that its version is never newer than the diffs that are shown.
    listing, diffs = await service.files.listing(state), await service.files.diffs(state)
    findings = findings_of(state)
    files = [it for it in listing.files if search.casefold() in it.path.casefold()]
    files.sort(key=lambda it: it.path not in findings)
    return as_page(
        "files.html",
        state=state,
        listing=listing,
        files=files[(page - 1) * FILES_ON_A_PAGE : page * FILES_ON_A_PAGE],
        diffs=diffs,
        findings=findings,
        search=search,
        page=page,
        more=len(files) > page * FILES_ON_A_PAGE,
    )
