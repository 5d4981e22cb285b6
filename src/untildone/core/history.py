"""A conversation as plain JSON, which can leave one run and start another."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import msgspec

from untildone.core.errors import SetupError
from untildone.core.messages import AssistantMessage, Json, Message, ToolMessage, UserMessage

_KINDS: dict[str, type[Message]] = {
    "user": UserMessage,
    "assistant": AssistantMessage,
    "tool": ToolMessage,
}
_ROLES = {kind: role for role, kind in _KINDS.items()}
_NO_RESULT = "This call has no result: the conversation went on without one."


def write_history(messages: Iterable[Message]) -> list[Json]:
    def written(message: Message) -> Json:
        fields = msgspec.json.decode(msgspec.json.encode(message))
        return {"role": _ROLES[type(message)], "content": fields.pop("text", ""), **fields}

    return list(map(written, messages))


def read_history(given: Iterable[Mapping[str, Any]]) -> Iterator[Message]:
    """Every call gets a result, since providers refuse a conversation where one has none."""
    unanswered: dict[str, str] = {}

    def stand_ins() -> list[Message]:
        return [ToolMessage(call, name, _NO_RESULT, True) for call, name in unanswered.items()]

    for number, each in enumerate(given, 1):
        try:
            message = _read(each)
            if isinstance(message, ToolMessage) and not unanswered.pop(message.call, None):
                raise ValueError(f"no call {message.call!r} comes before this result")
        except ValueError as error:
            raise SetupError(
                f"Message {number} of the history cannot be read: {error}. Give what "
                'agent.messages() returns, or the like of {"role": "user", "content": "Hello"}.'
            ) from None
        if not isinstance(message, ToolMessage):
            yield from stand_ins()
            calls = message.calls if isinstance(message, AssistantMessage) else ()
            unanswered = {call.id: call.name for call in calls}
        yield message
    yield from stand_ins()


def _read(given: object) -> Message:
    fields = msgspec.convert(given, Json)
    if (kind := _KINDS.get(str(fields.get("role")))) is None:
        raise ValueError(f"its role must be one of {', '.join(_KINDS)}")
    if unknown := fields.keys() - {"role", "content", *kind.__struct_fields__}:
        raise ValueError(f"there is no field {min(unknown)!r}")
    if not (fields.get("content") or fields.get("calls") or kind is ToolMessage):
        raise ValueError("it has no content")
    message: Message = msgspec.convert({**fields, "text": fields.get("content") or ""}, kind)
    return message
