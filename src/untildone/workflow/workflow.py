"""Running a workflow."""

import os
import sys
from collections.abc import AsyncIterator, Iterable, Mapping
from functools import cached_property, partial
from typing import Any

from msgspec import structs

from untildone.agents.delegation import ChildAgent, child_of_call
from untildone.agents.live import file_hash
from untildone.core.budget import DEFAULT_BUDGET, Budget
from untildone.core.errors import SetupError, ToolError
from untildone.core.events import Event, Outcome, RunStarted
from untildone.core.permissions import Permissions, journal_files
from untildone.core.run import Job
from untildone.core.signature import UntitledSchema
from untildone.core.spend import require_price
from untildone.core.state import RunState
from untildone.core.text import as_data
from untildone.core.tool import Ask, Inventory, Tool, ToolContext, inventory_of
from untildone.runtime import Handle, Runtime
from untildone.runtime.runtime import Restored
from untildone.runtime.waits import events_of, outcome_of, run_blocking
from untildone.workflow.builder import Builder
from untildone.workflow.fields import State
from untildone.workflow.nodes import AgentNode, FunctionNode
from untildone.workflow.plan import WorkflowSpec
from untildone.workflow.program import walk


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
        self,
        state: State | Mapping[str, Any],
        *,
        budget: Budget | None = None,
        deps: object = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> Outcome[State]:
        """Its nodes and agents all get `deps` and `metadata`, as an agent's tools do."""
        job = self._job(state, budget).serving(deps, metadata)
        return await self._outcome(await self._runtime.start(job))

    def run_sync(
        self,
        state: State | Mapping[str, Any],
        *,
        budget: Budget | None = None,
        deps: object = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> Outcome[State]:
        return run_blocking(self.run(state, budget=budget, deps=deps, metadata=metadata))

    def stream(
        self,
        state: State | Mapping[str, Any],
        *,
        budget: Budget | None = None,
        deps: object = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> AsyncIterator[Event]:
        """Like `run`, with every event on the way, its agents' too. The last is its outcome."""
        begin = partial(self._runtime.start, self._job(state, budget).serving(deps, metadata))
        return events_of(self._runtime, begin, self._typed, children=True)

    async def resume(
        self,
        run: str,
        message: str | None = None,
        *,
        budget: Budget | None = None,
        deps: object = None,
    ) -> Outcome[State]:
        """Continue a run. `message` is the reply to its question."""
        runtime = self._runtime.for_run(run)
        return await self._outcome(
            await runtime.resume(run, self._restore, message, budget=budget, deps=deps)
        )

    async def approve(
        self, run: str, call: str | None = None, *, deps: object = None
    ) -> Outcome[State]:
        runtime = self._runtime.for_run(run)
        return await self._outcome(
            await runtime.decide(run, self._restore, call, allow=True, deps=deps)
        )

    async def deny(
        self, run: str, call: str | None = None, reason: str = "", *, deps: object = None
    ) -> Outcome[State]:
        runtime = self._runtime.for_run(run)
        return await self._outcome(
            await runtime.decide(run, self._restore, call, allow=False, reason=reason, deps=deps)
        )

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

        description = description or schema.get("description") or f"Run the {self.name} workflow."
        return Tool(
            name or self.name,
            description,
            schema,
            start,
            safe_to_repeat=True,
            ask=ask,
            _delegate=self,
        )

    @cached_property
    def _runtime(self) -> Runtime:
        return Runtime(self._journal)

    @property
    def _agents(self) -> list[ChildAgent]:
        """What a cluster node must serve besides the workflow itself."""
        nodes = self._nodes.values()
        return [ChildAgent(n.agent, tuple(n.checks)) for n in nodes if isinstance(n, AgentNode)]

    def _inventory(self) -> Inventory:
        nodes = [node for node in self._nodes.values() if isinstance(node, FunctionNode)]
        choices = [branch.choose for branch in self._branches.values()]
        whole = Inventory(tuple(self._sources), frozenset(node.name for node in nodes))
        whole |= inventory_of([*(node.function for node in nodes), *choices])
        for child in self._agents:
            whole |= child._inventory()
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
            for child in self._agents:
                require_price(child.agent.current().model)
        spec = WorkflowSpec(self.name, plan.graph, self._fields.dump(first), self._sources)
        task = f"{self.name}: {first.model_dump_json(exclude_defaults=True)[:500]}"
        own = Permissions(frozen=self._inventory().files, private=journal_files(self._journal))
        permissions = permissions.tightened(own) if permissions else own
        started = RunStarted("workflow", task, as_data(spec), (), budget, permissions)
        return Job(started, partial(walk, plan))

    def _restore(self, state: RunState) -> Restored:
        plan = self._plan()
        if state.spec(WorkflowSpec).graph != plan.graph:
            raise SetupError(
                f"Run {state.run} was not started with the nodes and edges that {self.name} has "
                "now. Put them back as they were, or start a new run."
            )
        return Restored(partial(walk, plan))

    async def _outcome(self, handle: Handle) -> Outcome[State]:
        return self._typed(await outcome_of(self._runtime, handle))

    def _typed(self, outcome: Outcome) -> Outcome[State]:
        if outcome.output is None:
            return outcome
        return structs.replace(outcome, output=self._fields.read(outcome.output))
