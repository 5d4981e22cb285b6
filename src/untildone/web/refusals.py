"""Errors as answers: JSON under /api, and a page anywhere else."""

from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from untildone.agents.attachments import MOST_BYTES
from untildone.core import secrets
from untildone.core.errors import RunConflict, RunNotFound, SetupError
from untildone.restore.matches import NotAllowed
from untildone.web.files import NoSuchFile
from untildone.web.responses import as_json, as_page
from untildone.web.schemas import LARGEST_BODY, Refusal
from untildone.web.service import TooBusy

TOO_LARGE = (
    f"The request is over the limit of {LARGEST_BODY:,} bytes, "
    f"or its attachments are over {MOST_BYTES // 10**6} MB. "
    "Put the material in a file in the workspace, and name the file."
)
_NO_TOKEN = (
    "The token is missing or wrong. Open the link that the server printed, or send "
    "`Authorization: Bearer TOKEN` with the token in it, or with UNTILDONE_TOKEN if that is set."
)
_STATUSES = {
    NotAllowed: 403,
    RunNotFound: 404,
    NoSuchFile: 404,
    RunConflict: 409,
    SetupError: 422,
    TooBusy: 429,
}
_OUT_OF_REACH = 503  # the journal, a snapshot or the cluster
_FAULTS_NAMED = 5


def refusal(request: Request, status: int, detail: str) -> Response:
    detail = secrets.redact(detail).encode(errors="replace").decode()
    if _is_api(request):
        return as_json(Refusal(detail), status)
    return as_page("refusal.html", status, detail=detail, missing=status == 404)


def sign_in(request: Request, *, wrong_token: bool = False) -> Response:
    if _is_api(request):
        response = refusal(request, 401, _NO_TOKEN)
    else:
        response = as_page("sign_in.html", 401, wrong_token=wrong_token)
    response.headers["WWW-Authenticate"] = "Bearer"
    return response


async def refuse(request: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        return refusal(request, 422, _faults(error))
    if isinstance(error, HTTPException):
        detail = TOO_LARGE if error.status_code == 413 else error.detail
        response = refusal(request, error.status_code, detail)
        response.headers.update(error.headers or {})
        return response
    statuses = (status for kind, status in _STATUSES.items() if isinstance(error, kind))
    return refusal(request, next(statuses, _OUT_OF_REACH), str(error))


def _is_api(request: Request) -> bool:
    return bool(request.scope["path"].startswith(("/api", "/openapi")))


def _faults(error: RequestValidationError) -> str:
    faults = []
    for fault in error.errors()[:_FAULTS_NAMED]:
        field = ".".join(map(str, fault["loc"][1:]))[:80]
        if fault["type"] == "json_invalid" or not field:
            faults.append("Send a JSON object, with Content-Type: application/json.")
        elif fault["type"] == "extra_forbidden":
            faults.append(f"{field}: No such field. /openapi.json lists what a request can set.")
        else:
            faults.append(f"{field}: {fault['msg']}.")
    return " ".join(faults)
