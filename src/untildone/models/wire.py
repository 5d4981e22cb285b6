"""A model behind HTTP: what the three wire protocols share, retries above all."""

import asyncio
import math
import os
import random
from abc import ABC, abstractmethod
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar
from urllib.parse import urlsplit

import msgspec
from msgspec import structs

from untildone.core import secrets
from untildone.core.budget import Usage
from untildone.core.errors import ContextOverflow, ModelError, SetupError
from untildone.core.events import Progress, Voided
from untildone.core.messages import AssistantMessage, Json, Reply, Request
from untildone.core.protocols import Emit
from untildone.core.settings import MODEL_SETTINGS, ModelSettings
from untildone.models.draft import Draft
from untildone.models.encoding import encode, merged, own
from untildone.models.faults import Fault, NoTools
from untildone.models.prices import cost_of
from untildone.models.providers import PROVIDERS, key_variables, kind_of

if TYPE_CHECKING:
    from untildone.models.transport import Endpoint

TRIES = 6
TRIES_AT_A_NEW_ADDRESS = 2  # one that has never answered is more likely wrong than down
FIRST_PAUSE = 0.5
LONGEST_RETRY_AFTER = 120
STALL_SECONDS = 300
_SENT = [name for name, (_, setting) in MODEL_SETTINGS.items() if setting.sent]
_WARMER = 0.3


