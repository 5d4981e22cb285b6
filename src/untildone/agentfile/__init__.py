"""An agent in one TOML file. Paths in it start from the file's folder."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec import structs

from untildone import models
from untildone.agentfile.keys import Keys, read_keys
from untildone.blueprint import Blueprint, as_tools, workspace_path
from untildone.checks import Command, Judge
from untildone.core.errors import SetupError
from untildone.core.messages import ModelSettings, Price
from untildone.core.permissions import Permissions
from untildone.core.protocols import Check, Model, ToolSet
from untildone.core.tool import Tool
from untildone.tools.configfile import read_config


@dataclass(frozen=True)
class AgentFile:
    path: Path
    sha256: str
    keys: Keys

    @property
    def model(self) -> ModelSettings | None:
        """None when the file says nothing about the model."""
        keys = self.keys
        settings = ModelSettings(
            keys.model or models.default_spec(),
            base_url=keys.base_url,
            protocol=keys.protocol,
            context=keys.context,
            price=Price(*keys.price) if keys.price else None,
            temperature=keys.temperature,
            max_output=keys.max_output,
            reasoning_effort=keys.reasoning_effort,
            extra_body=keys.extra_body,
            concurrency=keys.concurrency,
        )
        if keys.model is None:
            return None if settings == ModelSettings(settings.spec) else settings
        return structs.replace(settings, spec=self._spec(keys.model))

    def blueprint(self, model: Model | None = None, default_tools: Sequence[str] = ()) -> Blueprint:
        """The agent, on `model` if given. `default_tools` stand in for a missing `tools` key."""
        keys = self.keys
        model = model or models.connect(self.model or ModelSettings(models.default_spec()))
        judge = None
        if keys.judge_model or keys.judge_base_url:
            spec = keys.judge_model and self._spec(keys.judge_model)
            judge = models.connect_judge(model.settings, spec, keys.judge_base_url)
        with _naming(self.path):
            return Blueprint(
                model,
                judge,
                keys.instructions and keys.instructions.strip(),
                self._tools(default_tools if keys.tools is None else keys.tools),
                self._checks(),
                keys.budget,
                self._permissions(),
                sources={str(self.path): self.sha256},
            )

    def _tools(self, given: Sequence[str]) -> tuple[Tool | ToolSet, ...]:
        names: list[str] = []
        for each in given:
            names += [self._path(each)] if "." in each else map(str.strip, each.split(","))
        chosen = as_tools(name for name in dict.fromkeys(names) if name != "none")
        if not self.keys.mcp:
            return chosen
        from untildone.tools.mcp import McpServers

        return (*chosen, McpServers(self.path, self.sha256, {"mcp": self.keys.mcp}))

    def _checks(self) -> tuple[Check, ...]:
        commands = (
            Command(each) if isinstance(each, str) else Command(each.command, timeout=each.timeout)
            for each in self.keys.check
        )
        return (*commands, *map(Judge, self.keys.until))

    def _permissions(self) -> Permissions:
        keys = self.keys
        return Permissions(
            workspace=workspace_path(self._path(keys.workspace)) if keys.workspace else None,
            ask=keys.ask,
            protect=keys.protect,
            network=keys.allow_network,
            readable=tuple(map(self._path, keys.allow_read)),
            writable=tuple(map(self._path, keys.allow_write)),
            environment=keys.allow_env,
            hosts=keys.allow_hosts,
        )

    def _spec(self, spec: str) -> str:
        provider, _, name = spec.partition(":")
        is_file = provider == "local" and name.endswith(".gguf")
        return f"local:{self.path.parent / os.path.expanduser(name)}" if is_file else spec

    def _path(self, name: str) -> str:
        return os.path.realpath(self.path.parent / os.path.expanduser(name))


def read_agent_file(name: str | os.PathLike[str]) -> AgentFile:
    path, sha256, config = read_config(name)
    with _naming(path):
        return AgentFile(path, sha256, read_keys(config))


@contextlib.contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except SetupError as error:
        if str(error).startswith(str(path)):
            raise
        raise SetupError(f"{path}: {error}") from error
