"""Running a workflow."""

import os
import sys
from collections.abc import AsyncIterator, Iterable, Mapping
from functools import cached_property, partial
from typing import Any

import msgspec
from msgspec import structs

from untildone.blueprint import Blueprint, file_hash
from untildone.core.budget import DEFAULT_BUDGET, Budget
from untildone.core.errors import SetupError, ToolError
from untildone.core.events import Event, Outcome, RunStarted
from untildone.core.messages import Json
from untildone.core.permissions import Permissions
from untildone.core.protocols import Check
from untildone.core.run import Job
from untildone.core.signature import UntitledSchema
from untildone.core.spending import require_price
from untildone.core.state import RunState
from untildone.core.tool import Ask, Tool, ToolContext
from untildone.delegation import child_of_call
from untildone.diagram import Graph
from untildone.reach import Reach, journal_files, reach_of
from untildone.runtime import Handle, Runtime
from untildone.runtime.runtime import Revival
from untildone.runtime.waiting import events_of, outcome_of, run_blocking
from untildone.workflow.builder import Builder
from untildone.workflow.fields import State
from untildone.workflow.nodes import AgentNode, FunctionNode
from untildone.workflow.walking import walk


class Workflow(Builder[State]):
    """A graph of nodes over a pydantic state. `outcome.output` is the final state.

    The budget's `steps` bounds the nodes that are run, and also the agents' requests.
    """

    def __init__(
        self,
        state: type[State],
        *,
        name: str | None = None,
        journal: str | os.PathLike[str] | None = None,
    ) -> None:
        super().__init__(state)
        self.name = name or state.__name__
        self._journal = journal
        # The command line finds the workflow again by loading the file that made it.
        file = sys._getframe(1).f_globals.get("__file__")
        self._sources = (
            {os.path.realpath(file): file_hash(file)} if file and os.path.isfile(file) else {}
        )

    async def run(
        self, state: State | Mapping[str, Any], *, budget: Budget | None = None
    ) -> Outcome[State]:
        return await self._outcome(await self._runtime.start(self._job(state, budget)))

    def run_sync(
        self, state: State | Mapping[str, Any], *, budget: Budget | None = None
    ) -> Outcome[State]:
        return run_blocking(self.run(state, budget=budget))

    def stream(
        self, state: State | Mapping[str, Any], *, budget: Budget | None = None
    ) -> AsyncIterator[Event]:
        """Like `run`, with every event on the way, its agents' too. The last is its outcome."""
        begin = partial(self._runtime.start, self._job(state, budget))
        return events_of(self._runtime, begin, self._typed, children=True)

    async def resume(
        self, run: str, message: str | None = None, *, budget: Budget | None = None
    ) -> Outcome[State]:
        """Go on with a run. `message` is the reply to its question."""
        handle = await self._runtime.resume(run, self._revive, message, budget=budget)
        return await self._outcome(handle)

    async def approve(self, run: str, call: str | None = None) -> Outcome[State]:
        return await self._outcome(await self._runtime.decide(run, self._revive, call, allow=True))

    async def deny(self, run: str, call: str | None = None, reason: str = "") -> Outcome[State]:
        handle = await self._runtime.decide(run, self._revive, call, allow=False, reason=reason)
        return await self._outcome(handle)

    async def cancel(self, run: str) -> Outcome[State]:
        return self._typed(await self._runtime.cancel(run))

    def as_tool(
        self,
        name: str | None = None,
        description: str | None = None,
        *,
        inputs: Iterable[str] | None = None,
        ask: Ask = False,
    ) -> Tool:
        """A tool that runs this workflow as a child, and gives its final state.

        The model can set only the fields in `inputs`: by default, those without a default.
        """
        self._plan()
        schema = self._fields.model.model_json_schema(False, schema_generator=UntitledSchema)
        inputs = list(schema.get("required", ()) if inputs is None else inputs)
        self._fields.require(inputs, "as_tool")
        schema["properties"] = {field: schema["properties"][field] for field in inputs}
        schema["additionalProperties"] = False

        async def start(_context: ToolContext, **given: Any) -> str | None:
            try:
                job = self._job(given, None, _context._run.state.permissions)
            except SetupError as error:
                raise ToolError(str(error)) from None
            return (await child_of_call(_context, job)).answer

        start.starts_children = True  # type: ignore[attr-defined]
        start.reach = self._reach  # type: ignore[attr-defined]
        start.workflow = self  # type: ignore[attr-defined]
        description = description or schema.get("description") or f"Run the {self.name} workflow."
        return Tool(name or self.name, description, schema, start, safe_to_repeat=True, ask=ask)

    @cached_property
    def _runtime(self) -> Runtime:
        return Runtime(self._journal)

    @property
    def _agents(self) -> list[tuple[Blueprint, tuple[Check, ...]]]:
        """What a worker must serve besides the workflow itself."""
        nodes = self._nodes.values()
        return [(n.blueprint, tuple(n.checks)) for n in nodes if isinstance(n, AgentNode)]

    def _reach(self) -> Reach:
        nodes = [node for node in self._nodes.values() if isinstance(node, FunctionNode)]
        choices = [branch.choose for branch in self._branches.values()]
        own = (*self._sources, *journal_files(self._journal))
        whole = Reach(own, frozenset(node.name for node in nodes))
        whole |= reach_of([*(node.function for node in nodes), *choices])
        for blueprint, checks in self._agents:
            whole |= blueprint.reach(checks)
        return whole

    def _job(
        self,
        state: State | Mapping[str, Any],
        budget: Budget | None,
        permissions: Permissions | None = None,
    ) -> Job:
        plan, first = self._plan(), self._fields.read(state)
        # Without limits on errors and attempts, so that its agents keep their own.
        budget = Budget(steps=DEFAULT_BUDGET.steps).updated(budget)
        if budget.usd is not None:
            for blueprint, _ in self._agents:
                require_price(blueprint.model)
        recipe: Json = {
            "name": self.name,
            "graph": msgspec.json.decode(msgspec.json.encode(plan.graph)),
            "input": self._fields.dump(first),
            "sources": self._sources,
        }
        task = f"{self.name}: {first.model_dump_json(exclude_defaults=True)[:500]}"
        own = Permissions(frozen=self._reach().files)
        permissions = permissions.tightened(own) if permissions else own
        started = RunStarted("workflow", task, recipe, (), budget, permissions)
        return Job(started, partial(walk, plan))

    def _revive(self, state: RunState) -> Revival:
        plan = self._plan()
        if msgspec.convert(state.recipe.get("graph"), Graph | None) != plan.graph:
            raise SetupError(
                f"Run {state.run} was not started with the nodes and edges that {self.name} has "
                "now. Put them back as they were, or start a new run."
            )
        return Revival(partial(walk, plan))

    async def _outcome(self, handle: Handle) -> Outcome[State]:
        return self._typed(await outcome_of(self._runtime, handle))

    def _typed(self, outcome: Outcome) -> Outcome[State]:
        if outcome.output is None:
            return outcome
        return structs.replace(outcome, output=self._fields.read(outcome.output))
