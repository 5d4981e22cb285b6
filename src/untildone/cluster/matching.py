"""For each model, tool and check that a run names, the worker's own. Nothing is loaded here.

Each function raises a `SetupError` that says what the worker lacks.
"""

import copy
import functools
import os
from collections.abc import Collection, Sequence

import msgspec

from untildone import models
from untildone.blueprint import Blueprint
from untildone.checks import Command, Judge
from untildone.cluster.library import functions_of
from untildone.core.errors import SetupError
from untildone.core.events import CheckSpec
from untildone.core.messages import Json, ModelSettings
from untildone.core.protocols import Check, Model, ToolSet
from untildone.core.tool import Tool
from untildone.tools import NamedSet

ANY_COMMAND = "*"
# A run may choose these where the worker has not. The others say where its key and load go.
_ADJUSTABLE = {"protocol", "context", "price", "temperature", "max_output", "reasoning_effort"}


def own_model(wanted: Json, offered: Sequence[Model]) -> Model:
    wanted = _as_data(msgspec.convert(wanted, ModelSettings))
    fault = f"It does not serve the model {wanted['spec']}. Start one with --model."
    for model in offered:
        own = _as_data(model.settings)
        if own["spec"] != wanted["spec"]:
            continue
        differing = [name for name in wanted if wanted[name] != own.get(name)]
        if not differing:
            return model
        fixed = [name for name in differing if name in own or name not in _ADJUSTABLE]
        if not fixed:
            return _connected(msgspec.json.encode(own | wanted, order="sorted"))
        flag = fixed[0].replace("_", "-")
        fault = f"It serves {own['spec']} with another --{flag}. Give the run and it the same."
    raise SetupError(fault)


def _as_data(settings: ModelSettings) -> Json:
    data: Json = msgspec.json.decode(msgspec.json.encode(settings))
    return {
        name: value.rstrip("/") if name == "base_url" else value for name, value in data.items()
    }


@functools.lru_cache(maxsize=32)
def _connected(settings: bytes) -> Model:
    return models.connect(msgspec.json.decode(settings, type=ModelSettings))


def own_tools(wanted: Sequence[Json], blueprint: Blueprint) -> tuple[Tool | ToolSet, ...]:
    functions = {tool.name: tool for tool in functions_of(blueprint)}
    sets = [each for each in blueprint.tools if not isinstance(each, Tool)]

    def own(recipe: Json) -> Tool | ToolSet:
        if tool := functions.get(recipe.get("function", "")):
            return tool
        for each in (*sets, NamedSet("ask_user")):
            if _content(each.recipe) == _content(recipe):
                return each
        if "function" in recipe:
            lacking = f"the tool {recipe['function']}. Start one with --agent FILE.py"
        elif "set" in recipe:
            lacking = f"the {recipe['set']} tools. Start one with --tools {recipe['set']}"
        else:
            file = os.path.basename(recipe.get("file", "the MCP config"))
            lacking = f"this version of {file}. Start one with the same file"
        raise SetupError(f"It does not serve {lacking}.")

    return tuple(map(own, wanted))


def _content(recipe: Json) -> Json:
    """A file is known by its hash, since it may lie elsewhere on each machine."""
    return {**recipe, "file": None, "sources": sorted(recipe.get("sources", {}).values())}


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
            if identity(check.spec) == identity(spec):
                return unused.pop(place)
        if spec.kind == "judge":
            named = spec.options.get("model")
            return Judge(spec.name, model=own_model(named, judges) if named else None)
        if spec.kind == "command":
            if spec.name in commands or ANY_COMMAND in commands:
                return Command.revive(spec)
            raise SetupError(
                f"It does not run the command {spec.name!r}. Start one with that --check, "
                "or with the shell tools."
            )
        for check in functions:
            if identity(check.spec) == identity(spec):
                return check
        raise SetupError(
            f"It does not have the check {spec.name!r}. Make that a named function at the top "
            "level of a file, and start one with --agent FILE.py."
        )

    return tuple(_known_as(own(spec), spec) for spec in wanted)


def identity(spec: CheckSpec) -> object:
    """A script is `__main__` where it is run, and has another name and path on a worker."""
    if spec.kind != "function":
        return spec
    return spec.name, spec.options["name"], os.path.basename(spec.options["file"] or "")


def _known_as(check: Check, spec: CheckSpec) -> Check:
    if check.spec != spec:
        check = copy.copy(check)
        check.spec = spec  # type: ignore[misc]
    return check