class WireModel(ABC):
    path: ClassVar[str]
    draft: ClassVar[type[Draft]]
    # What a request can do without, each with the words by which a server refuses it.
    dispensable: ClassVar[dict[str, str]]

    def __init__(
        self, settings: ModelSettings, url: str, key: str = "", *, stall: float | None = None
    ) -> None:
        secrets.remember(key)
        parts = urlsplit(url)
        path = parts.path.rstrip("/").removesuffix(self.path) + self.path
        self.settings = settings
        self.name = settings.spec.partition(":")[2] or settings.spec
        self.url = parts._replace(path=path).geturl()
        self.provider = PROVIDERS.get(kind_of(settings.spec), PROVIDERS["compatible"])
        self._refused: frozenset[str] = frozenset()
        self._key = key
        self._stall = stall or _stall_seconds()
        self._has_answered = False

    @abstractmethod
    def headers(self, key: str) -> dict[str, str]: ...

    @abstractmethod
    def fields(self, request: Request, stop: list[str] | None) -> Json:
        """The body, in which a null stands for a field that is left out."""

    @property
    def context(self) -> int | None:
        return self.settings.context

    def cost(self, usage: Usage) -> float | None:
        return cost_of(self.settings, usage)

    def body(self, request: Request, extra: Json | None = None) -> Json:
        return msgspec.json.decode(self._encoded(request, extra), type=Json)

    async def reply(self, request: Request, emit: Emit, extra: Json | None = None) -> Reply:
        spent: Usage | None = None  # with the tries that failed, as far as the server reports it
        failures = 0
        while True:
            body = self._encoded(request, extra)
            draft = self.draft(self.settings.spec, request, emit)
            try:
                await self._endpoint.stream(body, draft)
                reply = draft.reply()
                break
            except Fault as fault:
                self._has_answered |= fault.kind != "unreachable"
                if fault.kind == "bad_reply":
                    reply = Reply(AssistantMessage(), problem=f"Your reply was rejected: {fault}")
                    break
                spent = self._with_usage_of(draft, spent)
                if feature := self._give_up(fault, request, extra, body):
                    if draft.has_spoken:
                        emit(Voided(fault.told))
                    emit(Progress(f"{self.settings.spec} goes on without {feature}. {fault.told}"))
                    continue
                failures += 1
                pause = self._pause(fault, failures)
                emit(Voided(f"{fault.told} Trying again in {pause:.1f} s."))
            await asyncio.sleep(pause)
        self._has_answered = True
        usage = self._with_usage_of(draft, spent) if draft.usage else None
        return structs.replace(reply, usage=usage)

    def has(self, feature: str) -> bool:
        return feature not in self._refused

    @property
    def dialect(self) -> str:
        """Names all that a message's encoding depends on."""
        return " ".join((self.settings.spec, *sorted(self._refused)))

    def as_received(
        self, message: AssistantMessage, name: str, call_type: str, calls: list[Json]
    ) -> list[Json] | None:
        """The parts of a reply in their order, reasoning included, with `calls` in their places."""
        parts = own(message.extra, self.settings.spec).get(name)
        if not parts or not self.has("earlier reasoning"):
            return None
        if sum(part["type"] == call_type for part in parts) != len(calls):
            return None
        unplaced = iter(calls)
        return [part | next(unplaced) if part["type"] == call_type else part for part in parts]

    def temperature(self, request: Request) -> float | None:
        chosen = self.settings.temperature
        if chosen is None or not self.has("temperature"):
            return None
        return max(chosen, min(round(chosen + _WARMER * request.variation, 2), 1.0))

    def max_output(self, request: Request) -> int | None:
        return min(filter(None, (request.max_output, self.settings.max_output)), default=None)

    def _encoded(self, request: Request, extra: Json | None) -> bytes:
        more = dict(extra or {})
        fields = self.fields(request, more.pop("stop", None))
        fields |= {name: getattr(self.settings, name) for name in _SENT}
        body = {name: value for name, value in fields.items() if value is not None}
        return encode(merged(merged(body, self.settings.extra_body), more))

    def _give_up(self, fault: Fault, request: Request, extra: Json | None, sent: bytes) -> str:
        """Do without what the fault blames from now on, and name it, if the request had any."""
        blamed = [name for name, words in self.dispensable.items() if fault.blames(words)]
        for feature in blamed:
            before, self._refused = self._refused, self._refused | {feature}
            if self._encoded(request, extra) != sent:
                return feature
            self._refused = before
        return ""

    @cached_property
    def _endpoint(self) -> "Endpoint":
        # aiohttp is slow to import, and a command that only reads the journal never needs it.
        from untildone.models.transport import Endpoint

        variable = key_variables(self.settings)[0]
        if not self._key and self.provider.hosted and not self.settings.base_url:
            raise ModelError(f"{self.settings.spec} needs a key. Set {variable}.")
        if not (self._key.isascii() and self._key.isprintable()):
            raise ModelError(f"{variable} holds characters that no key has. Set it again.")
        limit = self.settings.concurrency or self.provider.concurrency
        return Endpoint(self.url, self.headers(self._key), limit, self._stall)

    def _with_usage_of(self, draft: Draft, spent: Usage | None) -> Usage | None:
        if (usage := draft.usage) is None:
            return spent
        if usage.usd is None or self.settings.price:
            output = usage.output_tokens + draft.unlisted_tokens
            usd = self.cost(structs.replace(usage, output_tokens=output))
            usage = structs.replace(usage, usd=usd)
        return spent + usage if spent else usage

    def _pause(self, fault: Fault, failures: int) -> float:
        """Seconds until the next try. Raises when there is to be none."""
        tries = {"passing": TRIES, "unreachable": TRIES_AT_A_NEW_ADDRESS}.get(fault.kind, 1)
        if fault.kind == "unreachable" and self._has_answered:
            tries = TRIES
        if failures >= tries or (fault.retry_after or 0) > LONGEST_RETRY_AFTER:
            raise self._error(fault, failures) from None
        jitter = random.uniform(0.5, 1.0)
        if fault.retry_after is not None:
            return fault.retry_after + jitter * FIRST_PAUSE / 2
        return jitter * FIRST_PAUSE * 2.0 ** (failures - 1)

    def _error(self, fault: Fault, failures: int) -> ModelError:
        spec, url, said = self.settings.spec, self.url.partition("?")[0], fault.told
        variable = key_variables(self.settings)[0]
        match fault.kind:
            case "overflow":
                return ContextOverflow(str(fault))
            case "no_tools":
                return NoTools(f"{spec} cannot call tools. Use --protocol react. {said}")
            case "key" if self._key:
                return ModelError(f"{url} does not accept the key. Check {variable}. {said}")
            case "key":
                return ModelError(f"{url} needs a key. Set {variable}. {said}")
            case "not_found":
                return ModelError(
                    f"{url} has no model {self.name}, or is no such API. Check the model's name, "
                    f"and the address (most end in /v1). {said}"
                )
            case "unreachable":
                return ModelError(
                    f"Cannot reach {url}: {fault}. Check the address, and that the server is up."
                )
            case "passing" if (fault.retry_after or 0) > LONGEST_RETRY_AFTER:
                wait = f"{fault.retry_after:,.0f} s"
                return ModelError(f"{spec} asks for a wait of {wait}. Resume the run then. {said}")
            case "passing":
                return ModelError(f"{spec} failed {failures} times. Resume the run later. {said}")
        return ModelError(f"{url} refused the request for {self.name}. {said}")


def _stall_seconds() -> float:
    given = os.environ.get("UNTILDONE_STALL_SECONDS") or STALL_SECONDS
    try:
        if 0 < float(given) < math.inf:
            return float(given)
    except ValueError:
        pass
    raise SetupError(f"UNTILDONE_STALL_SECONDS must be a number above 0, not {given!r}.")
