"""The agent that the server was started with. No request gets more than this."""

from collections.abc import Sequence
from dataclasses import replace

from msgspec import structs

from untildone.agents.live import LiveAgent
from untildone.checks import Judge
from untildone.core.budget import Budget
from untildone.core.run import Job
from untildone.core.state import RunState
from untildone.core.text import as_data
from untildone.restore import Policy, restore
from untildone.restore.matches import NotAllowed, Offer
from untildone.restore.policy import Ceiling
from untildone.runtime.runtime import Restored
from untildone.spec import AgentSpec


class ServedAgent:
    """`agent` holds the checks and the budget that every run gets."""

    def __init__(self, agent: LiveAgent) -> None:
        self.agent = agent
        widest = agent.job("").started
        self.budget = widest.budget
        self.permissions = widest.permissions
        self.checks = widest.checks
        self._policy = Policy([Offer(agent)], ceiling=Ceiling(self.permissions, self.budget))

    def job(self, task: str, until: Sequence[str], budget: Budget) -> Job:
        self.require_budget(budget)
        job = self.agent.job(task, [Judge(criterion) for criterion in until], budget)
        spec = structs.replace(self.agent.spec, served=True)
        return replace(job, started=structs.replace(job.started, recipe=as_data(spec)))

    def restore(self, state: RunState, until: Sequence[str] | None = None) -> Restored:
        if obstacle := self.obstacle(state):
            raise NotAllowed("run", f"{obstacle} Use: untildone resume {state.run}")
        criteria = None if until is None else list(map(Judge, until))
        restored = restore(state, replace(self._policy, until=criteria))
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
            return "This run is part of another, and goes on with it."
        if state.started.kind != "agent":
            return f"This {state.started.kind} goes on from a terminal, and shows here."
        try:
            self._policy.grant(state, state.spec(AgentSpec), state.conversation.checks)
        except NotAllowed as refusal:
            return f"This server was not started with this run's {refusal.part}."
        return None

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
