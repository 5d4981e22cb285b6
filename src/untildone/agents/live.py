"""An agent's live parts: its models, tools and checks, and how they are wired to the loop."""

import contextlib
import hashlib
import os
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from msgspec import structs

from untildone import models, tools, workers
from untildone.agents.prompt import system_prompt
from untildone.agents.steps import StepHook, Toolbox, by_name
from untildone.checks import Judge, functions_of
from untildone.core.budget import DEFAULT_BUDGET, Budget
from untildone.core.checks import Check, hidden_by
from untildone.core.context import RunContext, call_for_run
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
from untildone.loop.calls import call_tool
from untildone.loop.checks import Checks
from untildone.loop.tool_loop import CallTool, ToolLoop
from untildone.spec import AgentSpec
from untildone.spec.settings import AgentSettings, Strategy, workspace_path
from untildone.tools.configfile import read_config

if TYPE_CHECKING:
    from untildone.core.output import OutputType

ToolSource: TypeAlias = (
    Tool | ToolSet | Callable[..., Any] | str | os.PathLike[str] | Mapping[str, Any]
)
Instructions: TypeAlias = str | Callable[[RunContext], str | Awaitable[str]]
# What `Agent.override` has put in the place of an agent, by its id.
overrides: ContextVar[Mapping[int, "LiveAgent"]] = ContextVar("overrides")


