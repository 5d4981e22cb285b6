"""A run's events as the entries that a reader sees, each with an id that never changes."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import ClassVar, TypeAlias

from untildone.core import events as ev
from untildone.core.messages import Json


@dataclass
class Said:
    kind: ClassVar = "said"
    id: str
    text: str
    checks: tuple[ev.CheckSpec, ...] = ()


@dataclass
class Reply:
    kind: ClassVar = "reply"
    id: str
    text: str
    thought: str
    problem: str | None


@dataclass
class Call:
    kind: ClassVar = "call"
    id: str
    name: str
    arguments: Json
    status: str = "not run"  # then "running", and "cut off", "unknown" or its result's status
    finished: ev.ToolFinished | None = None
    child: str | None = None


@dataclass
class Attempt:
    kind: ClassVar = "attempt"
    id: str
    number: int
    checks: tuple[ev.CheckResult, ...] = ()
    ended: ev.AttemptEnded | None = None


@dataclass
class Remark:
    kind: ClassVar = "remark"
    id: str
    text: str


Entry: TypeAlias = Said | Reply | Call | Attempt | Remark


class Transcript:
    def __init__(self, events: Iterable[ev.Event] = ()) -> None:
        self._entries: list[Entry] = []
        self._open_calls: dict[str, Call] = {}
        self._attempt: Attempt | None = None
        self._checks: tuple[ev.CheckSpec, ...] = ()
        self._outcome: ev.Outcome | None = None
        self._in_doubt: set[str] = set()
        for event in events:
            self.apply(event)

    def __iter__(self) -> Iterator[Entry]:
        return iter(self._entries)

    def apply(self, event: ev.Event) -> list[Entry]:
        """Take in a stored event. Returns the entries that it added or changed."""
        entry_id = f"e{event.seq}"
        match event:
            case ev.RunStarted():
                self._checks = event.checks
                return self._add(Said(entry_id, event.task, event.checks))
            case ev.UserSaid():
                self._open_calls.clear()
                return self._add(Said(entry_id, event.text, self._checks))
            case ev.Answered():
                return self._add(Said(entry_id, event.text))
            case ev.Replied():
                return self._replied(entry_id, event)
            case ev.ToolStarted() | ev.ToolFinished():
                return self._called(entry_id, event)
            case ev.ChildStarted() if call := self._open_calls.get(event.key):
                call.child = event.child
                return [call]
            case ev.Checked() | ev.AttemptEnded():
                return self._checked(entry_id, event)
            case ev.Decided():
                return self._add(
                    Remark(entry_id, _decision(event, event.pending in self._in_doubt))
                )
            case ev.Trimmed():
                return self._add(Remark(entry_id, "Earlier steps were cut to fit the context."))
            case ev.Resumed():
                return self._resumed(entry_id, event)
            case ev.Outcome():
                return self._rested(event)
        return []

    def _add(self, *entries: Entry) -> list[Entry]:
        self._entries += entries
        return list(entries)

    def _replied(self, entry_id: str, event: ev.Replied) -> list[Entry]:
        message, added = event.message, []
        if message.text.strip() or message.thought.strip() or event.problem:
            added += self._add(Reply(entry_id, message.text, message.thought, event.problem))
        for place, call in enumerate(() if event.problem else message.calls):
            self._open_calls[call.id] = Call(f"{entry_id}-{place}", call.name, call.arguments)
            added += self._add(self._open_calls[call.id])
        return added

    def _called(self, entry_id: str, event: ev.ToolStarted | ev.ToolFinished) -> list[Entry]:
        if event.call not in self._open_calls:  # a program made it, and no model asked for it
            self._open_calls[event.call] = Call(entry_id, event.name, {})
            self._add(self._open_calls[event.call])
        call = self._open_calls[event.call]
        if isinstance(event, ev.ToolStarted):
            call.status, call.arguments = "running", event.arguments
        else:
            # "denied" would say that it had no effect, and of a cut-off call nobody knows that.
            skipped = event.status == "denied" and call.status in ("running", "cut off")
            call.status, call.finished = "unknown" if skipped else event.status, event
            del self._open_calls[event.call]
        return [call]

    def _checked(self, entry_id: str, event: ev.Checked | ev.AttemptEnded) -> list[Entry]:
        if (attempt := self._attempt) is None:
            attempt = self._attempt = Attempt(entry_id, event.attempt)
        if isinstance(event, ev.Checked):
            attempt.checks += (event.result,)
        else:
            attempt.checks, attempt.ended, self._attempt = event.checks, event, None
        if not attempt.checks:
            return []
        return self._add(attempt) if attempt.id == entry_id else [attempt]

    def _resumed(self, entry_id: str, event: ev.Resumed) -> list[Entry]:
        outcome, self._outcome, self._attempt = self._outcome, None, None
        if event.checks is not None:
            self._checks = event.checks
        if outcome is None:
            return self._add(Remark(entry_id, "Its process ended here, and the run went on later."))
        if outcome.status in ("passed", "answered", "waiting"):
            return []
        why = f" ({outcome.reason})" if outcome.reason else ""
        return self._add(Remark(entry_id, f"Resumed after it ended as {outcome.status}{why}."))

    def _rested(self, outcome: ev.Outcome) -> list[Entry]:
        self._outcome = outcome
        self._in_doubt |= {it.id for it in outcome.pending if it.reason == "in_doubt"}
        running = [call for call in self._open_calls.values() if call.status == "running"]
        asks = outcome.status == "waiting" and outcome.reason != "in_doubt"
        for call in running:
            call.status = "waiting" if asks else "cut off"
        return list(running)


def _decision(event: ev.Decided, in_doubt: bool) -> str:
    yes, no = ("Chose to repeat", "Chose not to repeat") if in_doubt else ("Approved", "Denied")
    verb = yes if event.allow else no
    scope = " for the rest of the run" if event.allow and event.always else ""
    return f"{verb} {event.tool}{scope}" + (f": {event.reason}" if event.reason else ".")
