"""The `local` model: chat completions from our own server, on a slot that knows the prompt."""

from pathlib import Path
from typing import Literal

from msgspec import structs

from untildone.core.budget import Usage
from untildone.core.errors import ModelError
from untildone.core.messages import Json, Reply, Request, UserMessage
from untildone.core.protocols import Emit, Model
from untildone.core.settings import ModelSettings
from untildone.core.text import as_json, digest, estimate_tokens, message_tokens
from untildone.core.threads import in_thread
from untildone.models.chat import ChatModel
from untildone.models.embedded import bounds, prefixes
from untildone.models.embedded.engine import Engine, engine_for, from_thread
from untildone.models.embedded.server import Server
from untildone.models.embedded.slots import Need
from untildone.models.embedded.sources import on_disk, source_of
from untildone.models.embedded.special import special_tokens
from untildone.models.fallback import NativeOrReAct
from untildone.models.react import ReAct, rewritten
from untildone.models.react.examples import WAY_OUT, is_code_task

CONTEXT = 8192
WORKERS = 4
MAX_OUTPUT = 2048
_USUAL_OUTPUT = 300
_STALL_SECONDS = 3600  # a CPU reads a full context for minutes, in silence
# From Qwen3's card, which warns that at temperature 0 it repeats itself without end.
_QWEN3 = {"temperature": 0.7, "top_p": 0.8, "top_k": 20, "min_p": 0, "presence_penalty": 1.5}
_QWEN3_THINKING = _QWEN3 | {"temperature": 0.6, "top_p": 0.95}


class LocalModel:
    """Starts nothing until its first reply."""

    def __init__(self, settings: ModelSettings) -> None:
        self._source = source_of(settings.spec)
        if isinstance(self._source, Path):  # a run may be resumed from another folder
            settings = structs.replace(settings, spec=f"local:{self._source}")
        self.settings = settings
        self._engine: Engine | None = None

    @property
    def context(self) -> int:
        asked = self.settings.context or CONTEXT
        return min(asked, self._engine.server.context) if self._engine else asked

    def cost(self, usage: Usage) -> float:
        price = self.settings.price
        if price is None:
            return 0.0
        return (usage.input_tokens * price.input + usage.output_tokens * price.output) / 1e6

    async def started(self, emit: Emit) -> Engine:
        if self._engine is None or not self._engine.server.running:
            context, workers = (
                self.settings.context or CONTEXT,
                self.settings.concurrency or WORKERS,
            )
            self._engine = await engine_for(self._source, context, workers, emit)
        return self._engine

    async def reply(self, request: Request, emit: Emit, extra: Json | None = None) -> Reply:
        if any(isinstance(m, UserMessage) and (m.images or m.files) for m in request.messages):
            raise ModelError(
                "The local model reads only text, so it cannot take a picture or a document. "
                "Start again without the attachment, or with a --model that can read it."
            )
        engine = await self.started(emit)
        server, request = engine.server, engine.special.neutralised(request)
        react = self._uses_react(request, server)
        opening = structs.replace(request, messages=(_blank_task(request),), variation=0)
        chat = _Chat(self.settings, engine.model, server.url, server.key)
        need = _need(request, react)
        async with engine.slots.take(need) as slot:
            if slot.prefix != need.prefix:
                body, report = chat.body_of(opening, react), from_thread(emit)
                await in_thread(
                    lambda: prefixes.load(server, slot.number, engine.identity, body, report)
                )
                engine.slots.loaded(slot, need.prefix)
            chat.slot = slot.number
            try:
                if react:
                    reply = await ReAct(chat, "grammar").reply(request, emit)
                else:
                    reply = await chat.reply(request, emit, extra)
            except ModelError as error:
                if server.running:
                    raise
                raise ModelError(
                    "The local model's process has ended, most likely for lack of memory. "
                    "Resume the run, with a lower --context if it happens again."
                ) from error
        return structs.replace(reply, message=engine.special.restored(reply.message))

    def _uses_react(self, request: Request, server: Server) -> bool:
        if request.tools and self.settings.protocol == "native" and not server.takes_tools:
            raise ModelError(
                f"{self.settings.spec} cannot call tools itself. Use --protocol react."
            )
        return bool(request.tools) and (self.settings.protocol == "react" or not server.takes_tools)


class _Chat(ChatModel):
    def __init__(self, settings: ModelSettings, model: Path | None, url: str, key: str) -> None:
        self._thinks = settings.reasoning_effort not in (None, "none")
        sampling: Json = {"temperature": 0.0}  # a small model errs least so; repeats warm it
        if model and "qwen3" in model.name.lower():
            sampling = dict(_QWEN3_THINKING if self._thinks else _QWEN3)
        temperature, top_p = sampling.pop("temperature"), sampling.pop("top_p", None)
        settings = structs.replace(
            settings,
            temperature=temperature if settings.temperature is None else settings.temperature,
            top_p=top_p if settings.top_p is None else settings.top_p,
            extra_body=sampling | (settings.extra_body or {}),
            max_output=settings.max_output or MAX_OUTPUT,
        )
        super().__init__(settings, url, key, stall=_STALL_SECONDS)
        self.slot: int | None = None

    def fields(self, request: Request, stop: list[str] | None) -> Json:
        fields = super().fields(request, stop)
        if request.schema and fields["response_format"]:
            limits = bounds.VERDICT if request.purpose == "judge" else bounds.ANSWER
            schema = bounds.bounded(request.schema, limits)
            fields["response_format"] = {"type": "json_schema", "json_schema": {"schema": schema}}
        template = {"enable_thinking": self._thinks}
        return fields | {"id_slot": self.slot, "chat_template_kwargs": template}

    def body_of(self, request: Request, react: bool) -> Json:
        return self.body(*rewritten(request, "grammar")) if react else self.body(request)


def _blank_task(request: Request) -> UserMessage:
    """It stands for any task that is shown the same examples."""
    return UserMessage(prefixes.TASK, briefings=(WAY_OUT,) * is_code_task(request.messages))


def _need(request: Request, react: bool) -> Need:
    sent = rewritten(request, "none")[0] if react else request
    tokens = estimate_tokens(sent.system + as_json(sent.tools)) + _USUAL_OUTPUT
    return Need(
        digest(request.system, request.tools, request.schema, react, _blank_task(request)),
        digest(request.messages[:1]),
        tokens + sum(map(message_tokens, sent.messages)),
        aside=request.purpose != "work",
    )


def connect(settings: ModelSettings) -> Model:
    model = LocalModel(settings)
    if settings.protocol != "auto":
        return model
    return NativeOrReAct(model, lambda: LocalModel(structs.replace(settings, protocol="react")))


async def server_for(settings: ModelSettings) -> Server:
    """The server that these settings use, started if need be. It has a `url` and a `key`."""
    return (await LocalModel(settings).started(lambda event: None)).server


def exact_request(
    settings: ModelSettings, request: Request, protocol: Literal["native", "react"]
) -> Json:
    """The body that is sent for a request, but for the number of its slot."""
    if model := on_disk(source_of(settings.spec)):
        request = special_tokens(model).neutralised(request)
    return _Chat(settings, model, "http://127.0.0.1/v1", "").body_of(request, protocol == "react")
