"""A scripted model, to test agents without a real one."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from untildone.core.budget import Usage
from untildone.core.errors import ModelError
from untildone.core.events import Delta
from untildone.core.messages import AssistantMessage, Reply, Request, ToolCall
from untildone.core.protocols import Emit
from untildone.core.settings import ModelSettings, Price
from untildone.core.text import as_json

__all__ = ["ScriptedModel", "call", "verdict"]

Line: TypeAlias = str | ToolCall | Sequence[ToolCall] | Reply | Exception


def call(name: str, /, **arguments: Any) -> ToolCall:
    """A scripted tool call. A list of them is one reply with several."""
    return ToolCall("", name, arguments)


def verdict(met: bool, *evidence: str, feedback: str = "", needs_user: bool = False) -> str:
    """A scripted judge's reply. To pass, it needs a quote that is really there."""
    return as_json(
        {
            "feedback": feedback,
            "evidence": evidence,
            "success_criteria_met": met,
            "user_input_needed": needs_user,
        }
    )


class ScriptedModel:
    """Gives its replies in order, or what a function makes of each request.

    Args:
        script: Each reply is text, a `call`, a list of calls, or an exception to raise.
        tokens: The input and output tokens to report for each request. Otherwise it is estimated.
        price: USD per million input and output tokens.
        delay: Seconds that each reply takes.
    """

    def __init__(
        self,
        script: Sequence[Line] | Callable[[Request], Line],
        *,
        tokens: tuple[int, int] | None = None,
        price: tuple[float, float] | None = None,
        context: int | None = None,
        delay: float = 0,
    ) -> None:
        self.settings = ModelSettings("scripted", price=Price(*price) if price else None)
        self.context = context
        self.requests: list[Request] = []
        self._script = script
        self._usage = Usage(0, *tokens) if tokens else None
        self._delay = delay

    async def reply(self, request: Request, emit: Emit) -> Reply:
        self.requests.append(request)
        line = self._next_line(request)
        await asyncio.sleep(self._delay)
        if isinstance(line, Exception):
            raise line
        if isinstance(line, Reply):
            return line
        if isinstance(line, str):
            emit(Delta(line))
            return Reply(AssistantMessage(line), self._usage)
        calls = (line,) if isinstance(line, ToolCall) else tuple(line)
        return Reply(AssistantMessage(calls=calls), self._usage)

    def cost(self, usage: Usage) -> float | None:
        if (price := self.settings.price) is None:
            return None
        return (usage.input_tokens * price.input + usage.output_tokens * price.output) / 1e6

    def _next_line(self, request: Request) -> Line:
        if callable(self._script):
            return self._script(request)
        if len(self.requests) > len(self._script):
            raise ModelError(f"The script's {len(self._script)} replies are used up. Add another.")
        return self._script[len(self.requests) - 1]
