"""The HTTP API. The page changes things through it too, and in no other way."""

from typing import Annotated

from fastapi import APIRouter, Depends, Header, HTTPException, Response

from untildone.web import schemas
from untildone.web.openapi import EVENTS, answers, refusals
from untildone.web.parameters import LastSeen, Listing, RunId, Served
from untildone.web.responses import as_json
from untildone.web.service import Service
from untildone.web.sse import EventStream

router = APIRouter(prefix="/api/runs", responses=refusals(401, 403, 413, 422, 503))
_THE_RUN = answers(schemas.Run, "The run as it stands.") | refusals(404)


@router.post(
    "",
    status_code=201,
    responses=answers(schemas.Run, "The run, under way.", 201) | refusals(400, 409, 429),
)
async def start_run(
    service: Served,
    body: schemas.NewRun,
    idempotency_key: Annotated[str | None, Header(min_length=1, max_length=255)] = None,
) -> Response:
    """The same request with the same `Idempotency-Key` gives the same run, also after a restart."""
    run = await service.start(body.task, body.until or (), body.budget.as_budget(), idempotency_key)
    response = await _as_it_stands(service, run, 201)
    response.headers["Location"] = f"{router.prefix}/{run}"
    return response


@router.get("", responses=answers(schemas.RunList, "Root runs, the newest first."))
async def list_runs(service: Served, listing: Annotated[Listing, Depends()]) -> Response:
    found, next_offset = await listing.read(service)
    return as_json(schemas.RunList(list(map(schemas.ListedRun.of, found)), next_offset))


@router.get("/{run}", responses=_THE_RUN)
async def read_run(service: Served, run_id: RunId) -> Response:
    return await _as_it_stands(service, run_id)


@router.get(
    "/{run}/events",
    response_class=Response,
    responses=EVENTS | refusals(404),
)
async def follow_events(service: Served, run_id: RunId, after: LastSeen) -> Response:
    """Each `data` is an `Event`. A stored one has its `seq` as `id`. It ends at the outcome."""
    state = await service.runtime.state(run_id)
    if state.outcome and after >= state.seq:
        return Response(status_code=204)  # anything else, and a browser would open it again
    if after > state.seq:
        raise HTTPException(422, f"Run {run_id} has no event {after}. Its last is {state.seq}.")
    return EventStream(service.runtime.follow(run_id, after))


@router.post("/{run}/message", responses=_THE_RUN | refusals(400, 409, 429))
async def send_message(service: Served, run_id: RunId, body: schemas.Message) -> Response:
    """Go on with a run that is at rest, or whose process is gone."""
    await service.resume(run_id, body.message, body.until, body.budget.as_budget())
    return await _as_it_stands(service, run_id)


@router.post("/{run}/decide", responses=_THE_RUN | refusals(400, 409, 429))
async def decide_call(service: Served, run_id: RunId, body: schemas.Decision) -> Response:
    """Approve or deny a call that waits, and go on."""
    await service.decide(
        run_id, body.call, allow=body.allow, reason=body.reason, always=body.always
    )
    return await _as_it_stands(service, run_id)


@router.post("/{run}/cancel", responses=_THE_RUN | refusals(409))
async def cancel_run(service: Served, run_id: RunId) -> Response:
    """Interrupt a run, in whichever process it advances. One that has ended stays as it is."""
    await service.runtime.cancel(run_id)
    return await _as_it_stands(service, run_id)


async def _as_it_stands(service: Service, run: str, status: int = 200) -> Response:
    state = await service.runtime.state(run)
    return as_json(schemas.Run.of(state, await service.runtime.journal.summary(run)), status)
