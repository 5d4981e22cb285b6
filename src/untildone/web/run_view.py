"""What the page of a run shows at one moment."""

import time
from dataclasses import dataclass

from markupsafe import Markup

from untildone import diagram
from untildone.core import secrets
from untildone.core.budget import Budget, Usage
from untildone.core.messages import Json
from untildone.core.state import RunState
from untildone.web.live_run import LiveRun
from untildone.web.service import Service

_LIMITS = {"cost": "usd", "time": "seconds"}  # where a reason and its limit differ in name


@dataclass(frozen=True)
class RunView:
    live_run: LiveRun
    status: str  # an outcome's, "running", or "crashed"
    usage: Usage
    obstacle: str | None  # why this server will not go on with the run
    ceiling: Budget

    @classmethod
    async def of(cls, service: Service, live_run: LiveRun) -> "RunView":
        state = live_run.state
        abandoned = service.is_abandoned(state)
        # Read second: a process that has just ended well has left its outcome by now.
        summary = await service.runtime.journal.summary(state.run)
        crashed = abandoned and summary.status == "running"
        status = state.outcome.status if state.outcome else "crashed" if crashed else "running"
        served = service.served
        return cls(live_run, status, summary.usage, served.obstacle(state), served.budget)

    @property
    def state(self) -> RunState:
        return self.live_run.state

    @property
    def can_go_on(self) -> bool:
        return self.status != "running" and not self.obstacle

    @property
    def seconds(self) -> float:
        working = time.time() - self.state.latest_at if self.status == "running" else 0
        return self.state.seconds + max(working, 0)

    @property
    def draft(self) -> str:
        return secrets.redact(self.live_run.draft)

    @property
    def thought(self) -> str:
        return secrets.redact(self.live_run.thought)

    @property
    def activity(self) -> str:
        talk = self.state.conversation
        if self.state.started.kind != "agent" or talk.open_calls:
            return "Working"
        return "Checking the answer" if talk.unchecked else "Waiting for the model"

    @property
    def asking_for_a_hint(self) -> str:
        """The outcome's detail, with the page's advice in place of the command line's."""
        outcome = self.state.outcome
        assert outcome is not None
        return f"{outcome.cause} Send a hint below to go on." if self.can_go_on else outcome.detail

    @property
    def plan(self) -> list[Json]:
        return list(self.state.notes.get("plan", {}).get("items", ()))

    @property
    def diagram(self) -> Markup | None:
        if self.state.started.kind not in ("agent", "workflow"):
            return None
        lit = diagram.current_nodes(self.state)
        return Markup(diagram.to_svg(diagram.graph_of(self.state), lit))

    @property
    def higher_limit(self) -> Json | None:
        """For a run that stopped at a limit: the server's own, if that leaves room."""
        reason = str(self.state.outcome and self.state.outcome.reason)
        name = _LIMITS.get(reason, reason)
        had, most = getattr(self.state.budget, name, None), getattr(self.ceiling, name, None)
        if had is None or (most is not None and most <= had):
            return None
        return {name: most or 2 * had}
