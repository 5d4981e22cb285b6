"""An agent's live parts: its models, tools and checks, and how they are wired to the loop."""

import contextlib
import hashlib
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from msgspec import structs

from untildone import models, tools
from untildone.agents.prompt import system_prompt
from untildone.checks import Judge, functions_of
from untildone.core.budget import DEFAULT_BUDGET, Budget
from untildone.core.checks import Check
from untildone.core.ending import Ending
from untildone.core.errors import SetupError
from untildone.core.events import RunStarted
from untildone.core.permissions import Permissions
from untildone.core.protocols import Model
from untildone.core.run import Job, Run, Worker
from untildone.core.spend import require_price
from untildone.core.text import as_data
from untildone.core.tool import (
    Inventory,
    Tool,
    ToolSet,
    ToolSetContext,
    ToolSetSpec,
    inventory_of,
    tool,
)
from untildone.home import data_folder
from untildone.loop import work
from untildone.loop.checks import Checks
from untildone.loop.tool_loop import ToolLoop
from untildone.spec import AgentSpec
from untildone.spec.settings import AgentSettings, Strategy, workspace_path

if TYPE_CHECKING:
    from untildone.core.output import OutputType

ToolSource: TypeAlias = Tool | ToolSet | Callable[..., Any] | str | os.PathLike[str]


@dataclass(frozen=True)
class LiveAgent:
    model: Model
    judge: Model | None = None
    instructions: str | None = None
    tools: tuple[Tool | ToolSet, ...] = ()
    checks: tuple[Check, ...] = ()
    budget: Budget = field(default_factory=Budget)
    permissions: Permissions = field(default_factory=Permissions)
    output: "OutputType | None" = None
    sources: Mapping[str, str] = field(default_factory=dict)  # agent files, with their hashes
    project_instructions: bool = False
    strategy: Strategy = field(default_factory=Strategy)

    @classmethod
    def of(cls, model: Model, settings: AgentSettings) -> "LiveAgent":
        judge = None
        if settings.judge_model or settings.judge_base_url:
            judge = models.connect_judge(
                model.settings, settings.judge_model, settings.judge_base_url
            )
        chosen = as_tools(name for name in settings.tools or () if name != "none")
        return cls(
            model,
            judge,
            settings.instructions,
            chosen,
            permissions=settings.permissions(),
            project_instructions=bool(settings.project_instructions),
        )

    @classmethod
    def load(cls, run: str, spec: AgentSpec) -> "LiveAgent":
        """The agent of a stored run. This imports the tool files that it names."""
        require_unchanged(spec.sources)
        missing = [f"function {each.function}" for each in spec.tools if each.function]
        if missing := missing + [f"output type {name}" for name in filter(None, [spec.output])]:
            raise cannot_find(run, missing)
        return cls(
            models.connect(spec.model),
            models.connect(spec.judge) if spec.judge else None,
            spec.instructions,
            tuple(map(tools.restore, spec.tools)),
            sources=spec.sources,
            project_instructions=spec.project_instructions,
            strategy=Strategy(worker=(spec.worker,) if spec.worker else ()),
        )

    @cached_property
    def spec(self) -> AgentSpec:
        specs = [ToolSetSpec(t.name) if isinstance(t, Tool) else t.spec for t in self.tools]
        sources = {**self.sources, **{each.file: each.hash for each in specs if each.file}}
        for each in specs:
            sources |= each.sources
        return AgentSpec(
            self.model.settings,
            self.judge.settings if self.judge else None,
            self.instructions,
            tuple(specs),
            self.output.name if self.output else None,
            sources,
            self.project_instructions,
            next(iter(self.strategy.worker), None),
        )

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
        lasting = structs.replace(DEFAULT_BUDGET, steps=None).updated(self.budget).updated(budget)
        budget = DEFAULT_BUDGET.updated(lasting)
        if budget.usd is not None:
            self.require_prices(checks)
        permissions = self.permissions if within is None else self.permissions.within(within)
        started = RunStarted(
            "agent",
            task,
            as_data(self.spec),
            tuple(check.spec for check in checks),
            budget,
            self._with_workspace(permissions, checks),
        )
        return Job(structs.replace(started, lasting=lasting), partial(self.work, checks))

    def inventory(self, checks: Sequence[Check] = ()) -> Inventory:
        """With `checks` besides its own."""
        given = [each for each in self.tools if isinstance(each, Tool)]
        names = frozenset(each.name for each in given) if len(given) == len(self.tools) else None
        code = [*given, *functions_of((*self.checks, *checks))]
        return Inventory(tuple(self.spec.sources), names) | inventory_of(code)

    def permitting(self, **changes: Any) -> "LiveAgent":
        return replace(self, permissions=structs.replace(self.permissions, **changes))

    def using(self, strategy: Strategy) -> "LiveAgent":
        return replace(self, strategy=self.strategy.updated(strategy))

    def require_prices(self, checks: Iterable[Check]) -> None:
        if not self.strategy.worker:
            require_price(self.model)
        for check in checks:
            if isinstance(check, Judge):
                require_price(check.model or self.judge or self.model)

    async def work(self, checks: Sequence[Check], run: Run, worker: Worker | None = None) -> Ending:
        """The program of this agent's runs."""
        async with contextlib.AsyncExitStack() as stack:
            workspace = None
            if run.state.permissions.workspace:
                from untildone.workspace import open_workspace

                workspace = await stack.enter_async_context(open_workspace(run))
            context = ToolSetContext(run, workspace, self.model, self.spec.tools)
            if worker is None and self.spec.worker:
                from untildone.workers import open_worker

                worker = await stack.enter_async_context(open_worker(self.spec, context))
            eager = worker is None and context.small_model
            worker = worker or await self._tool_loop(context, stack)
            judge = self.judge or self.model
            ending = await work(run, worker, Checks(checks, judge, workspace, self.output, eager))
            return await workspace.conclude(run, ending) if workspace else ending

    async def _tool_loop(self, context: ToolSetContext, stack: contextlib.AsyncExitStack) -> Worker:
        opened: list[Tool] = []
        built_in: list[Tool] = []
        for each in self.tools:
            if isinstance(each, Tool):
                opened.append(each)
            else:
                members = await stack.enter_async_context(each.open(context))
                opened += members
                built_in += members if each.spec.set else ()
        # A child is also told its ancestors' names, which may be for other agents' tools.
        state = context.run.state
        require_known(
            self.permissions.ask if state.started.lineage else state.permissions.ask, opened
        )
        foreign = frozenset(t.name for t in opened if t not in built_in and not t._delegate)
        return ToolLoop(
            self.model,
            await system_prompt(self.spec, self.output, context),
            by_name(opened),
            self.output,
            context.workspace,
            foreign,
            context.on_pause,
        )

    def _with_workspace(self, permissions: Permissions, checks: Sequence[Check]) -> Permissions:
        needed = (
            permissions.protect
            or permissions.isolate
            or self.strategy.worker
            or any(check.spec.runs_commands for check in checks)
            or any(not isinstance(each, Tool) and each.needs_workspace for each in self.tools)
        )
        if permissions.workspace or needed:
            folder = workspace_path(permissions.workspace or ".")
            permissions = structs.replace(permissions, workspace=folder)
        elif not any(isinstance(each, Tool) and each._delegate for each in self.tools):
            return permissions
        own = Permissions(frozen=(*self.inventory(checks).files, str(data_folder())))
        return permissions.tightened(own)


