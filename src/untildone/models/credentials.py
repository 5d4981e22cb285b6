"""A server's key and headers, given in Python or in the environment. Neither is stored or shown."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from untildone.core import secrets
from untildone.core.errors import SetupError
from untildone.core.settings import ModelSettings
from untildone.models.providers import KEY_VARIABLES, key_variables

_KEY_HEADERS = {"authorization", "api-key", "x-api-key"}
_SECRET_NAME = re.compile("key|token|secret|auth|cookie", re.IGNORECASE)
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)


@dataclass(frozen=True, repr=False)
class Credentials:
    key: str = ""
    headers: Mapping[str, str] = field(default_factory=dict)
    source: str = ""  # where the user sets the key, for error messages


def credentials_for(
    settings: ModelSettings, api_key: str | None, headers: Mapping[str, str] | None
) -> Credentials:
    """What is given replaces what the environment has."""
    # A tool may come upon any provider's key, and not only the one in use.
    for name in KEY_VARIABLES:
        secrets.remember(os.environ.get(name, "").strip())
        others = _headers_in(_header_variable(name)).items()
        _remember({header: value for header, value in others if _SECRET_NAME.search(header)})
    variables, place = key_variables(settings), "headers"
    if not isinstance(api_key, str | None) or not isinstance(headers, Mapping | None):
        raise SetupError("api_key must be a string, and headers a dict of strings.")
    if headers is None:
        headers = _headers_in(place := _header_variable(variables[0]))
    for number, (name, value) in enumerate(headers.items(), 1):
        is_text = isinstance(name, str) and isinstance(value, str)
        if not (is_text and _HEADER_NAME.fullmatch(name) and is_sendable(value.strip())):
            # Not even its name is shown, since a misplaced key may be what stands there.
            raise SetupError(
                f"Entry {number} of {place} is no HTTP header. Give a name and a value in ASCII"
                + ("." if place == "headers" else ", as one `Name: value` on each line.")
            )
    _remember(headers)
    keys = [os.environ.get(name, "") for name in variables] if api_key is None else [api_key]
    if api_key is None and _KEY_HEADERS & {name.lower() for name in headers}:
        keys = []  # the environment's key is for another service, such as OpenAI's beside Azure's
    key = next(filter(None, map(str.strip, keys)), "")
    secrets.remember(key)
    source = variables[0] if api_key is None else "api_key"
    return Credentials(key, {name: value.strip() for name, value in headers.items()}, source)


def is_sendable(value: str) -> bool:
    return value.isascii() and value.isprintable()


def _header_variable(key_variable: str) -> str:
    """Headers go where the key goes. OpenAI's and Anthropic's SDKs read the same names."""
    return key_variable.replace("_API_KEY", "_CUSTOM_HEADERS")


def _headers_in(variable: str) -> dict[str, str]:
    lines = (line.partition(":") for line in os.environ.get(variable, "").splitlines())
    return {name.strip() if colon else "": value for name, colon, value in lines if name or colon}


def _remember(headers: Mapping[str, str]) -> None:
    for value in map(str.strip, headers.values()):
        secrets.remember(value)
        secrets.remember(re.sub(r"(?i)^(bearer|basic|token|api-?key) +", "", value))
