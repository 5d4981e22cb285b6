"""Pieces of a request's JSON. Each message is encoded once, however many steps send it."""

import base64
import json
import re
from collections.abc import Callable, Iterable
from typing import TypeVar

import msgspec

from untildone.core.messages import Image, Json, Message, ToolCall, ToolSpec
from untildone.core.text import digest

_Part = TypeVar("_Part", bound=Message | ToolSpec)


def encode(value: object) -> bytes:
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:  # a lone surrogate, as in a file name that is no UTF-8
        return json.dumps(value, ensure_ascii=False, default=_decoded).encode(errors="replace")


def _decoded(raw: msgspec.Raw) -> object:
    return json.loads(bytes(raw))


def encoded(
    parts: Iterable[_Part], dialect: str, render: Callable[[_Part], list[Json]]
) -> list[bytes]:
    """For each part, its items with commas between. They are kept on the part, and go with it."""

    def first_time(part: _Part) -> bytes:
        items = vars(part)[dialect] = encode(render(part))[1:-1]
        return items

    return [vars(part).get(dialect) or first_time(part) for part in parts]


def array(items: Iterable[bytes]) -> msgspec.Raw:
    return msgspec.Raw(b"[%b]" % b",".join(filter(None, items)))


def merged(body: Json, more: Json | None) -> Json:
    """Objects are merged at every depth, and a null takes a field out."""
    for name, value in (more or {}).items():
        if value is None:
            body.pop(name, None)
        elif isinstance(value, dict) and isinstance(body.get(name), dict):
            body[name] = merged(dict(body[name]), value)
        else:
            body[name] = value
    return body


def own(extra: Json | None, spec: str) -> Json:
    """What this very model asked to get back. Another's signatures would be refused."""
    return extra if extra and extra.get("model") == spec else {}


def call_id(id: str, pattern: str) -> str:
    """The id, or a stand-in when it is another provider's and this one would refuse it."""
    return id if re.fullmatch(pattern, id) else digest(id)[:9]


def name_of(call: ToolCall) -> str:
    """A name that a model made up must not get every later request refused."""
    return re.sub(r"[^a-zA-Z0-9_-]", "_", call.name)[:64] or "unnamed"


def arguments_of(call: ToolCall) -> str:
    # Malformed arguments go back as {}: servers parse past calls, and refuse broken JSON.
    return encode(call.arguments).decode()


def base64_of(image: Image) -> str:
    return base64.b64encode(image.data).decode()


def data_url(image: Image) -> str:
    return f"data:{image.media_type};base64,{base64_of(image)}"
