"""From settings to a model. Nothing here touches the network."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal
from urllib.parse import urlsplit
from weakref import WeakKeyDictionary

import msgspec
from msgspec import structs

from untildone.core.budget import Usage
from untildone.core.errors import SetupError
from untildone.core.messages import Json, Request
from untildone.core.protocols import Model
from untildone.core.settings import ModelSettings
from untildone.models.credentials import Credentials, credentials_for
from untildone.models.providers import PROVIDERS, address_of, kind_of, provider_of

if TYPE_CHECKING:
    from untildone.models.wire import WireModel

_given: WeakKeyDictionary[Model, dict[str, Any]] = WeakKeyDictionary()


def default_spec() -> str:
    return os.environ.get("UNTILDONE_MODEL", "").strip() or "local"


def default_settings() -> ModelSettings:
    """The environment's address is for its own model alone, so no other's key is sent there."""
    spec, address = default_spec(), os.environ.get("UNTILDONE_BASE_URL", "").strip()
    return ModelSettings(spec, address if address and kind_of(spec) != "local" else None)


def chosen(
    spec: str | None, given: Mapping[str, Any], stored: ModelSettings | None
) -> ModelSettings:
    """What a user gave, over the settings of an agent file or a stored run."""
    if not spec:
        stored = stored or default_settings()
        spec = stored.spec
    if stored is None or spec.partition(":")[0] != stored.spec.partition(":")[0]:
        stored = ModelSettings(spec)  # one provider's address must not get another's key
    elif spec != stored.spec:
        stored = structs.replace(stored, spec=spec, price=None, context=None)
    return stored.updated(given)


def connect(
    settings: ModelSettings, api_key: str | None = None, headers: Mapping[str, str] | None = None
) -> Model:
    _check(settings)
    credentials = credentials_for(settings, api_key, headers)
    if kind_of(settings.spec) == "local":
        from untildone.models import embedded

        if api_key or headers:
            raise SetupError("The local model takes no api_key or headers. Name a PROVIDER:NAME.")
        return embedded.connect(settings)
    model = _with_protocol(_wire_model(settings, credentials))
    if api_key is not None or headers is not None:
        _given[model] = {"api_key": api_key, "headers": headers and dict(headers)}
    return model


def credentials_of(model: Model) -> dict[str, Any]:
    """The `api_key` and `headers` that it was given, to connect to the same server again."""
    return next((given for each, given in _given.items() if each is model), {})


def connect_judge(
    worker: ModelSettings,
    spec: str | None,
    base_url: str | None,
    api_key: str | None = None,
    headers: Mapping[str, str] | None = None,
) -> Model:
    """`api_key` and `headers` are the worker's, and go to no other server than its own.

    A judge without a known price takes the worker's, as no flag gives it one of its own.
    """
    settings = _judge_settings(worker, spec or worker.spec, base_url)
    if not same_server(settings, worker):
        api_key = headers = None
    judge = connect(settings, api_key, headers)
    if worker.price and (settings.spec == worker.spec or judge.cost(Usage()) is None):
        return connect(structs.replace(settings, price=worker.price), api_key, headers)
    return judge


def same_server(one: ModelSettings, other: ModelSettings) -> bool:
    if (kind := kind_of(one.spec)) != kind_of(other.spec) or kind not in PROVIDERS:
        return False
    usual = PROVIDERS[kind].url or ""
    return _origin(one.base_url or usual) == _origin(other.base_url or usual)


def _with_protocol(native: "WireModel") -> Model:
    if native.settings.protocol == "react":
        from untildone.models.react import ReAct

        return ReAct(native, steering="stop")
    from untildone.models.fallback import NativeOrReAct

    return native if native.settings.protocol == "native" else NativeOrReAct(native)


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
    native = _wire_model(settings, Credentials())
    if protocol == "react":
        from untildone.models.react import rewritten

        return native.body(*rewritten(request, "stop"))
    return native.body(request)


def _wire_model(settings: ModelSettings, key: Credentials) -> "WireModel":
    url = address_of(settings)
    match provider_of(settings.spec).wire:
        case "chat":
            from untildone.models import ollama
            from untildone.models.chat import ChatModel

            is_ollama = kind_of(settings.spec) == "ollama" or urlsplit(url).port == ollama.PORT
            return (ollama.OllamaModel if is_ollama else ChatModel)(settings, url, key)
        case "responses":
            from untildone.models.responses import ResponsesModel

            return ResponsesModel(settings, url, key)
        case "messages":
            from untildone.models.messages import MessagesModel

            return MessagesModel(settings, url, key)


def _check(settings: ModelSettings) -> None:
    settings.updated({})  # raises for a value out of range
    if kind_of(settings.spec) == "local" and settings.base_url:
        raise SetupError(
            "The local model has no address. To use that server, name its model too: "
            "--model compatible:NAME."
        )
