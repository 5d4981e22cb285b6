"""A model behind HTTP: what the three wire protocols share, retries above all."""

import asyncio
import math
import os
import random
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar
from urllib.parse import urlsplit

import msgspec
from msgspec import structs

from untildone.core import secrets
from untildone.core.budget import Usage
from untildone.core.errors import ContextOverflow, ModelError, SetupError
from untildone.core.events import Progress, Voided
from untildone.core.messages import (
    AssistantMessage,
    Json,
    Part,
    Reply,
    Request,
    ToolMessage,
    UserMessage,
)
from untildone.core.protocols import Emit
from untildone.core.settings import MODEL_SETTINGS, ModelSettings
from untildone.core.text import digest
from untildone.models.credentials import Credentials, is_sendable
from untildone.models.draft import Draft
from untildone.models.encoding import as_labelled, encode, forget, merged, own
from untildone.models.faults import GARBLED, Fault, NoTools
from untildone.models.prices import context_of, cost_of
from untildone.models.providers import PROVIDERS, key_variables, kind_of
from untildone.models.refusals import ATTACHMENT, attached_to, named, suspects, user_attachments

if TYPE_CHECKING:
    from untildone.models.transport import Endpoint

OUTAGE_SECONDS = 900
TRIES = 6  # for what is no outage: a reply that breaks after it began is paid for each time
TRIES_AT_A_NEW_ADDRESS = 2  # one that has never answered is more likely wrong than down
FIRST_PAUSE = 0.5
LONGEST_PAUSE = 30
STALL_SECONDS = 300
_SENT = [name for name, (_, setting) in MODEL_SETTINGS.items() if setting.sent]
_WARMER = 0.3
_LEFT_OUT = "\n[The result has {}, which this model cannot be shown.]"


@dataclass
class _Tries:
    """The tries of one request that have failed."""

    failed: int = 0
    broken: int = 0  # those in which a reply had begun
    waited: float = 0
    since: float | None = None
    given_up: set[str] = field(default_factory=set)  # features and digests

    def count(self, *, broken: bool) -> None:
        now = asyncio.get_running_loop().time()
        self.since = now if self.since is None else self.since
        self.failed, self.broken = self.failed + 1, self.broken + broken
        self.waited = max(self.waited, now - self.since)  # a stalled try takes time too


