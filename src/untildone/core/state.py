"""A run's state: a fold over its events, and nothing else."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, TypeVar, cast

import msgspec
from msgspec import structs

from untildone.core import events as ev
from untildone.core.budget import Usage
from untildone.core.conversation import Conversation
from untildone.core.errors import SetupError
from untildone.core.messages import Json, Reply

_S = TypeVar("_S")


class RunState:
    def __init__(self, events: Sequence[ev.Event]) -> None:
        started = events[0]
        assert isinstance(started, ev.RunStarted)
        self.started = started
        self.run = started.run
        self.root = started.lineage[0] if started.lineage else started.run
        self._recipe = started.recipe
        self._specs: dict[type, Any] = {}
        self.budget = started.budget
        self.lasting = started.lasting  # the limits that outlast the turn; None for `budget`
        self.turn_checks = started.turn_checks
        self.needs_deps = started.needs_deps
        self.permissions = started.permissions.upgraded()
        self._ancestors_deadline = started.deadline
        self.copy: ev.Isolated | None = None  # its own, and not one that it shares with its parent
        self.told = 0  # how many of the messages in its inbox it has read
        self.seq = 0
        self.usage = Usage()  # its own; the journal's summary adds the children's
        self.usage_before_step = self.usage
        self.seconds = 0.0  # spent working, not waiting for a person
        self.latest_at = started.at
        self.outcome: ev.Outcome | None = None  # set while the run is not working
        self.last_outcome = 0  # the seq of the latest outcome
        self.conversation = Conversation()
        self.in_flight: dict[str, ev.ToolStarted] = {}
        self.finished: dict[str, ev.ToolFinished] = {}
        self.decisions: dict[str, ev.Decided] = {}
        self.answers: dict[str, ev.Answered] = {}
        self.shown: set[str] = set()  # the ids of all that has waited for a person
        self.dropped: list[ev.Pending] = []  # the approvals that this turn's message passed over
        self.edited: dict[str, Json] = {}  # the arguments that a person gave, by call
        self.requests: set[str] = set()  # the tokens that it has been resumed with
        self.always_allowed: set[str] = set()
        self.consulted: dict[str, Reply] = {}
        self.notes: dict[str, dict[str, Any]] = {}  # by topic, then key
        self.children: dict[str, str] = {}  # run ids by key
        self.awaited: set[str] = set()  # children started since the latest outcome
        self._waiting: tuple[ev.Pending, ...] = ()
        self._decisions_used: Counter[str] = Counter()
        for event in events:
            self.apply(event)

    @property
    def deadline(self) -> float | None:
        """When the time of this run or an ancestor runs out, on the wall clock."""
        limit = self.budget.seconds
        own = None if limit is None else self.latest_at + limit - self.seconds
        return min(filter(None, (own, self._ancestors_deadline)), default=None)

    def spec(self, kind: type[_S]) -> _S:
        """What the run is made of. Each kind of run has its own type for that."""
        if kind not in self._specs:
            try:
                self._specs[kind] = msgspec.convert(self._recipe, kind)
            except msgspec.ValidationError:
                raise SetupError(
                    f"Run {self.run} is of the kind {self.started.kind}, which does not fit here."
                ) from None
        return cast(_S, self._specs[kind])

    def forget_turn_checks(self) -> None:
        """For a command that is about to record the checks without those of the turn."""
        talk = self.conversation
        talk.checks = talk.checks[: len(talk.checks) - self.turn_checks]
        self.turn_checks = 0

    def pending_id(self, call: str) -> str:
        """The id for the next decision on a call. A used one never comes round again."""
        used = self._decisions_used[call]
        return f"{call}.{used + 1}" if used else call

    def in_doubt(self) -> tuple[ev.Pending, ...]:
        return tuple(
            ev.Pending(self.pending_id(call), "in_doubt", started.name, started.arguments)
            for call, started in self.in_flight.items()
            if not started.safe_to_repeat and self.pending_id(call) not in self.decisions
        )

    def apply(self, event: ev.Event) -> None:
        if self.outcome is None and not isinstance(event, ev.Resumed):
            self.seconds += max(0.0, event.at - self.latest_at)
        self.seq, self.latest_at, self.outcome = event.seq, event.at, None
        self.conversation.apply(event, self.in_flight)
        if isinstance(event, ev.Replied):
            self.usage_before_step = self.usage
        if isinstance(event, ev.CHARGED):
            self.usage += event.usage
        match event:
            case ev.ToolStarted():
                self.in_flight[event.call] = event
                if decided := self.decisions.get(self.pending_id(event.call)):
                    self._decisions_used[event.call] += 1
                    if decided.arguments is not None:
                        self.edited[event.call] = event.arguments
            case ev.ToolFinished():
                self.in_flight.pop(event.call, None)
                self.finished[event.call] = event
            case ev.Isolated():
                self.copy = event
                self.permissions = structs.replace(
                    self.permissions,
                    workspace=event.workspace,
                    origin=event.origin,
                    shared=event.shared,
                )
            case ev.Consulted():
                self.consulted[event.key] = event.reply
            case ev.Noted():
                self.notes.setdefault(event.topic, {})[event.key] = event.value
            case ev.ChildStarted():
                self.children[event.key] = event.child
                self.awaited.add(event.child)
            case ev.Resumed():
                self._resumed(event)
            case ev.Outcome():
                self.outcome, self.last_outcome = event, event.seq
                self.shown.update(pending.id for pending in event.pending)
                if event.pending or event.status != "interrupted":
                    self._waiting = event.pending
                self.awaited.clear()
            case _:
                self._heard_from_user(event)

    def _resumed(self, event: ev.Resumed) -> None:
        self.budget = event.budget or self.budget
        self.lasting = event.lasting or self.lasting
        self.turn_checks = self.turn_checks if event.checks is None else event.turn_checks
        self.needs_deps |= event.needs_deps
        self.requests |= {event.request} - {""}
        self._recipe, self._specs = event.recipe or self._recipe, {}
        self.permissions = (event.permissions or self.permissions).upgraded()
        self._ancestors_deadline = event.deadline
        self.awaited.clear()

    def _heard_from_user(self, event: ev.Event) -> None:
        match event:
            case ev.UserSaid():
                self.in_flight.clear()
                undecided = (each for each in self._waiting if each.id not in self.decisions)
                self.dropped = [each for each in undecided if each.reason == "approval"]
            case ev.Told():
                self.told = max(self.told, event.number)
            case ev.Decided():
                self.decisions[event.pending] = event
                if event.allow and event.always:
                    self.always_allowed.add(event.tool)
            case ev.Answered():
                self.answers[event.pending] = event
