"""An agent in one TOML file. Its keys are the settings, and its paths start from its folder."""

import contextlib
import os
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import msgspec

from untildone import models
from untildone.agents.live import LiveAgent
from untildone.checks import checks_from
from untildone.core.budget import Budget
from untildone.core.errors import SetupError
from untildone.core.messages import Json
from untildone.core.protocols import Model
from untildone.core.settings import MODEL_SETTINGS, ModelSettings, is_list, settings_of
from untildone.core.text import did_you_mean
from untildone.spec.settings import AgentSettings, CheckSettings, Strategy, TimedCommand
from untildone.tools.configfile import read_config, require_plain_spaces

_SETTINGS = settings_of(AgentSettings) | settings_of(CheckSettings) | settings_of(Strategy)
_TOP = ("model", *MODEL_SETTINGS, *_SETTINGS, "mcp", "budget")
_LIMITS = Budget.__struct_fields__
_SPELLINGS = {"mcpServers": "mcp", "allow_host": "allow_hosts", "allow_domain": "allow_domains"}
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


class _OwnKeys(msgspec.Struct, frozen=True):
    """Those that are in no table of settings."""

    model: str | None = None
    mcp: Json = {}
    budget: Budget = Budget()


@dataclass(frozen=True)
class AgentFile:
    path: Path
    sha256: str = field(compare=False)
    model: ModelSettings | None  # None when the file says nothing about it
    settings: AgentSettings
    checks: CheckSettings
    strategy: Strategy
    own: _OwnKeys

    def agent(self, model: Model | None = None, settings: AgentSettings | None = None) -> LiveAgent:
        """With `model` and `settings` in place of the file's, if given."""
        model = model or models.connect(self.model or models.default_settings())
        with _naming(self.path):
            agent = LiveAgent.of(model, settings or self.settings)
            if self.own.mcp:
                from untildone.tools.mcp import McpServers

                servers = McpServers(self.path, self.sha256, {"mcp": self.own.mcp})
                agent = replace(agent, tools=(*agent.tools, servers))
            checks, sources = checks_from(self.checks), {str(self.path): self.sha256}
            return replace(agent, checks=checks, budget=self.own.budget, sources=sources).using(
                self.strategy
            )


def read_agent_file(name: str | os.PathLike[str]) -> AgentFile:
    path, sha256, config = read_config(name)
    with _naming(path):
        given = _well_spelt(config)
        for key in ("model", "judge_model"):
            if (
                isinstance(spec := given.get(key), str)
                and spec.startswith("local:")
                and spec.endswith(".gguf")
            ):
                given[key] = (
                    f"local:{path.parent / os.path.expanduser(spec.removeprefix('local:'))}"
                )
        if isinstance(given.get("instructions"), str):
            given["instructions"] = given["instructions"].strip()
        own = msgspec.convert(given, _OwnKeys, strict=False)
        model = models.chosen(own.model, {key: given.get(key) for key in MODEL_SETTINGS}, None)
        return AgentFile(
            path,
            sha256,
            model if own.model or model != ModelSettings(model.spec) else None,
            msgspec.convert(given, AgentSettings, strict=False).under(path.parent),
            msgspec.convert(given, CheckSettings, strict=False).under(path.parent),
            msgspec.convert(given, Strategy, strict=False),
            own,
        )


@contextlib.contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except (SetupError, msgspec.ValidationError) as error:
        if (message := str(error)).startswith(str(path)):
            raise
        for theirs, ours in _IN_TOML_WORDS.items():
            message = message.replace(theirs, ours)
        raise SetupError(f"{path}: {message}") from None


def _well_spelt(config: Json) -> Json:
    given: Json = {}
    for written, value in config.items():
        key = _SPELLINGS.get(snake := written.replace("-", "_"), snake)
        if key not in _TOP:
            raise SetupError(f"There is no key {written!r}.{_top_level_hint(key)}")
        if key in given:
            raise SetupError(f"{key} is given twice, once as {written}. Keep one.")
        if key not in ("instructions", "until", "extra_body", "judge_prompt"):
            require_plain_spaces(key, value)
        alone = key in _SETTINGS and is_list(_SETTINGS[key][0]) and isinstance(value, str | dict)
        given[key] = [value] if alone else value
    _require_known("budget", given.get("budget"), _LIMITS)
    for check in given["check"] if isinstance(given.get("check"), list) else ():
        _require_known("check", check, TimedCommand.__struct_fields__)
    return given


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