@dataclass(frozen=True)
class LiveAgent:
    model: Model
    judge: Model | None = None
    instructions: Instructions | None = None
    tools: tuple[Tool | ToolSet, ...] = ()
    checks: tuple[Check, ...] = ()
    budget: Budget = field(default_factory=Budget)
    permissions: Permissions = field(default_factory=Permissions)
    output: "OutputType | None" = None
    sources: Mapping[str, str] = field(default_factory=dict)  # agent files, with their hashes
    project_instructions: bool = False
    strategy: Strategy = field(default_factory=Strategy)
    before_step: StepHook | None = None
    call_tool: CallTool = call_tool

    @classmethod
    def of(cls, model: Model, settings: AgentSettings) -> "LiveAgent":
        judge = None
        if settings.judge_model or settings.judge_base_url:
            judge = models.connect_judge(
                model.settings,
                settings.judge_model,
                settings.judge_base_url,
                **models.credentials_of(model),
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
        missing += [f"{name} function" for name in spec.functions]
        missing += ["an MCP config" for each in spec.tools if each.mcp and not each.file]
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
            None if callable(self.instructions) else self.instructions,
            tuple(specs),
            self.output.name if self.output else None,
            sources,
            self.project_instructions,
            next(iter(self.strategy.worker), None),
            functions=tuple(
                n for n in ("instructions", "before_step") if callable(getattr(self, n))
            ),
        )

    def current(self) -> "LiveAgent":
        """This agent, or what overrides it."""
        return overrides.get({}).get(id(self), self)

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
        permissions = self._with_workspace(permissions, checks)
        self.require_one_worker()
        if self.spec.worker:
            if self.before_step and workers.is_outside(self.spec.worker):
                raise SetupError("An outside worker takes its own steps. Leave before_step out.")
            workers.require_usable(self.spec, budget, permissions)
            self.with_worker(self.spec.worker)  # a bad model spec fails now
        started = RunStarted(
            "agent",
            task,
            as_data(self.spec),
            tuple(check.spec for check in checks),
            budget,
            permissions,
            lasting=lasting,
        )
        return Job(started, partial(self.work, checks))

    def inventory(self, checks: Sequence[Check] = ()) -> Inventory:
        """With `checks` besides its own."""
        given = [each for each in self.tools if isinstance(each, Tool)]
        names = frozenset(each.name for each in given) if len(given) == len(self.tools) else None
        hooks = filter(callable, (self.instructions, self.before_step))
        code = [*given, *hooks, *functions_of((*self.checks, *checks))]
        return Inventory(tuple(self.spec.sources), names) | inventory_of(code)

    def tool_sets(self) -> Iterator[ToolSet]:
        """Its own, and those of the agents that its tools run."""
        for each in self.tools:
            if not isinstance(each, Tool):
                yield each
            elif each._delegate:
                yield from (s for child in each._delegate._agents for s in child.agent.tool_sets())

    def permitting(self, **changes: Any) -> "LiveAgent":
        return replace(self, permissions=structs.replace(self.permissions, **changes))

    def using(self, strategy: Strategy) -> "LiveAgent":
        return replace(self, strategy=self.strategy.updated(strategy))

    def with_worker(self, worker: str | None) -> "LiveAgent":
        """With this one worker and no other strategy. A model's spec means the built-in worker."""
        if worker and workers.is_outside(worker):
            return replace(self, strategy=Strategy(worker=(worker,)))
        model = self.model
        if worker and worker != model.settings.spec:
            settings = models.chosen(worker, {}, model.settings)
            same = models.same_server(settings, model.settings)
            model = models.connect(settings, **(models.credentials_of(model) if same else {}))
        return replace(self, model=model, strategy=Strategy())

    def require_one_worker(self) -> None:
        if self.strategy != Strategy(worker=self.strategy.worker[:1]):
            raise SetupError(
                "Several workers, --best-of and --draft-tests need a run of their own. "
                "Use `untildone run` or `Agent.run`, or leave them out here."
            )

    def require_prices(self, checks: Iterable[Check]) -> None:
        if not self.strategy.worker:
            require_price(self.model)
        elif not workers.is_outside(self.strategy.worker[0]):
            return self.with_worker(self.spec.worker).require_prices(checks)
        for check in checks:
            if isinstance(check, Judge):
                require_price(check.model or self.judge or self.model)

    async def work(self, checks: Sequence[Check], run: Run, worker: Worker | None = None) -> Ending:
        """The program of this agent's runs."""
        if self.spec.worker and not workers.is_outside(self.spec.worker):
            return await self.with_worker(self.spec.worker).work(checks, run, worker)
        async with contextlib.AsyncExitStack() as stack:
            workspace = None
            if run.state.permissions.workspace:
                from untildone.workspace import open_workspace

                opening = open_workspace(run, confined=not self.spec.worker)
                workspace = await stack.enter_async_context(opening)
            context = ToolSetContext(run, workspace, self.model, self.spec.tools)
            spec = await self._instructed(run)
            if worker is None and spec.worker:
                worker = await stack.enter_async_context(
                    workers.open_worker(spec, context, self.output)
                )
            eager = worker is None and context.small_model
            worker = worker or await self._tool_loop(spec, context, stack)
            judge = self.judge or self.model
            ending = await work(run, worker, Checks(checks, judge, workspace, self.output, eager))
            return await workspace.conclude(run, ending) if workspace else ending

    async def _instructed(self, run: Run) -> AgentSpec:
        """The spec, with the instructions for this run."""
        if not callable(self.instructions):
            return self.spec
        text = await call_for_run(run, "instructions", self.instructions, RunContext(run.id, run))
        if not isinstance(text, str):
            raise SetupError(f"The instructions function returned {text!r:.60}. Return text.")
        return structs.replace(self.spec, instructions=text)

    async def _tool_loop(
        self, spec: AgentSpec, context: ToolSetContext, stack: contextlib.AsyncExitStack
    ) -> Worker:
        sets: list[Sequence[Tool]] = []
        built_in: list[Tool] = []
        for each in self.tools:
            if isinstance(each, Tool):
                sets.append((each,))
            else:
                sets.append(await stack.enter_async_context(each.open(context)))
                built_in += sets[-1] if each.spec.set else ()
        toolbox, state = Toolbox(sets, self.before_step), context.run.state
        # The run's names may be an ancestor's, or those of tools that were removed since.
        is_new = not state.started.lineage and state.conversation.setup is None
        asked = state.permissions.ask if is_new else self.permissions.ask
        require_known(asked, list(toolbox.tools.values()))
        return ToolLoop(
            self.model,
            await system_prompt(spec, context),
            toolbox.for_step,
            self.output,
            context.workspace,
            frozenset(built_in),
            context.on_pause,
            self.call_tool,
        )

    def _with_workspace(self, permissions: Permissions, checks: Sequence[Check]) -> Permissions:
        permissions = permissions.tightened(hidden_by(checks))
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
        if isinstance(source, Mapping):
            from untildone.tools.mcp import McpServers

            return McpServers.from_config(source)
        if isinstance(source, Tool):
            return source
        if callable(source):
            return tool(source)
        if isinstance(source, ToolSet):
            return source
        raise SetupError(f"{source!r} is no tool. Give a function, a Tool or a tool set's name.")

    alone = isinstance(sources, str | Mapping) or not isinstance(sources, Iterable)
    converted = tuple(map(convert, [sources] if alone else sources))  # type: ignore[arg-type]
    by_name(each for each in converted if isinstance(each, Tool))
    return converted


def file_hash(path: str | os.PathLike[str]) -> str:
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


def _has_hash(path: str, expected: str) -> bool:
    """A config is known by what it says. Older runs know it by its bytes, as any other file."""
    with contextlib.suppress(OSError, SetupError):
        return file_hash(path) == expected or read_config(path)[1] == expected
    return False


def require_unchanged(sources: Mapping[str, str]) -> None:
    for path, expected in sources.items():
        if not _has_hash(path, expected):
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
        "Continue it from the program that started it, with an agent that has the same tools."
    )
