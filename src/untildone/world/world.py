"""A world, from Python."""

import contextlib
from collections.abc import AsyncIterator, Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path

from msgspec import structs

from untildone.agent import Agent
from untildone.agents.live import ToolSource
from untildone.checks import Until, as_checks
from untildone.core.budget import Budget
from untildone.core.events import Event, Outcome
from untildone.core.protocols import Model
from untildone.core.state import RunState
from untildone.evals.case import Case
from untildone.restore import Policy, restore
from untildone.restore.matches import Offer
from untildone.runtime import Handle
from untildone.runtime.runtime import Restored
from untildone.runtime.waits import events_of, outcome_of, run_blocking
from untildone.world import jobs, view
from untildone.world.context import Make
from untildone.world.jobs import File, Plan
from untildone.world.results import Results


class World:
    """Agents that a model writes after a template, and that run in a sandbox.

    Args:
        model: A spec, or a model object, which is used at the temperature that it has.
        tools: What the model may use in each `ctx.ask`.
        template: A Python file with a class `Agent`. The default is an entrepreneur.
        cases: `Case`s, or the path of a file of them, to score the agents on.
        until: Checks that score each reply. The agents never see them.
        make: "code" or "spec". With "auto" the embedded model fills in a spec, and any other
            writes code, with the spec as its last resort.
        max_agents: The whole population. The default is twice the planned one, or 10 more.
        max_hops: How often a message may be passed on.
        max_depth: How deep agents may create agents.
        temperature: In place of 1.0 for the creator and 0.7 for its agents.
    """

    def __init__(
        self,
        model: str | Model | None = None,
        tools: Iterable[ToolSource] = (),
        *,
        template: File | None = None,
        cases: File | Iterable[Case] | None = None,
        until: Until = (),
        make: Make = "auto",
        max_agents: int | None = None,
        max_hops: int = 4,
        max_depth: int = 2,
        temperature: float | None = None,
        creator_temperature: float | None = None,
        base_url: str | None = None,
        price: tuple[float, float] | None = None,
        judge_model: str | Model | None = None,
        workspace: File | None = None,
        journal: File | None = None,
    ) -> None:
        self._agent: Agent = Agent(
            model,
            tools,
            temperature=temperature,
            base_url=base_url,
            price=price,
            judge_model=judge_model,
            workspace=workspace,
            journal=journal,
        )
        listed = isinstance(cases, Iterable) and not isinstance(cases, str)
        self._cases: list[Case] = list(cases) if listed else []  # type: ignore[arg-type]
        self._plan = Plan(
            brief="",
            template=template,
            cases=self._cases if listed else cases,
            until=as_checks(until),
            make=make,
            max_agents=max_agents,
            max_hops=max_hops,
            max_depth=max_depth,
            creator_temperature=creator_temperature,
            model_as_given=not (model is None or isinstance(model, str)),
        )

    async def run(
        self,
        brief: str,
        *,
        agents: int = 20,
        generations: int = 1,
        seed: int | None = None,
        out: File | None = None,
        budget: Budget | None = None,
    ) -> Outcome[Results]:
        """Make `agents` in each generation. With `out`, write the files and the report there."""
        return await self._outcome(await self._start(brief, agents, generations, seed, out, budget))

    async def stream(
        self,
        brief: str,
        *,
        agents: int = 20,
        generations: int = 1,
        seed: int | None = None,
        out: File | None = None,
        budget: Budget | None = None,
    ) -> AsyncIterator[Event]:
        """Like `run`, with every event on the way, its agents' too. The last is its outcome."""
        begin = partial(self._start, brief, agents, generations, seed, out, budget)
        events = events_of(self._agent._runtime, begin, lambda outcome: outcome, children=True)
        async with contextlib.aclosing(events):
            async for event in events:
                yield await self._with_results(event) if isinstance(event, Outcome) else event

    def run_sync(
        self,
        brief: str,
        *,
        agents: int = 20,
        generations: int = 1,
        seed: int | None = None,
        out: File | None = None,
        budget: Budget | None = None,
    ) -> Outcome[Results]:
        return run_blocking(
            self.run(
                brief, agents=agents, generations=generations, seed=seed, out=out, budget=budget
            )
        )

    async def resume(self, run: str, *, budget: Budget | None = None) -> Outcome[Results]:
        runtime = self._agent._runtime
        return await self._outcome(await runtime.resume(run, self._restore, budget=budget))

    async def approve(
        self, run: str, call: str | None = None, *, always: bool = False
    ) -> Outcome[Results]:
        """Let the tool call with this id from `outcome.pending` run, and go on."""
        handle = await self._agent._runtime.decide(
            run, self._restore, call, allow=True, always=always
        )
        return await self._outcome(handle)

    async def deny(self, run: str, call: str | None = None, reason: str = "") -> Outcome[Results]:
        handle = await self._agent._runtime.decide(
            run, self._restore, call, allow=False, reason=reason
        )
        return await self._outcome(handle)

    async def cancel(self, run: str) -> Outcome[Results]:
        """Interrupt a world, in whichever process it advances. It can be resumed."""
        runtime = self._agent._runtime
        view.require_world(await runtime.state(await runtime.require_whole_id(run)))
        return await self._with_results(await runtime.cancel(run))

    async def _start(
        self,
        brief: str,
        agents: int,
        generations: int,
        seed: int | None,
        out: File | None,
        budget: Budget | None,
    ) -> Handle:
        plan = replace(
            self._plan, brief=brief, agents=agents, generations=generations, seed=seed, out=out
        )
        return await jobs.start(self._agent._runtime, plan.job(self._agent._live, budget))

    def _restore(self, state: RunState) -> Restored:
        view.require_world(state)
        known = (*self._plan.until, *(check for case in self._cases for check in case.until))
        return restore(state, Policy([Offer(self._agent._live)], checks=known))

    async def _outcome(self, handle: Handle) -> Outcome[Results]:
        return await self._with_results(await outcome_of(self._agent._runtime, handle))

    async def _with_results(self, outcome: Outcome) -> Outcome[Results]:
        results = await view.read_results(self._agent._runtime.journal, outcome.run)
        if results.out:
            view.write_files(Path(results.out), results)
        return structs.replace(outcome, output=results)
