"""Pieces of a request's JSON. A message is encoded once, however many steps send it."""

import base64
import json
import re
from collections.abc import Callable, Sequence
from typing import TypeAlias

import msgspec

from untildone.core.media import as_part
from untildone.core.messages import (
    AssistantMessage,
    File,
    Image,
    Json,
    Message,
    Part,
    ToolCall,
    ToolSpec,
)
from untildone.core.text import digest

Messages: TypeAlias = tuple[Message, ...]


def encode(value: object) -> bytes:
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:  # a lone surrogate, as in a file name that is no UTF-8
        return json.dumps(value, ensure_ascii=False, default=_decoded).encode(errors="replace")


def _decoded(raw: msgspec.Raw) -> object:
    return json.loads(bytes(raw))


def transcript(messages: Messages, dialect: str, render: Callable[[Messages], list[Json]]) -> bytes:
    """The messages' items, with commas between. Only the latest step is encoded anew.

    What was sent last is kept on the conversation's first message, and so is freed with it.
    `render` must give the same items when its messages are split before a model's turn.
    """
    if not messages:
        return b""
    memory = vars(messages[0])
    known, items = memory.get(dialect, ((), None))
    last, *new = messages[len(known) :] or (None,)
    opens_turn = not new or (
        isinstance(new[0], AssistantMessage) and not isinstance(last, AssistantMessage)
    )
    if items is None or not opens_turn or messages[1 : len(known) + 1] != known:
        items = encode(render(messages))[1:-1]
    elif new:
        items = b",".join(filter(None, (items, encode(render(tuple(new)))[1:-1])))
    memory[dialect] = messages[1:], items
    return bytes(items)


def forget(messages: Messages, dialect: str) -> None:
    """Have `transcript` render them all again."""
    for first in messages[:1]:
        vars(first).pop(dialect, None)


def tool_list(
    tools: Sequence[ToolSpec], dialect: str, render: Callable[[ToolSpec], Json]
) -> msgspec.Raw:
    for tool in tools:
        if dialect not in vars(tool):
            vars(tool)[dialect] = encode(render(tool))
    return array(*(vars(tool)[dialect] for tool in tools))


def array(*items: bytes) -> msgspec.Raw:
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


def tool_name(name: str, *, dots: bool = False) -> str:
    """As hosted providers take it. A name that a model made up must not spoil later requests."""
    return re.sub(r"[^a-zA-Z0-9_.-]" if dots else r"[^a-zA-Z0-9_-]", "-", name)[:64] or "unnamed"


def arguments_of(call: ToolCall) -> str:
    # Malformed arguments go back as {}: servers parse past calls, and refuse broken JSON.
    return encode(call.arguments).decode()


def base64_of(part: Image | File) -> str:
    return base64.b64encode(part.data).decode()


def data_url(part: Image | File) -> str:
    return f"data:{part.media_type};base64,{base64_of(part)}"


def as_labelled(part: Image | File) -> Part:
    """With the type that its bytes show, since providers refuse a wrong label."""
    name = part.name if isinstance(part, File) else File(b"").name
    if isinstance(part, File) and part.media_type.startswith("text/"):
        return f"{name}:\n{part.data.decode(errors='replace')}"
    return as_part(part.data, name) or part
