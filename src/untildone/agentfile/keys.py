"""The keys of an agent file, and what to say when one is wrong."""

from collections.abc import Collection
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from untildone.core.budget import Budget
from untildone.core.errors import SetupError
from untildone.core.messages import Json
from untildone.core.text import did_you_mean

Positive = Annotated[int, Meta(gt=0)]
Amount = Annotated[float, Meta(ge=0, le=1e9)]


class TimedCommand(Struct, frozen=True):
    command: str
    timeout: Annotated[float, Meta(gt=0, le=1e9)] = 600


class Keys(Struct, frozen=True):
    """They are named as the arguments of `Agent` and the flags are."""

    instructions: str | None = None
    model: str | None = None
    base_url: str | None = None
    protocol: Literal["auto", "native", "react"] = "auto"
    context: Positive | None = None
    price: tuple[Amount, Amount] | None = None
    temperature: Amount | None = None
    max_output: Positive | None = None
    reasoning_effort: str | None = None
    extra_body: Json | None = None
    concurrency: Positive | None = None
    judge_model: str | None = None
    judge_base_url: str | None = None
    tools: tuple[str, ...] | None = None
    mcp: Json = {}
    until: tuple[str, ...] = ()
    check: tuple[str | TimedCommand, ...] = ()
    budget: Budget = Budget()
    workspace: str | None = None
    protect: tuple[str, ...] = ()
    ask: tuple[str, ...] = ()
    allow_network: bool = False
    allow_read: tuple[str, ...] = ()
    allow_write: tuple[str, ...] = ()
    allow_env: tuple[str, ...] = ()
    allow_hosts: tuple[str, ...] = ()


_TOP = Keys.__struct_fields__
_LIMITS = Budget.__struct_fields__
_LISTS = (
    *("tools", "until", "check", "protect", "ask"),
    *("allow_read", "allow_write", "allow_env", "allow_hosts"),
)
_SPELLINGS = {"mcpServers": "mcp", "allow_host": "allow_hosts"}
# Words of the flags and of other tools, whose spelling is no guide to ours.
_MEANT = {
    "cost": "usd",
    "time": "seconds",
    "timeout": "seconds",
    "prompt": "instructions",
    "system": "instructions",
    "system_prompt": "instructions",
    "criteria": "until",
    "limits": "budget",
    "mcp_servers": "mcp",
}
_IN_TOML_WORDS = {"$.": "", " | null": "", "`object`": "`table`", "`str`": "`string`"}


def read_keys(config: Json) -> Keys:
    given: Json = {}
    for written, value in config.items():
        key = _SPELLINGS.get(snake := written.replace("-", "_"), snake)
        if key not in _TOP:
            raise SetupError(f"There is no key {written!r}.{_top_level_hint(key)}")
        if key in given:
            raise SetupError(f"{key} is given twice, once as {written}. Keep one.")
        given[key] = [value] if key in _LISTS and isinstance(value, str | dict) else value
    _require_known("budget", given.get("budget"), _LIMITS)
    for check in given["check"] if isinstance(given.get("check"), list) else ():
        _require_known("check", check, TimedCommand.__struct_fields__)
    if isinstance(given.get("price"), str):  # as the flag takes it
        given["price"] = [part.strip() for part in given["price"].split(",")]
    try:
        return msgspec.convert(given, Keys, strict=False)
    except msgspec.ValidationError as error:
        message = str(error)
        for theirs, ours in _IN_TOML_WORDS.items():
            message = message.replace(theirs, ours)
        hint = " Use auto, native or react." if message.endswith("`protocol`") else ""
        raise SetupError(f"{message}.{hint}") from None


def _top_level_hint(key: str) -> str:
    if (limit := _meant(key)) in _LIMITS:
        return f" Did you mean {limit}, under [budget]?"
    return did_you_mean(_MEANT.get(key, key), _TOP) or f" The keys are: {', '.join(_TOP)}."


def _require_known(name: str, table: Any, known: Collection[str]) -> None:
    for key in table if isinstance(table, dict) else ():
        if key in _TOP:
            raise SetupError(f"{key} is under [{name}]. Move it above the first [table].")
        if key not in known:
            hint = did_you_mean(_meant(key), known) or f" Its keys are: {', '.join(known)}."
            raise SetupError(f"[{name}] has no key {key!r}.{hint}")


def _meant(key: str) -> str:
    word = key.lower().replace("-", "_")
    return _MEANT.get(word.removeprefix("max_"), word.removeprefix("max_"))