class WireModel(ABC):
    path: ClassVar[str]
    draft: ClassVar[type[Draft]]
    # What a request can do without, each with the words by which a server refuses it.
    dispensable: ClassVar[dict[str, str]]

    def __init__(
        self,
        settings: ModelSettings,
        url: str,
        key: Credentials | str = "",
        *,
        stall: float | None = None,
    ) -> None:
        if isinstance(key, str):
            secrets.remember(key)
            key = Credentials(key, source=key_variables(settings)[0])
        parts = urlsplit(url)
        path = parts.path.rstrip("/").removesuffix(self.path) + self.path
        self.settings = settings
        self.name = settings.spec.partition(":")[2] or settings.spec
        self.url = parts._replace(path=path).geturl()
        self.provider = PROVIDERS.get(kind_of(settings.spec), PROVIDERS["compatible"])
        self._refused: frozenset[str] = frozenset()
        self._left_out: set[str] = set()  # digests of refused pictures, documents and reasoning
        self._credentials = key
        self._stall = stall or _seconds("UNTILDONE_STALL_SECONDS", STALL_SECONDS)
        self._outage = _seconds("UNTILDONE_OUTAGE_SECONDS", OUTAGE_SECONDS)

    @abstractmethod
    def headers(self, key: str) -> dict[str, str]: ...

    @abstractmethod
    def fields(self, request: Request, stop: list[str] | None) -> Json:
        """The body, in which a null stands for a field that is left out."""

    @property
    def context(self) -> int | None:
        return self.settings.context or context_of(self.settings)

    def cost(self, usage: Usage) -> float | None:
        return cost_of(self.settings, usage)

    def body(self, request: Request, extra: Json | None = None) -> Json:
        return msgspec.json.decode(self._encoded(request, extra), type=Json)

    async def reply(self, request: Request, emit: Emit, extra: Json | None = None) -> Reply:
        spent: Usage | None = None  # with the tries that failed, as far as the server reports it
        tries = _Tries()
        while True:
            body = self._encoded(request, extra)
            draft = self.draft(self.settings.spec, request, emit)
            try:
                await self._endpoint.stream(body, draft)
                reply = draft.reply()
                await self.inspect(draft, emit)
                break
            except Fault as fault:
                if fault.kind == "bad_reply":
                    reply = Reply(AssistantMessage(), problem=f"Your reply was rejected: {fault}")
                    break
                spent = self._with_usage_of(draft, spent)
                if draft.has_spoken:
                    emit(Voided(fault.told))
                began = draft.written > 0
                if not began and (what := self._give_up(fault, request, extra, body, tries)):
                    emit(Progress(f"{self.settings.spec} continues without {what}. {fault.told}"))
                    continue
                tries.count(broken=(began and not fault.is_outage) or fault.code == GARBLED)
                if (pause := self._pause(fault, request, tries)) is None:
                    # What was given up in vain was not the cause.
                    self._refused -= tries.given_up
                    self._left_out -= tries.given_up
                    forget(request.messages, self.dialect)
                    raise self._error(fault, request, tries) from None
                emit(Progress(f"Trying {self.settings.spec} again in {pause:.1f} s. {fault.told}"))
            tries.waited += pause
            await asyncio.sleep(pause)
        usage = self._with_usage_of(draft, spent) if draft.usage else None
        return structs.replace(reply, usage=usage)

    async def inspect(self, draft: Draft, emit: Emit) -> None:  # noqa: B027 - few need it
        """Raise `Fault` if a reply that came whole is not to be trusted."""

    def has(self, feature: str) -> bool:
        return feature not in self._refused

    @property
    def dialect(self) -> str:
        """Names all that a message's encoding depends on."""
        return " ".join((self.settings.spec, *sorted(self._refused)))

    def parts(self, message: UserMessage | ToolMessage) -> tuple[str, list[Part]]:
        """Its text and what is attached, with a note in place of what the server has refused."""
        attached = attached_to(message)
        if isinstance(message, UserMessage):
            return message.content, list(map(as_labelled, attached))
        left_out = [part for part in attached if self._is_left_out(part)]
        notes = "".join(_LEFT_OUT.format(named(part)) for part in left_out)
        return message.text + notes, [as_labelled(p) for p in attached if p not in left_out]

    def kept(self, extra: Json | None) -> Json:
        """What this model asked to get back, unless the server has refused it since."""
        return {} if extra and self._is_left_out(extra) else own(extra, self.settings.spec)

    def as_received(
        self, message: AssistantMessage, name: str, call_type: str, calls: list[Json]
    ) -> list[Json] | None:
        """The parts of a reply in their order, reasoning included, with `calls` in their places."""
        parts = self.kept(message.extra).get(name)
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

    def cache_key(self, request: Request) -> str | None:
        """The same for all steps of a conversation, so that they reach the same cache."""
        if request.purpose != "work" or not self.has("prompt caching"):
            return None
        return digest(request.system, *(first.text for first in request.messages[:1]))

    def max_output(self, request: Request) -> int | None:
        # Thinking counts towards the limit, and would use up the few tokens of a summary.
        is_free = request.purpose == "summary" and self.provider.hosted
        asked = None if is_free else request.max_output
        return min(filter(None, (asked, self.settings.max_output)), default=None)

    def _is_left_out(self, value: object) -> bool:
        return bool(self._left_out) and digest(value) in self._left_out

    def _encoded(self, request: Request, extra: Json | None) -> bytes:
        more = dict(extra or {})
        fields = self.fields(request, more.pop("stop", None))
        fields |= {name: getattr(self.settings, name) for name in _SENT}
        body = {name: value for name, value in fields.items() if value is not None}
        return encode(merged(merged(body, self.settings.extra_body), more))

    def _give_up(
        self, fault: Fault, request: Request, extra: Json | None, sent: bytes, tries: _Tries
    ) -> str:
        """Do without what the fault blames from now on, and name it, if the request had any."""
        for feature in (name for name, words in self.dispensable.items() if fault.blames(words)):
            before, self._refused = self._refused, self._refused | {feature}
            if self._encoded(request, extra) != sent:
                tries.given_up |= self._refused - before
                return feature
            self._refused = before
        for what, values in suspects(fault, request):
            if digests := set(map(digest, values)) - tries.given_up:
                self._left_out |= digests
                tries.given_up |= digests
                forget(request.messages, self.dialect)
                if self._encoded(request, extra) != sent:
                    return what
        return ""

    @cached_property
    def _endpoint(self) -> "Endpoint":
        # aiohttp is slow to import, and a command that only reads the journal never needs it.
        from untildone.models.transport import Endpoint

        given = self._credentials
        if self.provider.hosted and not (given.key or given.headers or self.settings.base_url):
            raise ModelError(f"{self.settings.spec} needs a key. Set {given.source}.")
        if not is_sendable(given.key):
            raise ModelError(f"{given.source} holds characters that no key has. Set it again.")
        limit = self.settings.concurrency or self.provider.concurrency
        return Endpoint(self.url, {**self.headers(given.key), **given.headers}, limit, self._stall)

    def _with_usage_of(self, draft: Draft, spent: Usage | None) -> Usage | None:
        if (usage := draft.usage) is None:
            return spent
        if usage.usd is None or self.settings.price:
            output = usage.output_tokens + draft.unlisted_tokens
            usd = self.cost(structs.replace(usage, output_tokens=output))
            usage = structs.replace(usage, usd=usd)
        return spent + usage if spent else usage

    def _pause(self, fault: Fault, request: Request, tries: _Tries) -> float | None:
        """Seconds until the next try, or None when there is to be none."""
        if fault.kind not in ("passing", "unreachable"):
            return None
        if fault.blames(ATTACHMENT) and user_attachments(request):
            return None
        # The embedded server is our own process, and does not come back by itself.
        may_return = self._endpoint.has_answered and kind_of(self.settings.spec) != "local"
        most = TRIES_AT_A_NEW_ADDRESS if fault.kind == "unreachable" else TRIES
        if tries.broken >= TRIES or (not may_return and tries.failed >= most):
            return None
        if max(tries.waited, fault.retry_after or 0) > self._outage:
            return None
        jitter = random.uniform(0.5, 1.0)
        pause = jitter * min(FIRST_PAUSE * 2.0 ** min(tries.failed - 1, 30), LONGEST_PAUSE)
        return max(pause, (fault.retry_after or 0) + jitter * FIRST_PAUSE / 2)

    def _error(self, fault: Fault, request: Request, tries: _Tries) -> ModelError:
        spec, url, said = self.settings.spec, self.url.partition("?")[0], fault.told
        given = self._credentials
        variable = given.source + (" and the headers" if given.headers else "")
        attachment = user_attachments(request)
        if attachment and fault.blames(ATTACHMENT):
            return ModelError(
                f"{spec} cannot read what is attached: {attachment}. Start without it, or resume "
                f"on a model that reads it. {said}"
            )
        match fault.kind:
            case "spent":
                return ModelError(
                    f"The quota or credit for {spec} is used up. Resume the run when there is "
                    f"more, or on another model. {said}"
                )
            case "overflow":
                return ContextOverflow(str(fault))
            case "no_tools":
                return NoTools(f"{spec} cannot call tools. Use --protocol react. {said}")
            case "key" if given.key or given.headers:
                return ModelError(f"{url} does not accept the key. Check {variable}. {said}")
            case "key":
                return ModelError(f"{url} needs a key. Set {variable}. {said}")
            case "not_found":
                return ModelError(
                    f"{url} has no model {self.name}, or is no such API. Check the model's name, "
                    f"and the address (most end in /v1). {said}"
                )
            case "unreachable" if tries.waited <= self._outage:
                return ModelError(
                    f"Cannot reach {url}: {fault}. Check the address, and that the server is up."
                )
            case "passing" if (fault.retry_after or 0) > self._outage:
                wait = f"{fault.retry_after:,.0f} s"
                return ModelError(f"{spec} asks for a wait of {wait}. Resume the run then. {said}")
            case "passing" | "unreachable":
                often = f"{tries.failed} times in {tries.waited:,.0f} s"
                return ModelError(f"{spec} failed {often}. Resume the run later. {said}")
        doubt = f" It may not read what is attached: {attachment}." if attachment else ""
        return ModelError(f"{url} refused the request for {self.name}.{doubt} {said}")


def _seconds(variable: str, default: float) -> float:
    given = os.environ.get(variable) or default
    try:
        if 0 < float(given) < math.inf:
            return float(given)
    except ValueError:
        pass
    raise SetupError(f"{variable} must be a number above 0, not {given!r}.")
