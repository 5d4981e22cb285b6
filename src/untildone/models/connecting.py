"""From settings to a model. Nothing here touches the network."""

import math
import os
from typing import TYPE_CHECKING, Literal

import msgspec
from msgspec import structs

from untildone.core.budget import Usage
from untildone.core.errors import SetupError
from untildone.core.messages import Json, ModelSettings, Request
from untildone.core.protocols import Model
from untildone.models.providers import PROVIDERS, address_of, key_of, kind_of, provider_of

if TYPE_CHECKING:
    from untildone.models.wire import WireModel


def default_spec() -> str:
    return os.environ.get("UNTILDONE_MODEL", "").strip() or "local"


def connect(settings: ModelSettings) -> Model:
    _check(settings)
    key = key_of(settings)
    if kind_of(settings.spec) == "local":
        from untildone.models import embedded

        return embedded.connect(settings)
    native = _wire_model(settings, key)
    if settings.protocol == "react":
        from untildone.models.react import ReAct

        return ReAct(native, steering="stop")
    from untildone.models.fallback import NativeOrReAct

    return native if settings.protocol == "native" else NativeOrReAct(native)


def connect_judge(worker: ModelSettings, spec: str | None, base_url: str | None) -> Model:
    """A judge without a known price takes the worker's, as no flag gives it one of its own."""
    settings = _judge_settings(worker, spec or worker.spec, base_url)
    judge = connect(settings)
    if worker.price and (settings.spec == worker.spec or judge.cost(Usage()) is None):
        return connect(structs.replace(settings, price=worker.price))
    return judge


def _judge_settings(worker: ModelSettings, spec: str, base_url: str | None) -> ModelSettings:
    if kind_of(spec) != kind_of(worker.spec):
        return ModelSettings(spec, base_url)
    if base_url and _origin(base_url) != _origin(worker.base_url or ""):
        # Two `compatible:` servers may belong to two providers.
        return ModelSettings(spec, base_url, judge_key=kind_of(spec) == "compatible")
    same = worker if spec == worker.spec else ModelSettings(spec, concurrency=worker.concurrency)
    return structs.replace(same, base_url=base_url or worker.base_url)


def _origin(url: str) -> list[str]:
    return url.strip().lower().split("/")[:3]


def exact_request(
    settings: ModelSettings, request: Request, protocol: Literal["native", "react"]
) -> Json:
    """The body that is sent for a request."""
    if kind_of(settings.spec) == "local":
        from untildone.models import embedded

        return embedded.exact_request(settings, request, protocol)
    if kind_of(settings.spec) not in PROVIDERS:  # a scripted model, or the user's own
        return dict(msgspec.to_builtins(request))
    native = _wire_model(settings, "")
    if protocol == "react":
        from untildone.models.react import rewritten

        return native.body(*rewritten(request, "stop"))
    return native.body(request)


def _wire_model(settings: ModelSettings, key: str) -> "WireModel":
    url = address_of(settings)
    match provider_of(settings.spec).wire:
        case "chat":
            from untildone.models.chat import ChatModel

            return ChatModel(settings, url, key)
        case "responses":
            from untildone.models.responses import ResponsesModel

            return ResponsesModel(settings, url, key)
        case "messages":
            from untildone.models.messages import MessagesModel

            return MessagesModel(settings, url, key)


def _check(settings: ModelSettings) -> None:
    try:
        msgspec.convert(msgspec.to_builtins(settings), ModelSettings)
    except (msgspec.ValidationError, TypeError) as error:
        raise SetupError(f"A model setting is wrong: {error}.") from None
    for name in ("context", "max_output", "concurrency"):
        if (value := getattr(settings, name)) is not None and value < 1:
            raise SetupError(f"The model's {name} must be a whole number above 0, not {value}.")
    if not 0 <= (settings.temperature or 0) < math.inf:
        raise SetupError(f"The temperature must be 0 or more, not {settings.temperature}.")
    if settings.price and not all(0 <= usd < math.inf for usd in structs.astuple(settings.price)):
        raise SetupError("A price is two numbers of 0 or more: USD per million tokens, in and out.")
    if kind_of(settings.spec) == "local" and settings.base_url:
        raise SetupError(
            "The local model has no address. To use that server, name its model too: "
            "--model compatible:NAME."
        )
