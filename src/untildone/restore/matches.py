"""For each model, tool and check that a run names, this process's own. Nothing is loaded here."""

import copy
import functools
import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import msgspec
from msgspec import structs

from untildone import models
from untildone.agents.live import LiveAgent, file_hash
from untildone.checks import Judge, functions_of, restore_checks
from untildone.core.checks import SUBCLASS, Check
from untildone.core.errors import SetupError
from untildone.core.events import CheckSpec
from untildone.core.messages import Json
from untildone.core.protocols import Model
from untildone.core.settings import ModelSettings
from untildone.core.text import as_data
from untildone.core.tool import Tool, ToolSet, ToolSetSpec
from untildone.spec import AgentSpec
from untildone.tools import NamedSet
from untildone.tools.pyfile import PythonFile

ANY_COMMAND = "*"
# A run may choose its other settings where we have not. These say where our key and load go.
_FIXED = {"base_url", "extra_body", "concurrency", "judge_key"}
_AMBIGUOUS = (
    "It has two agents that look alike but have different code. "
    "Give each its own instructions, and its checks their own names."
)


class NotAllowed(SetupError):
    """A run or a request needs more than this process was started with."""

    def __init__(self, part: str, message: str) -> None:
        super().__init__(message)
        self.part = part


@dataclass(frozen=True)
class Offer:
    """An agent that this process has at hand."""

    agent: LiveAgent
    checks: Sequence[Check] = ()  # those that its caller adds
    only_as_child: bool = False
    named_by_instructions: bool = False  # all that tells two programs' functions apart


def ranked(
    offers: Sequence[Offer], spec: AgentSpec, checks: Sequence[CheckSpec], *, is_child: bool
) -> list[list[Offer]]:
    """In groups that are equally like the run's agent, the most alike first."""
    groups: dict[tuple[bool, ...], list[Offer]] = {}
    for offer in offers:
        own, specs = offer.agent.spec, [each.spec for each in (*offer.agent.checks, *offer.checks)]
        likeness = (
            own.model.spec == spec.model.spec,
            own.instructions == spec.instructions,
            own.tools == spec.tools,
            own.output == spec.output,
            list(map(_identity, specs)) == list(map(_identity, checks)),
        )
        if is_child or not offer.only_as_child:
            groups.setdefault(likeness, []).append(offer)
    return [groups[likeness] for likeness in sorted(groups, reverse=True)]


def require_same_code(agents: Sequence[tuple[LiveAgent, Sequence[Check]]]) -> None:
    def code(agent: LiveAgent, checks: Sequence[Check]) -> list[object]:
        custom_model = not type(agent.model).__module__.startswith("untildone.models")
        functions = (t._delegate or t.function for t in agent.tools if isinstance(t, Tool))
        hooks = (each for each in (agent.instructions, agent.before_step) if callable(each))
        return [agent.model if custom_model else None, *hooks, *functions, *functions_of(checks)]

    if any(code(*each) != code(*agents[0]) for each in agents):
        raise NotAllowed("tools", _AMBIGUOUS)


def require_one_origin(
    offers: Sequence[Offer], spec: AgentSpec, checks: Sequence[CheckSpec]
) -> None:
    """A lambda given to one agent's run must not be taken for the lambda of its twin."""
    twins = [each.agent for each in offers if not each.only_as_child and each.agent.spec == spec]
    unnamed = any("<" in each.options.get("name", "") for each in checks)
    if unnamed and len({len(each.checks) for each in twins}) > 1:
        raise NotAllowed("checks", _AMBIGUOUS)


def addresses(spec: AgentSpec) -> list[tuple[str, str | None]]:
    return [(each.spec, each.base_url) for each in (spec.model, spec.judge or spec.model)]


def own_model(wanted: ModelSettings, offered: Sequence[Model]) -> Model:
    def given(settings: ModelSettings) -> Json:
        address = settings.base_url and settings.base_url.rstrip("/")
        return dict(as_data(structs.replace(settings, base_url=address)))

    fault = f"It does not serve the model {wanted.spec}. Start one with --model."
    for model in (each for each in offered if each.settings.spec == wanted.spec):
        own, theirs = given(model.settings), given(wanted)
        differing = [name for name in theirs if theirs[name] != own.get(name)]
        if not differing:
            return model
        fixed = [name for name in differing if name in own or name in _FIXED]
        if not fixed:
            parts = own | theirs, models.credentials_of(model)
            return _connected(*(msgspec.json.encode(part, order="sorted") for part in parts))
        flag = fixed[0].replace("_", "-")
        fault = f"It serves {wanted.spec} with another --{flag}. Give the run and it the same."
    raise NotAllowed("model", fault)


