"""Gives tools to a model that has none, so that the loop sees only calls and answers."""

import inspect
from typing import Literal, Protocol, cast, get_args

from msgspec import structs

from untildone.core.budget import Usage
from untildone.core.errors import SetupError
from untildone.core.events import Delta, Voided
from untildone.core.messages import (
    AssistantMessage,
    Json,
    Reply,
    Request,
    ToolCall,
    ToolMessage,
    ToolSpec,
)
from untildone.core.protocols import Emit, Model
from untildone.core.settings import ModelSettings
from untildone.core.text import message_tokens
from untildone.models.react.examples import openings
from untildone.models.react.grammar import grammar
from untildone.models.react.parser import Action, Finish, Reading, Retry, parse
from untildone.models.react.prompt import as_text_request
from untildone.models.react.transcript import Narrator

Steering = Literal["none", "stop", "grammar"]
STOP = "\nObservation:"


class _Steerable(Protocol):
    async def reply(self, request: Request, emit: Emit, extra: Json) -> Reply: ...


def rewritten(
    request: Request, steering: Steering, prompt: str | None = None
) -> tuple[Request, Json]:
    """What the inner model is asked, and the fields to add to that request's body."""
    if not request.tools:
        return request, {}
    plain = as_text_request(request, staged=steering == "grammar", prompt=prompt)
    if steering == "grammar":  # it ends the reply after an action, so a stop could only cut a value
        return plain, {"grammar": grammar(_open_to(request), request.schema, openings(request))}
    return plain, {"stop": [STOP]} if steering == "stop" else {}


def _open_to(request: Request) -> tuple[ToolSpec, ...]:
    """A small model that has repeated a call goes on repeating it, at any temperature."""
    match request.messages[-2:]:
        case AssistantMessage(calls=[call]), ToolMessage() if request.variation:
            made = (
                c
                for m in request.messages[-8:-2]
                if isinstance(m, AssistantMessage)
                for c in m.calls
            )
            if any((each.name, each.arguments) == (call.name, call.arguments) for each in made):
                return tuple(tool for tool in request.tools if tool.name != call.name)
    return request.tools


class ReAct:
    """Wraps any model. A request without tools passes through as it is.

    Args:
        steering: What the model's server takes: stop sequences, a GBNF grammar or neither. These
            are passed to `inner.reply` as a third argument, `extra`: the fields to add to the body.
            By default, a model whose `reply` has that argument is sent the stop sequence.
        prompt: Replaces our description of the format and our examples. `{tools}` stands for the
            list of tools, which otherwise follows it, and `{tool_names}` for their names.
    """

    def __init__(
        self, inner: Model, steering: Steering | None = None, *, prompt: str | None = None
    ) -> None:
        if steering not in (None, *get_args(Steering)):
            raise SetupError("steering is 'none', 'stop' or 'grammar'. Pass a prompt as prompt=...")
        steerable = "extra" in inspect.signature(inner.reply).parameters
        self._inner = inner
        self._steering: Steering = steering or ("stop" if steerable else "none")
        self._prompt = prompt

    @property
    def settings(self) -> ModelSettings:
        return self._inner.settings

    @property
    def context(self) -> int | None:
        return self._inner.context

    def cost(self, usage: Usage) -> float | None:
        return self._inner.cost(usage)

    async def reply(self, request: Request, emit: Emit) -> Reply:
        if not request.tools:
            return await self._inner.reply(request, emit)
        plain, extra = rewritten(request, self._steering, self._prompt)
        narrator = Narrator(emit)
        raw = await self._ask(plain, narrator, extra)
        reading = _read(raw, request)
        if "stop" in extra and not raw.problem and _may_be_cut(reading):
            narrator(Voided("The stop sequence may have cut the reply, so it is asked for again."))
            first, raw = raw, await self._ask(plain, narrator, {})
            raw = structs.replace(raw, usage=_usage(plain, first) + _usage(plain, raw))
            reading = _read(raw, request)
        narrator.close()
        if isinstance(reading, Finish) and not narrator.answered:
            emit(Delta(reading.answer))
        return _as_reply(raw, reading)

    async def _ask(self, request: Request, emit: Emit, extra: Json) -> Reply:
        if extra:
            return await cast(_Steerable, self._inner).reply(request, emit, extra)
        return await self._inner.reply(request, emit)


def _read(raw: Reply, request: Request) -> Reading:
    if raw.problem is None:
        return parse(raw.message.text, request.tools)
    # The output limit ended it, perhaps in the middle of invented steps that follow a whole action.
    reading = parse(raw.message.text.rpartition(STOP)[0], request.tools)
    whole = isinstance(reading, Action) and reading == parse(raw.message.text, request.tools)
    return reading if whole else Retry("cut", raw.problem)


def _may_be_cut(reading: Reading) -> bool:
    """Servers do not say whether a stop sequence ended the reply, so this goes by its shape."""
    if isinstance(reading, Finish):
        return reading.answer.count("```") % 2 == 1 or reading.answer.endswith(":")
    return isinstance(reading, Retry) and reading.cause in ("cut", "unfinished_thinking")


def _usage(request: Request, reply: Reply) -> Usage:
    asked = sum(map(message_tokens, (AssistantMessage(request.system), *request.messages)))
    return reply.usage or Usage(0, asked, message_tokens(reply.message), estimated=True)


def _as_reply(raw: Reply, reading: Reading) -> Reply:
    if raw.message.calls:  # the server found a call in the text itself
        return structs.replace(raw, protocol="react")
    if isinstance(reading, Retry):
        return Reply(AssistantMessage(raw.message.text), raw.usage, reading.message, "react")
    thought = reading.thought or raw.message.thought
    if isinstance(reading, Finish):
        return Reply(AssistantMessage(reading.answer, thought=thought), raw.usage, None, "react")
    call = ToolCall("", reading.tool, reading.arguments)
    return Reply(AssistantMessage(calls=(call,), thought=thought), raw.usage, None, "react")