def as_tools(sources: Iterable[ToolSource]) -> tuple[Tool | ToolSet, ...]:
    def convert(source: ToolSource) -> Tool | ToolSet:
        if isinstance(source, str | os.PathLike):
            return tools.load(os.fspath(source))
        if isinstance(source, Tool):
            return source
        if callable(source):
            return tool(source)
        if isinstance(source, ToolSet):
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


def file_hash(path: str | os.PathLike[str]) -> str:
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


def require_unchanged(sources: Mapping[str, str]) -> None:
    for path, expected in sources.items():
        if not os.path.isfile(path) or file_hash(path) != expected:
            raise SetupError(
                f"{path} has changed or is gone since the run started, so it will not be loaded. "
                "Put it back as it was, or start a new run."
            )


def require_known(asked: Sequence[str], known: Sequence[Tool]) -> None:
    """A misspelt name would let the real tool run unasked."""
    below = inventory_of(known).tools if asked else None
    if below is None:
        return
    names = [*(each.name for each in known), *sorted(below)]
    for name in asked:
        if name not in names:
            raise SetupError(
                f"There is no tool {name!r} to ask about. There are: {', '.join(names)}."
            )


def cannot_find(run: str, missing: Iterable[str]) -> SetupError:
    listed = ", ".join(missing)
    return SetupError(
        f"Run {run} needs what this process does not have: {listed}. "
        "Go on from the program that started it, with an agent that has the same tools."
    )
