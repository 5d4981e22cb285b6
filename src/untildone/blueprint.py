"""An agent as data: what it is made of, how it is journalled, and how it is wired to the loop."""

import contextlib
import hashlib
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import msgspec
from msgspec import structs

from untildone import models, tools
from untildone.checks import Command, Judge, functions_of, revive_checks
from untildone.core.budget import DEFAULT_BUDGET, Budget
from untildone.core.ending import Ending
from untildone.core.errors import SetupError
from untildone.core.events import RunStarted
from untildone.core.messages import Json, ModelSettings
from untildone.core.permissions import Permissions
from untildone.core.protocols import Check, Model, ToolSet
from untildone.core.run import Job, Run
from untildone.core.spending import require_price
from untildone.core.state import RunState
from untildone.core.text import as_json
from untildone.core.tool import Tool, tool
from untildone.home import data_folder
from untildone.loop import work
from untildone.loop.worker import Worker
from untildone.reach import Reach, reach_of, starts_children
from untildone.runtime.runtime import Revival

if TYPE_CHECKING:
    from untildone.core.output import OutputType

ToolSource: TypeAlias = Tool | ToolSet | Callable[..., Any] | str | os.PathLike[str]

DEFAULT_INSTRUCTIONS = "Do the user's task, with tools where they help. Then give a short answer."
OUTPUT_INSTRUCTIONS = "Your final answer must be only JSON that fits this schema: {schema}"


@dataclass(frozen=True)
class Blueprint:
    model: Model
    judge: Model | None = None
    instructions: str | None = None
    tools: tuple[Tool | ToolSet, ...] = ()
    checks: tuple[Check, ...] = ()
    budget: Budget = field(default_factory=Budget)
    permissions: Permissions = field(default_factory=Permissions)
    output: "OutputType | None" = None
    sources: Mapping[str, str] = field(default_factory=dict)  # agent files, with their hashes

    def job(
        self,
        task: str,
        checks: Sequence[Check] = (),
        budget: Budget | None = None,
        *,
        within: Permissions | None = None,
    ) -> Job:
        """A run of this agent, with `checks` besides its own. A child's is `within` its parent."""
        checks = (*self.checks, *checks)
        budget = DEFAULT_BUDGET.updated(self.budget).updated(budget)
        self._require_prices(checks, budget)
        permissions = self.permissions if within is None else self.permissions.within(within)
        started = RunStarted(
            "agent",
            task,
            self.recipe,
            tuple(check.spec for check in checks),
            budget,
            self._with_workspace(permissions, checks),
        )
        return Job(started, partial(self._work, checks))

    def revive(
        self, state: RunState, checks: Sequence[Check] | None = None, known: Sequence[Check] = ()
    ) -> Revival:
        """Go on with a stored run as this agent: with new `checks`, or with those that it has."""
        if state.started.kind != "agent":
            raise SetupError(f"Run {state.run} is a {state.started.kind} run, not an agent's.")
        require_unchanged(state.recipe["sources"])
        if missing := [t for t in state.recipe["tools"] if t not in self.recipe["tools"]]:
            raise _cannot_find(state.run, missing)
        if checks is None:
            checks = revive_checks(state.conversation.checks, (*self.checks, *known))
        else:
            checks = (*self.checks, *checks)
        if state.permissions.workspace is None and any(isinstance(c, Command) for c in checks):
            raise SetupError(f"Run {state.run} has no workspace for a command to run in.")
        specs = tuple(check.spec for check in checks)
        return Revival(partial(self._work, checks), self.recipe, specs)

    @cached_property
    def recipe(self) -> Json:
        """What the journal keeps, so that another process can make this agent again."""
        sets = [each for each in self.tools if not isinstance(each, Tool)]
        loaded = {s.recipe["file"]: s.recipe["hash"] for s in sets if "file" in s.recipe}
        for each in sets:
            loaded |= each.recipe.get("sources", {})  # such as an MCP server's own script
        recipe = {
            "model": self.model.settings,
            "judge": self.judge.settings if self.judge else None,
            "instructions": self.instructions,
            "tools": [
                {"function": t.name} if isinstance(t, Tool) else t.recipe for t in self.tools
            ],
            "output": self.output.name if self.output else None,
            "sources": {**self.sources, **loaded},
        }
        return dict(msgspec.json.decode(msgspec.json.encode(recipe)))

    @classmethod
    def from_recipe(cls, run: str, recipe: Json, model: Model | None = None) -> "Blueprint":
        """The agent of a stored run, on `model` if given. This loads the tool files it names."""
        require_unchanged(recipe["sources"])
        if missing := [each for each in recipe["tools"] if "function" in each]:
            raise _cannot_find(run, missing)
        if recipe["output"]:
            raise _cannot_find(run, [{"output type": recipe["output"]}])

        def connect(settings: Json) -> Model:
            return models.connect(msgspec.convert(settings, ModelSettings))

        return cls(
            model or connect(recipe["model"]),
            connect(recipe["judge"]) if recipe["judge"] else None,
            recipe["instructions"],
            tuple(map(tools.revive, recipe["tools"])),
            sources=recipe["sources"],
        )

    def reach(self, checks: Sequence[Check] = ()) -> Reach:
        """With `checks` besides its own."""
        given = [each for each in self.tools if isinstance(each, Tool)]
        names = frozenset(each.name for each in given) if len(given) == len(self.tools) else None
        functions = [*(each.function for each in given), *functions_of((*self.checks, *checks))]
        return Reach(tuple(self.recipe["sources"]), names) | reach_of(functions)

    def permitting(self, **changes: Any) -> "Blueprint":
        return replace(self, permissions=structs.replace(self.permissions, **changes))

    async def _work(self, checks: Sequence[Check], run: Run) -> Ending:
        async with contextlib.AsyncExitStack() as stack:
            workspace = None
            if run.state.permissions.workspace:
                from untildone.workspace import open_workspace

                workspace = await stack.enter_async_context(open_workspace(run))
            opened: list[Tool] = []
            built_in: list[Tool] = []
            for each in self.tools:
                if isinstance(each, Tool):
                    opened.append(each)
                else:
                    members = await stack.enter_async_context(each.open(run, workspace))
                    opened += members
                    built_in += members if "set" in each.recipe else ()
            # A child is also told its ancestors' names, which may be for other agents' tools.
            own = self.permissions if run.state.started.lineage else run.state.permissions
            if own.ask:
                _require_known(own.ask, opened)
            worker = Worker(
                self.model,
                self.judge or self.model,
                self._system,
                by_name(opened),
                checks,
                workspace,
                self.output,
                frozenset(t.name for t in opened if t not in built_in and not _delegates(t)),
            )
            return await work(run, worker)

    @cached_property
    def _system(self) -> str:
        system = self.instructions or DEFAULT_INSTRUCTIONS
        if self.output:
            system += "\n\n" + OUTPUT_INSTRUCTIONS.format(schema=as_json(self.output.schema))
        return system

    def _require_prices(self, checks: Sequence[Check], budget: Budget) -> None:
        if budget.usd is not None:
            require_price(self.model)
            for check in checks:
                if isinstance(check, Judge):
                    require_price(check.model or self.judge or self.model)

    def _with_workspace(self, permissions: Permissions, checks: Sequence[Check]) -> Permissions:
        needed = (
            permissions.protect
            or any(isinstance(check, Command) for check in checks)
            or any(not isinstance(each, Tool) and each.needs_workspace for each in self.tools)
        )
        if permissions.workspace or needed:
            folder = workspace_path(permissions.workspace or ".")
            permissions = structs.replace(permissions, workspace=folder)
        elif not any(isinstance(each, Tool) and _delegates(each) for each in self.tools):
            return permissions
        own = Permissions(frozen=(*self.reach(checks).files, str(data_folder())))
        return permissions.tightened(own)


