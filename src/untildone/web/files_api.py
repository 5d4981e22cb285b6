"""The API's routes for what a run changed in the workspace."""

from collections.abc import Iterator
from pathlib import PurePath
from typing import Annotated, BinaryIO
from urllib.parse import quote

from fastapi import APIRouter, Query, Response
from starlette.responses import PlainTextResponse, StreamingResponse

from untildone.web import schemas
from untildone.web.openapi import answers, refusals
from untildone.web.parameters import RunId, Served
from untildone.web.responses import as_json

router = APIRouter(prefix="/api/runs/{run}", responses=refusals(401, 403, 404, 413, 422, 503))
_REFUSED = refusals(400, 409)
_BYTES = "application/octet-stream"
_CHUNK = 256 * 1024


@router.get("/files", responses=answers(schemas.ChangedFiles, "Its children's changes too."))
async def list_files(service: Served, run_id: RunId) -> Response:
    return as_json(await service.files.listing(await service.runtime.state(run_id)))


@router.get(
    "/files/{path:path}",
    response_class=Response,
    responses={200: {"description": "The file as it is now.", "content": {_BYTES: {}}}},
)
async def download_file(service: Served, run_id: RunId, path: str) -> Response:
    file = await service.files.open(await service.runtime.state(run_id), path)
    headers = {
        "Content-Disposition": f"attachment; filename*=utf-8''{quote(PurePath(path).name)}",
        "Content-Security-Policy": "default-src 'none'; sandbox",
    }
    return StreamingResponse(_chunks(file), headers=headers, media_type=_BYTES)


@router.get("/diff", response_class=PlainTextResponse)
async def read_diff(service: Served, run_id: RunId) -> Response:
    """All changes, in git's format."""
    diff = await service.files.diff(await service.runtime.state(run_id))
    return PlainTextResponse(diff.encode(errors="replace"))


@router.get("/undo", responses=answers(schemas.UndoPlan, "What undo would do.") | refusals(409))
async def plan_undo(
    service: Served,
    run_id: RunId,
    path: Annotated[list[str] | None, Query()] = None,
    version: str | None = None,
) -> Response:
    state = await service.runtime.state(run_id)
    return as_json(await service.files.undo_plan(state, path or (), version))


@router.post("/undo", responses=answers(schemas.Undone, "The files put back.") | _REFUSED)
async def undo_changes(
    service: Served, run_id: RunId, body: schemas.Undo | None = None
) -> Response:
    """All or nothing: if someone has changed one of the files since, none is touched."""
    state = await service.runtime.state(run_id)
    return as_json(schemas.Undone(await service.files.undo(state, body or schemas.Undo())))


@router.post("/redo", responses=answers(schemas.Written, "The files brought back.") | _REFUSED)
async def redo_changes(service: Served, run_id: RunId) -> Response:
    """Bring back all that undo took."""
    return as_json(schemas.Written(await service.files.redo(await service.runtime.state(run_id))))


@router.post("/apply", responses=answers(schemas.Written, "The files merged.") | _REFUSED)
async def apply_changes(
    service: Served, run_id: RunId, body: schemas.Seen | None = None
) -> Response:
    """Merge an isolated run's changes into the workspace. On a conflict nothing is changed."""
    state = await service.runtime.state(run_id)
    version = body.version if body else None
    return as_json(schemas.Written(await service.files.apply(state, version)))


def _chunks(file: BinaryIO) -> Iterator[bytes]:
    with file:
        while chunk := file.read(_CHUNK):
            yield chunk
