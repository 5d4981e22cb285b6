"""Models, by their spec."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from untildone.core.budget import Usage
from untildone.core.errors import ModelError
from untildone.core.messages import AssistantMessage, Reply, Request, ToolCall
from untildone.core.protocols import Model
from untildone.core.settings import MODEL_SETTINGS, ModelSettings
from untildone.models.factory import chosen as chosen
from untildone.models.factory import connect as connect
from untildone.models.factory import connect_judge as connect_judge
from untildone.models.factory import credentials_of as credentials_of
from untildone.models.factory import default_settings as default_settings
from untildone.models.factory import default_spec as default_spec
from untildone.models.factory import exact_request as exact_request
from untildone.models.factory import same_server as same_server

# All but `model` are for whoever implements the `Model` protocol.
__all__ = [
    "AssistantMessage",
    "ModelError",
    "ModelSettings",
    "Reply",
    "Request",
    "ToolCall",
    "Usage",
    "model",
]

_F = TypeVar("_F", bound=Callable[..., Any])


def takes_model_settings(function: _F) -> _F:
    """Shows a function's `**settings` as one argument for each, to `help` and to editors."""
    signature, defaults = inspect.signature(function), ModelSettings("")
    *named, _ = signature.parameters.values()
    for name, (kind, _) in MODEL_SETTINGS.items():
        only, default = inspect.Parameter.KEYWORD_ONLY, getattr(defaults, name)
        named.append(inspect.Parameter(name, only, default=default, annotation=kind))
    function.__signature__ = signature.replace(parameters=named)  # type: ignore[attr-defined]
    return function


@takes_model_settings
def model(
    spec: str,
    *,
    api_key: str | None = None,
    headers: Mapping[str, str] | None = None,
    **settings: Any,
) -> Model:
    """A model for `Agent(model=...)` or `Judge(model=...)`.

    Args:
        spec: `local`, or `PROVIDER:NAME`.
        api_key: In place of the provider's environment variable. It is never stored or shown.
        headers: Sent with every request. Their values are treated as keys.
        settings: Such as `base_url` and `temperature`. They are stored with the run, so put no
            key in `extra_body`.
    """
    return connect(ModelSettings(spec).updated(settings), api_key, headers)
