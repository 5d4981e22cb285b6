"""`--protocol auto`: native tool calls, until the server or the model shows that it has none."""

from collections.abc import Callable

from msgspec import structs

from untildone.core.budget import Usage
from untildone.core.events import Progress, Voided
from untildone.core.messages import AssistantMessage, Json, Message, Reply, Request, UserMessage
from untildone.core.protocols import Emit, Model
from untildone.core.settings import ModelSettings
from untildone.models.draft import CALL_AS_TEXT
from untildone.models.faults import NoTools


class NativeOrReAct:
    def __init__(self, native: Model, react: Callable[[], Model] | None = None) -> None:
        self._native = native
        self._make_react = react
        self._react: Model | None = None

    @property
    def settings(self) -> ModelSettings:
        return self._native.settings

    @property
    def context(self) -> int | None:
        return self._native.context

    def cost(self, usage: Usage) -> float | None:
        return self._native.cost(usage)

    async def reply(self, request: Request, emit: Emit, extra: Json | None = None) -> Reply:
        if extra:  # from a `ReAct` around this model
            return await self._native.reply(request, emit, extra)  # type: ignore[call-arg]
        if self._react:
            return await self._react.reply(_without_written_calls(request), emit)
        try:
            first = await self._native.reply(request, emit)
        except NoTools:
            return await self._change(request, emit, "has no native tool calls")
        if first.problem != CALL_AS_TEXT or not any(map(_is_correction, request.messages[-8:])):
            return first
        emit(Voided("The call was written as text again."))
        second = await self._change(request, emit, "keeps writing its tool calls as text")
        both = first.usage + second.usage if first.usage and second.usage else None
        return structs.replace(second, usage=both or second.usage)

    async def _change(self, request: Request, emit: Emit, cause: str) -> Reply:
        from untildone.models.react import ReAct

        emit(Progress(f"{self.settings.spec} {cause}, so it uses ReAct."))
        self._react = self._make_react() if self._make_react else ReAct(self._native)
        return await self.reply(request, emit)


def _is_correction(message: Message) -> bool:
    return isinstance(message, UserMessage) and CALL_AS_TEXT in message.text


def _without_written_calls(request: Request) -> Request:
    """The model would copy them."""
    kept: list[Message] = []
    for message in request.messages:
        if kept and isinstance(kept[-1], AssistantMessage) and _is_correction(message):
            kept.pop()
        else:
            kept.append(message)
    return structs.replace(request, messages=tuple(kept))
