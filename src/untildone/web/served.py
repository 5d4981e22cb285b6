"""The agent that the server was started with. No request gets more than this."""

import copy
from collections.abc import Sequence
from dataclasses import replace

from msgspec import convert, structs

from untildone.agents.live import LiveAgent
from untildone.best_of import StrategySpec, job_for
from untildone.checks import Judge
from untildone.core.budget import DEFAULT_BUDGET, Budget
from untildone.core.messages import File, Image
from untildone.core.run import Job
from untildone.core.state import RunState
from untildone.core.text import as_data
from untildone.restore import Policy, restore
from untildone.restore.matches import NotAllowed, Offer
from untildone.restore.policy import Ceiling
from untildone.runtime.runtime import Restored
from untildone.spec import AgentSpec

AGENT_KINDS = ("agent", "best_of")


class ServedAgent:
    """`agent` holds the checks and the budget that every run gets."""

    def __init__(self, agent: LiveAgent) -> None:
        self.agent = agent
        widest = job_for(agent, "").started
        self.budget = widest.budget
        self.permissions = widest.permissions
        self.checks = widest.checks
        self._policy = Policy([Offer(agent)], ceiling=Ceiling(self.permissions, self.budget))

    def job(
        self, task: str, until: Sequence[str], budget: Budget, attachments: Sequence[Image | File]
    ) -> Job:
        self.require_budget(budget)
        job = job_for(self.agent, task, list(map(Judge, until)), budget, attachments)
        kind = AgentSpec if job.started.kind == "agent" else StrategySpec
        recipe = as_data(structs.replace(convert(job.started.recipe, kind), served=True))
        return replace(job, started=structs.replace(job.started, recipe=recipe))

    def restore(self, state: RunState, until: Sequence[str] | None = None) -> Restored:
        if obstacle := self.obstacle(state):
            raise NotAllowed("run", f"{obstacle} Use: untildone resume {state.run}")
        criteria = None if until is None else list(map(Judge, until))
        restored = restore(self._within_limits(state), replace(self._policy, until=criteria))
        assert isinstance(restored.spec, AgentSpec)
        return replace(restored, spec=structs.replace(restored.spec, served=True))

    def started_this(self, state: RunState) -> bool:
        """Whether the run was last in the hands of a server like this one."""
        if self.obstacle(state):
            return False
        return state.spec(AgentSpec).served and state.spec(AgentSpec).model == self.agent.spec.model

    def obstacle(self, state: RunState) -> str | None:
        """Why this server will not continue a run."""
        if state.started.lineage:
            return "This run is part of another, and continues with it."
        if state.started.kind not in AGENT_KINDS:
            return f"This {state.started.kind} continues from a terminal, and shows here."
        if state.needs_deps:
            return "This run continues only in the program that started it."
        try:
            state = self._within_limits(state)
            self._policy.grant(state, state.spec(AgentSpec), state.conversation.checks)
        except NotAllowed as refusal:
            return f"This server was not started with this run's {refusal.part}."
        return None

    def lower_limits(self, state: RunState) -> Budget:
        """This server's limits that are below those which an earlier server gave the run."""
        if state.started.kind not in AGENT_KINDS or not state.spec(AgentSpec).served:
            return Budget()
        had = state.budget
        if state.lasting and not state.lasting.steps:  # each turn gets the default anew
            had = structs.replace(had, steps=DEFAULT_BUDGET.steps)
        lower = had.above(self.budget)
        return Budget(**{name: getattr(self.budget, name) for name in lower})

    def _within_limits(self, state: RunState) -> RunState:
        state, lower = copy.copy(state), self.lower_limits(state)
        state.budget = state.budget.updated(lower)
        state.lasting = state.lasting and state.lasting.updated(lower)
        return state

    def require_budget(self, asked: Budget) -> None:
        if wider := self.budget.updated(asked).above(self.budget):
            allowed = ", ".join(f"{name}: {getattr(self.budget, name)}" for name in wider)
            raise NotAllowed(
                "budget",
                f"The budget is above this server's ({allowed}). "
                "Ask for less, or start the server with higher limits.",
            )

    def criteria(self, state: RunState) -> list[str]:
        """Those of a run's criteria that a request may give."""
        judged = (spec for spec in state.conversation.checks if spec.kind == "judge")
        return [spec.name for spec in judged if not spec.options and spec not in self.checks]
