"""What FastAPI cannot see of the API: the token, and the answers, which are msgspec's."""

import msgspec
from fastapi import FastAPI

from untildone.core.events import Live, Stored
from untildone.core.messages import Json
from untildone.evals.comparison import Comparison
from untildone.web import schemas

_REFERENCE = "#/components/schemas/{name}"
_ANSWERS = (
    *(schemas.Run, schemas.RunList, schemas.ChangedFiles, schemas.Undone, schemas.Written),
    *(schemas.Refusal, schemas.UndoPlan, Comparison),
)
_REFUSALS = {
    400: "The body cannot be read.",
    401: "The token is missing or wrong.",
    403: "A wrong Host or Origin, or more than the server was started with.",
    404: "There is no such run or file.",
    409: "The run is in no state for this.",
    413: f"The body is over {schemas.LARGEST_BODY:,} bytes, besides its attachments.",
    422: "A value is wrong.",
    429: "Too many runs are under way.",
    503: "The journal, a snapshot or the cluster is out of reach.",
}
_EVENT_AS_TEXT = {
    "type": "string",
    "contentMediaType": "application/json",
    "contentSchema": {"$ref": _REFERENCE.format(name="Event")},
}
_FRAME = {"type": "object", "properties": {"data": _EVENT_AS_TEXT, "id": {"type": "string"}}}
EVENTS: dict[int | str, Json] = {
    200: {"description": "Its events.", "content": {"text/event-stream": {"itemSchema": _FRAME}}},
    204: {"description": "The run is at rest, and has no later event."},
}


def answers(kind: type, description: str, status: int = 200) -> dict[int | str, Json]:
    schema = {"$ref": _REFERENCE.format(name=kind.__name__)}
    content = {"application/json": {"schema": schema}}
    return {status: {"description": description, "content": content}}


def refusals(*statuses: int) -> dict[int | str, Json]:
    return {s: answers(schemas.Refusal, _REFUSALS[s], s)[s] for s in statuses}


class DescribedApp(FastAPI):
    def openapi(self) -> Json:
        if self.openapi_schema:
            return self.openapi_schema
        spec = super().openapi()
        kinds = [*_ANSWERS, Stored | Live]
        (*_, event), named = msgspec.json.schema_components(kinds, ref_template=_REFERENCE)
        spec["components"]["schemas"] |= named | {"Event": event}
        spec["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        spec["security"] = [{"token": []}]
        return spec
