"""A reply while it is being streamed, whatever the wire protocol."""

import json
import re
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any

import msgspec

from untildone.core.budget import Usage
from untildone.core.errors import CutOff
from untildone.core.events import Delta
from untildone.core.messages import AssistantMessage, Json, Reply, Request, ToolCall
from untildone.core.protocols import Emit
from untildone.core.text import unfenced
from untildone.models.encoding import encode, tool_name
from untildone.models.faults import GARBLED, Fault
from untildone.models.sse import EventStream

CUT_SHORT = (
    "Your reply was cut off at the output limit, so none of it was used. "
    "Write less, or do the work in smaller steps."
)
REFUSED = "Your reply was refused or filtered, so none of it was used. Try another way."
CALL_AS_TEXT = (
    "You wrote a tool call as text, so it did not run. "
    "Call the tool through the tool-calling interface, or give your answer."
)
DEEPEST_ARGUMENTS = 100
LONGEST_REPLY = 8 * 2**20  # characters; several times what any model can write at once

# Both are generous, since the server has not counted the tokens yet.
_CHARACTERS_A_TOKEN = 5
_STREAM_BYTES_A_TOKEN = 500
_STREAM_OVERHEAD = 4 * 2**20  # Responses repeats the instructions and tools in several events

_THINKING = re.compile(r"\s*<think>(.*?)</think>\s*", re.DOTALL)
_QUOTED = re.compile(r"```.*?```|`[^`\n]*`", re.DOTALL)
_CALL_MARKUP = re.compile(
    r"<(tool_calls?|function_calls?|tool_use)>\s*([{\[<`]|\w+\s*[<({\n]|\Z)|\[TOOL_CALLS\]"
    r"|<function=\w|<\|python_tag\|>|<[|\uff5c]tool[_\u2581]calls?[_\u2581]"
    r"|<\|channel\|>\w+ to="
)


@dataclass
class CallDraft:
    id: str = ""
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    extra: Json | None = None

    def call(self) -> ToolCall:
        written = whole("".join(self.arguments))
        arguments = {} if written.strip() in ("", "null") else json_object(written)
        malformed = written if arguments is None else None
        return ToolCall(whole(self.id), whole(self.name), arguments or {}, malformed, self.extra)


class Draft(ABC):
    """Takes a stream's bytes, and raises nothing but `Fault` and `CutOff`."""

    def __init__(self, spec: str, request: Request, emit: Emit) -> None:
        self.spec = spec
        self.request = request
        self.calls: list[CallDraft] = []
        self.usage: Usage | None = None
        self.unlisted_tokens = 0  # reasoning that is billed, yet left out of the output's count
        self.problem: str | None = None
        self.finished = False  # the reply is whole, though its usage may still come
        self.ended = False  # nothing more will come
        self.written = 0  # characters of text, thoughts and arguments
        self._emit = emit
        self._events = EventStream()
        self._text: list[str] = []
        self._thought: list[str] = []

    @abstractmethod
    def read(self, event: Json) -> None:
        """Take in one event. One of the wrong shape may raise whatever Python makes of it."""

    @abstractmethod
    def kept(self) -> Json:
        """What the provider wants back with this message."""

    def feed(self, chunk: bytes) -> bool:
        """Whether the chunk completed an event."""
        events = self._events.feed(chunk)
        for name, data in events:
            self.take(name, data)
        if (tokens := self.request.cut_off) and not self.finished:
            framed = (self._events.size - _STREAM_OVERHEAD) / _STREAM_BYTES_A_TOKEN
            if max(self.written / _CHARACTERS_A_TOKEN, framed) > tokens:
                raise CutOff
        if self.written > LONGEST_REPLY:
            raise Fault(f"The reply is over {LONGEST_REPLY:,} characters.", status=400)
        return bool(events)

    def close(self) -> None:
        for name, data in self._events.close():
            if name == "error" or data == "[DONE]" or json_object(data) is not None:
                self.take(name, data)

    def take(self, name: str, data: str) -> None:
        if self.ended:
            return
        if name == "error":
            raise Fault.read(data)
        if data.strip() == "[DONE]":
            self.done()
            return
        if name not in ("", "message") and not data.lstrip().startswith("{"):
            return  # a server's own kind of event, such as a ping
        try:
            event = _loads(data)
            if event.get("error") or "error" in (event.get("type"), event.get("object")):
                raise Fault.of(event)
            self.read(event)
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
            raise Fault(
                f"The stream held an event that cannot be read: {data}", code=GARBLED
            ) from error

    def done(self) -> None:
        self.ended = True

    def say(self, text: str | None, *, thought: bool = False) -> None:
        if text:
            shown = whole(text)
            self.written += len(text)
            (self._thought if thought else self._text).append(text)
            self._emit(Delta(shown, thought))

    @property
    def has_spoken(self) -> bool:
        return bool(self._text or self._thought)

    def reply(self) -> Reply:
        if not self.finished:
            raise Fault("The stream ended before the reply did.", code=GARBLED)
        text, thought = whole("".join(self._text)), whole("".join(self._thought))
        if inline := _THINKING.match(text):
            text, thought = text[inline.end() :], thought + inline[1].strip()
        if self.problem:
            return Reply(AssistantMessage(text, thought=thought), self.usage, self.problem)
        names = {tool.name for tool in self.request.tools}
        for each in self.calls:
            if each.name not in names:
                each.name = next((n for n in names if tool_name(n) == each.name), each.name)
        calls = tuple(each.call() for each in self.calls)
        if self.request.tools and not calls and self._is_call(text):
            return Reply(AssistantMessage(text, thought=thought), self.usage, CALL_AS_TEXT)
        extra = {"model": self.spec, **storable(kept)} if (kept := self.kept()) else None
        return Reply(AssistantMessage(text, calls, thought, extra), self.usage)

    def _is_call(self, text: str) -> bool:
        if _CALL_MARKUP.search(_QUOTED.sub("`", text)):
            return True
        written = json_object(unfenced(text).strip().removeprefix("[").removesuffix("]")) or {}
        named = any(written.get("name") == tool.name for tool in self.request.tools)
        return named and ("arguments" in written or "parameters" in written)


def _loads(data: str) -> Any:
    try:
        return msgspec.json.decode(data)
    except ValueError:  # it refuses half a surrogate pair, whose other half is in the next event
        return json.loads(data)


def whole(text: str) -> str:
    """With surrogate pairs joined, and lone halves replaced. Raises unless it is given text."""
    if str.isascii(text):
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def json_object(text: str) -> Json | None:
    try:
        value = msgspec.json.decode(text)
    except (ValueError, RecursionError):
        return None
    shallow = len(text) < 2 * DEEPEST_ARGUMENTS  # too short to hold that many brackets
    return value if isinstance(value, dict) and (shallow or not _too_deep(value)) else None


def storable(value: Any) -> Any:
    """Without what Python's JSON reader lets in and the journal cannot hold."""
    return msgspec.json.decode(encode(value))


def as_written(arguments: Any) -> str:
    """Some servers send arguments as an object, where the protocol has text."""
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


def count(usage: Any, *path: str) -> int:
    """A number of tokens, or 0 where the server gives none that makes sense."""
    for name in path:
        usage = usage.get(name) if isinstance(usage, dict) else None
    return int(usage) if isinstance(usage, int | float) and 0 < usage < 2**40 else 0


def _too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(DEEPEST_ARGUMENTS):
        inner = (v for each in level for v in (each.values() if isinstance(each, dict) else each))
        if not (level := [each for each in inner if isinstance(each, dict | list)]):
            return False
    return True
