"""The HTTP API. The page changes things through it too, and in no other way."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Depends, HTTPException, Query, Request, Response
from msgspec import structs
from starlette.responses import PlainTextResponse

from untildone.checks.report import report
from untildone.evals.comparison import Comparison, compare
from untildone.evals.view import read_results
from untildone.web import history, schemas
from untildone.web.openapi import EVENTS, answers, refusals
from untildone.web.parameters import IdempotencyKey, LastSeen, Listing, RunId, Served
from untildone.web.responses import as_json
from untildone.web.service import Service
from untildone.web.sse import EventStream

router = APIRouter(prefix="/api/runs", responses=refusals(401, 403, 413, 422, 503))
_THE_RUN = answers(schemas.Run, "The run as it stands.") | refusals(404)


@router.post(
    "",
    status_code=201,
    max_body_size=schemas.LARGEST_UPLOAD,
    responses=answers(schemas.Run, "The run, under way.", 201) | refusals(400, 409, 429),
)
async def start_run(
    service: Served, request: Request, body: schemas.NewRun, idempotency_key: IdempotencyKey = None
) -> Response:
    """The same request with the same `Idempotency-Key` gives the same run, also after a restart."""
    await _require_size(request, body)
    run = await service.start(body, idempotency_key)
    response = await _as_it_stands(service, run, 201)
    response.headers["Location"] = f"{router.prefix}/{run}"
    return response


@router.get("", responses=answers(schemas.RunList, "Root runs, the newest first."))
async def list_runs(service: Served, listing: Annotated[Listing, Depends()]) -> Response:
    found, next_offset = await listing.read(service)
    return as_json(schemas.RunList(list(map(schemas.ListedRun.of, found)), next_offset))


@router.get("/needing-you", responses=answers(schemas.RunList, "Each says what it `needs`."))
async def list_runs_in_need(service: Served) -> Response:
    """Runs that wait for a person, have crashed, or have finished work that is not applied."""
    found = [schemas.ListedRun.of(it.summary, it.needs) for it in await history.in_need(service)]
    return as_json(schemas.RunList(found, None))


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


@router.get("/{run}/report", response_class=PlainTextResponse, responses=refusals(404))
async def read_report(service: Served, run_id: RunId) -> Response:
    """What was asked, changed and shown, in Markdown."""
    text = await asyncio.to_thread(report, await service.runtime.state(run_id))
    return PlainTextResponse(text.encode(errors="replace"))


@router.get("/{run}/comparison", responses=answers(Comparison, "Case by case.") | refusals(404))
async def compare_evals(
    service: Served, run_id: RunId, baseline: Annotated[str, Query(pattern=r"^[\w-]{1,100}$")]
) -> Response:
    """An eval beside an earlier one of the same cases."""
    before, after = [await read_results(service.runtime.journal, it) for it in (baseline, run_id)]
    return as_json(await asyncio.to_thread(compare, before, after))


@router.post(
    "/{run}/message",
    max_body_size=schemas.LARGEST_UPLOAD,
    responses=_THE_RUN | refusals(400, 409, 429),
)
async def send_message(
    service: Served,
    request: Request,
    run_id: RunId,
    body: schemas.Message,
    idempotency_key: IdempotencyKey = None,
) -> Response:
    """Continue a run that is not working. With an `Idempotency-Key`, a repeat does nothing."""
    await _require_size(request, body)
    await service.resume(run_id, body, idempotency_key)
    return await _as_it_stands(service, run_id)


@router.post("/{run}/tell", responses=_THE_RUN | refusals(400, 409))
async def tell_run(
    service: Served, run_id: RunId, body: schemas.Note, idempotency_key: IdempotencyKey = None
) -> Response:
    """Have a working run read a message at its next step."""
    await service.tell(run_id, body.message, idempotency_key)
    return await _as_it_stands(service, run_id)


@router.post("/{run}/decide", responses=_THE_RUN | refusals(400, 409, 429))
async def decide_call(service: Served, run_id: RunId, body: schemas.Decision) -> Response:
    """Approve or deny a call that waits, or accept a review or send the work back."""
    await service.decide(run_id, body)
    return await _as_it_stands(service, run_id)


@router.post("/{run}/cancel", responses=_THE_RUN | refusals(409))
async def cancel_run(service: Served, run_id: RunId) -> Response:
    """Interrupt a run, in whichever process it advances. One that has ended stays as it is."""
    await service.runtime.cancel(run_id)
    return await _as_it_stands(service, run_id)


async def _as_it_stands(service: Service, run: str, status: int = 200) -> Response:
    state = await service.runtime.state(run)
    found = schemas.Run.of(state, await service.runtime.journal.summary(run))
    pending = [await service.files.refreshed(state, each) for each in found.pending]
    return as_json(structs.replace(found, pending=tuple(pending)), status)


async def _require_size(request: Request, body: schemas.WithAttachments) -> None:
    """Only attachments may take a body past the usual limit."""
    attached = sum(len(each.data) for each in body.attachments)
    if len(await request.body()) - attached > schemas.LARGEST_BODY:
        raise HTTPException(413)
