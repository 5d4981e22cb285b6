"""`--protocol auto`: native tool calls, until the server says that it has none."""

from untildone.core.budget import Usage
from untildone.core.events import Progress
from untildone.core.messages import Reply, Request
from untildone.core.protocols import Emit, Model
from untildone.core.settings import ModelSettings
from untildone.models.faults import NoTools
from untildone.models.wire import WireModel


class NativeOrReAct:
    def __init__(self, native: WireModel) -> None:
        self._native = native
        self._react: Model | None = None

    @property
    def settings(self) -> ModelSettings:
        return self._native.settings

    @property
    def context(self) -> int | None:
        return self._native.context

    def cost(self, usage: Usage) -> float | None:
        return self._native.cost(usage)

    async def reply(self, request: Request, emit: Emit) -> Reply:
        if self._react is None:
            try:
                return await self._native.reply(request, emit)
            except NoTools:
                from untildone.models.react import ReAct

                emit(Progress(f"{self.settings.spec} has no native tool calls, so it uses ReAct."))
                self._react = ReAct(self._native, steering="stop")
        return await self._react.reply(request, emit)
