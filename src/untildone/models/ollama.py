"""Ollama, which cuts a prompt that is past its context and answers as if it had read it all."""

import contextlib
import re

import msgspec

from untildone.core.events import Progress
from untildone.core.messages import AssistantMessage, Request
from untildone.core.protocols import Emit
from untildone.core.text import estimate_tokens
from untildone.models.chat import ChatModel
from untildone.models.draft import Draft
from untildone.models.faults import Fault

PORT = 11434
_ADVICE = "Start Ollama with a higher OLLAMA_CONTEXT_LENGTH, such as 32768."
_ROOMY = 16_384
_SHORTEST_CUT = 1000  # half of the smallest context that Ollama has had by default
_USUAL_LIMITS = tuple(2**power for power in range(10, 19))
_WORD = re.compile(r"[^\W_]+")


class _Loaded(msgspec.Struct):
    name: str = ""
    context_length: int = 0


class _Running(msgspec.Struct):
    models: list[_Loaded]


class OllamaModel(ChatModel):
    _served: int | None = None  # the context that the server gave this model; 0 if it does not say

    @property
    def context(self) -> int | None:
        return min(filter(None, (super().context, self._served)), default=None)

    async def inspect(self, draft: Draft, emit: Emit) -> None:
        # A model's context is known only once it is loaded, and changes when the server restarts.
        if self._served != 0:
            before, self._served = self._served, await self._loaded_context()
            if self._served != before and 0 < self._served < _ROOMY:
                size = f"{self._served:,} tokens"
                emit(Progress(f"{self.name} has a context of only {size} here. {_ADVICE}"))
        read = draft.usage.input_tokens if draft.usage else 0
        if read >= _SHORTEST_CUT and _is_cut(draft.request, read, self._served):
            fault = Fault(
                f"Ollama read only {read:,} tokens of the prompt, and dropped the rest. {_ADVICE}",
                code="context_length_exceeded",
            )
            emit(Progress(str(fault)))
            raise fault

    async def _loaded_context(self) -> int:
        listing = await self._endpoint.get(self.url.rpartition("/v1/")[0] + "/api/ps")
        with contextlib.suppress(msgspec.DecodeError):
            for each in msgspec.json.decode(listing, type=_Running).models:
                if each.name.lower() in (self.name.lower(), f"{self.name.lower()}:latest"):
                    return max(each.context_length, 0)
        return 0


def _is_cut(request: Request, read: int, context: int) -> bool:
    """Thoughts and calls are not counted, as some chat templates leave them out."""
    said = (
        m.text if isinstance(m, AssistantMessage) else str(m.parts[0]) for m in request.messages
    )
    text = " ".join((request.system, *said, *(tool.description for tool in request.tools)))
    # A word takes a token at least. And a cut prompt fills the context or half of it, give or
    # take a few tokens.
    limits = (context, context // 2) if context else _USUAL_LIMITS
    at_a_limit = any(abs(read - limit) <= 8 for limit in limits)
    return len(_WORD.findall(text)) > read or (at_a_limit and estimate_tokens(text) > read * 1.5)