@functools.lru_cache(maxsize=32)
def _connected(settings: bytes, credentials: bytes) -> Model:
    given = msgspec.json.decode(credentials)
    return models.connect(msgspec.json.decode(settings, type=ModelSettings), **given)


def function_tools(agent: LiveAgent) -> list[Tool]:
    """The tools that are Python functions, given one by one or as a file."""
    filed = [tool for each in agent.tools if isinstance(each, PythonFile) for tool in each.tools]
    return [*filed, *(each for each in agent.tools if isinstance(each, Tool))]


def own_tools(wanted: Sequence[ToolSetSpec], agent: LiveAgent) -> tuple[Tool | ToolSet, ...]:
    functions = {tool.name: tool for tool in function_tools(agent)}
    sets = [each for each in agent.tools if not isinstance(each, Tool)]

    def content(spec: ToolSetSpec) -> object:
        """A file is known by its hash, since it may lie elsewhere on each machine."""
        return spec.function, spec.set, spec.hash, spec.mcp, sorted(spec.sources.values())

    def own(spec: ToolSetSpec) -> Tool | ToolSet:
        if tool := functions.get(spec.function or ""):
            return tool
        for each in (*sets, NamedSet("ask_user")):
            # Older runs know a config by its bytes.
            file = each.spec.file or ""
            hashes = [
                each.spec.hash,
                *([file_hash(file)] if each.spec.mcp and os.path.isfile(file) else []),
            ]
            if any(content(structs.replace(each.spec, hash=h)) == content(spec) for h in hashes):
                return each
        if spec.function:
            lacking = f"the tool {spec.name}. Start one with --agent FILE.py"
        elif spec.set:
            lacking = f"the {spec.name} tools. Start one with --tools {spec.name}"
        else:
            lacking = f"this version of {spec.name}. Start one with the same file"
        raise NotAllowed("tools", f"It does not serve {lacking}.")

    return tuple(map(own, wanted))


def own_checks(
    wanted: Sequence[CheckSpec],
    listed: Sequence[Check],
    *,
    functions: Sequence[Check],
    judges: Sequence[Model],
    commands: Collection[str],
) -> tuple[Check, ...]:
    """Each has the very spec that was asked for. Those `listed` are used up in order."""
    unused = list(listed)

    def own(spec: CheckSpec) -> Check:
        for place, check in enumerate(unused):
            if _identity(check.spec) == _identity(spec):
                return unused.pop(place)
        if spec.private or "drafted" in spec.options:  # a run must not choose what we read
            raise NotAllowed(
                "checks",
                f"It does not have the check {spec.name!r}. Start one with the same flags.",
            )
        if spec.kind == "judge" and SUBCLASS not in spec.options:
            named = spec.options.get("model")
            model = own_model(msgspec.convert(named, ModelSettings), judges) if named else None
            return Judge.restore(spec, model)
        if spec.runs_commands and SUBCLASS not in spec.options:
            if spec.name in commands or ANY_COMMAND in commands:
                return restore_checks([spec], ())[0]
            raise NotAllowed(
                "checks",
                f"It does not run the command {spec.name!r}. Start one with that --check, "
                "or with the shell tools.",
            )
        for check in functions:
            if _identity(check.spec) == _identity(spec):
                return check
        raise NotAllowed(
            "checks",
            f"It does not have the check {spec.name!r}. Make that a named function at the top "
            "level of a file, and start one with --agent FILE.py.",
        )

    return tuple(_known_as(own(spec), spec) for spec in wanted)


def _identity(spec: CheckSpec) -> object:
    """A script is `__main__` where it is run, and has another name and path on a cluster node."""
    if spec.kind != "function":
        return spec
    return spec.name, spec.options["name"], os.path.basename(spec.options["file"] or "")


def _known_as(check: Check, spec: CheckSpec) -> Check:
    if check.spec != spec:
        check = copy.copy(check)
        check.spec = spec  # type: ignore[misc]
    return check
