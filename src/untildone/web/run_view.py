"""What the page of a run shows at one moment."""

import contextlib
import time
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

from markupsafe import Markup

from untildone import diagram
from untildone.checks.tests.evidence import Evidence, Finding, evidence_of
from untildone.core import secrets
from untildone.core.budget import Usage
from untildone.core.errors import UntildoneError
from untildone.core.events import CheckResult, Pending
from untildone.core.messages import Json
from untildone.core.state import RunState
from untildone.core.text import as_data
from untildone.html.formats import DiffLine, diff_lines, gist
from untildone.web.live_run import LiveRun
from untildone.web.served import AGENT_KINDS, ServedAgent
from untildone.web.service import Service, dropped_calls

_LINES_AROUND = 4
_LIMITS = {"cost": "usd", "time": "seconds"}  # where a reason and its limit differ in name


@dataclass(frozen=True)
class RunView:
    live_run: LiveRun
    status: str  # an outcome's, "running", or "crashed"
    usage: Usage
    served: ServedAgent
    pending: list[Pending]  # with their previews as they are now
    unread: list[str]  # the user's messages that the worker has yet to read

    @classmethod
    async def of(cls, service: Service, live_run: LiveRun) -> "RunView":
        state = live_run.state
        abandoned = service.is_abandoned(state)
        # Read second: a process that has just ended well has left its outcome by now.
        summary = await service.runtime.journal.summary(state.run)
        crashed = abandoned and summary.status == "running"
        status = state.outcome.status if state.outcome else "crashed" if crashed else "running"
        if crashed:
            live_run.crashed()
        asked = state.outcome.pending if state.outcome else ()
        pending = [await service.files.refreshed(state, each) for each in asked]
        unread = await service.runtime.journal.inbox(state.run, state.told)
        if state.outcome and live_run.diffs[0] != state.seq and findings_of(state):
            with contextlib.suppress(UntildoneError, OSError):  # findings then show without lines
                live_run.diffs = state.seq, await service.files.diffs(state)
        return cls(live_run, status, summary.usage, service.served, pending, unread)

    @property
    def state(self) -> RunState:
        return self.live_run.state

    @property
    def is_agent(self) -> bool:
        return self.state.started.kind in AGENT_KINDS

    @cached_property
    def obstacle(self) -> str | None:
        return self.served.obstacle(self.state)

    @property
    def can_continue(self) -> bool:
        return self.status != "running" and not self.obstacle

    @property
    def criteria(self) -> list[str]:
        return self.served.criteria(self.state)

    @property
    def lower_limits(self) -> Json:
        return dict(as_data(self.served.lower_limits(self.state)))

    @property
    def notes(self) -> tuple[str, ...]:
        """Less the one on how to apply the work, for which the page has a button."""
        notes = self.state.outcome.notes if self.state.outcome else ()
        return tuple(note for note in notes if not note.startswith("The changes are in a copy."))

    @property
    def drops(self) -> list[list[str]]:
        """The calls that a message would drop: one without attachments, and one with them."""
        return [
            [f"{it.tool}: {gist(it.arguments)}" for it in dropped_calls(self.state, attached)]
            for attached in (False, True)
        ]

    @cached_property
    def evidence(self) -> Evidence | None:
        return evidence_of(latest_checks(self.state)) if self.state.outcome else None

    def lines_around(self, finding: Finding) -> list[DiffLine]:
        lines = diff_lines(self.live_run.diffs[1].get(finding.file, ""))
        for place, line in enumerate(lines):
            if line.number == finding.line:
                return lines[max(place - _LINES_AROUND, 0) : place + _LINES_AROUND + 1]
        return []

    @property
    def waited(self) -> float:
        """Seconds of work since the latest event."""
        return max(time.time() - self.state.latest_at, 0) if self.status == "running" else 0

    @property
    def seconds(self) -> float:
        return self.state.seconds + self.waited

    @property
    def draft(self) -> str:
        return secrets.redact(self.live_run.draft)

    @property
    def thought(self) -> str:
        return secrets.redact(self.live_run.thought)

    @property
    def activity(self) -> str:
        talk = self.state.conversation
        if not self.is_agent or talk.open_calls or self.state.awaited:
            return "Working"
        if not talk.unchecked:
            starting = talk.has_way_out and not talk.prepared
            return "Running the tests on the starting code" if starting else "Waiting for the model"
        # Programs check first, and then the judges.
        left = [it for it in talk.checks if it.name not in self.live_run.transcript.checked]
        for check in sorted(left, key=lambda it: it.kind == "judge"):
            return (
                f"{'Waiting for the judge' if check.kind == 'judge' else 'Checking'}: {check.name}"
            )
        return "Checking the answer"

    def advised(self, advice: str) -> str:
        """The outcome's detail, with the page's advice in place of the command line's."""
        outcome = self.state.outcome
        assert outcome is not None
        return f"{outcome.cause} {advice}" if self.can_continue else outcome.detail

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
        had, most = getattr(self.state.budget, name, None), getattr(self.served.budget, name, None)
        if had is None or (most is not None and most <= had):
            return None
        return {name: most or 2 * had}


def latest_checks(state: RunState) -> tuple[CheckResult, ...]:
    return state.outcome.checks if state.outcome else ()


def findings_of(state: RunState) -> dict[str, list[Finding]]:
    """What the audit of the run's tests found, by path."""
    found, evidence = defaultdict(list), evidence_of(latest_checks(state))
    for finding in evidence.findings if evidence else ():
        found[finding.file].append(finding)
    return dict(found)