def as_tools(sources: Iterable[ToolSource]) -> tuple[Tool | ToolSet, ...]:
    def convert(source: ToolSource) -> Tool | ToolSet:
        if isinstance(source, str | os.PathLike):
            return tools.load(os.fspath(source))
        if isinstance(source, Tool):
            return source
        if callable(source):
            return tool(source)
        if hasattr(source, "recipe"):
            return source
        raise SetupError(f"{source!r} is no tool. Give a function, a Tool or a tool set's name.")

    alone = isinstance(sources, str) or not isinstance(sources, Iterable)
    converted = tuple(map(convert, [sources] if alone else sources))  # type: ignore[arg-type]
    by_name(each for each in converted if isinstance(each, Tool))
    return converted


def by_name(all_tools: Iterable[Tool]) -> dict[str, Tool]:
    named: dict[str, Tool] = {}
    for each in all_tools:
        if named.setdefault(each.name, each) is not each:
            raise SetupError(f"Two tools are named {each.name}. Rename one, or leave one out.")
        each.validate  # noqa: B018 - a broken schema is reported before any request
    return named


def workspace_path(folder: str | os.PathLike[str]) -> str:
    path = Path(folder).expanduser().resolve()
    if not path.is_dir():
        raise SetupError(f"The workspace {path} is no folder. Create it, or name another.")
    return str(path)


def file_hash(path: str | os.PathLike[str]) -> str:
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


def require_unchanged(sources: Mapping[str, str]) -> None:
    for path, expected in sources.items():
        if not os.path.isfile(path) or file_hash(path) != expected:
            raise SetupError(
                f"{path} has changed or is gone since the run started, so it will not be loaded. "
                "Put it back as it was, or start a new run."
            )


def _delegates(each: Tool) -> bool:
    return starts_children(each.function)


def _require_known(asked: Iterable[str], known: Sequence[Tool]) -> None:
    """A misspelt name would let the real tool run unasked."""
    below = reach_of(each.function for each in known).tools
    if below is None:
        return
    names = [*(each.name for each in known), *sorted(below)]
    for name in asked:
        if name not in names:
            raise SetupError(
                f"There is no tool {name!r} to ask about. There are: {', '.join(names)}."
            )


def _cannot_find(run: str, missing: Sequence[Json]) -> SetupError:
    listed = ", ".join(" ".join(map(str, next(iter(each.items())))) for each in missing)
    return SetupError(
        f"Run {run} needs what this process does not have: {listed}. "
        "Go on from the program that started it, with an agent that has the same tools."
    )
