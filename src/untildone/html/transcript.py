"""A run's events as the entries that a reader sees, each with an id that never changes."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import ClassVar, TypeAlias

from untildone.core import events as ev
from untildone.core.messages import File, Image, Json

# To the model, a command that fails is a result like any other, which ends in this line.
_EXIT_CODE = re.compile(r"\(failed with exit code (-?\d+)\)\s*\Z")


@dataclass
class Said:
    kind: ClassVar = "said"
    id: str
    text: str
    checks: tuple[ev.CheckSpec, ...] = ()
    images: tuple[Image, ...] = ()
    files: tuple[File, ...] = ()


@dataclass
class Reply:
    kind: ClassVar = "reply"
    id: str
    text: str
    thought: str
    problem: str | None
    cut_off: bool = False


@dataclass
class Call:
    kind: ClassVar = "call"
    id: str
    name: str
    arguments: Json
    status: str = "not run"  # then "running", and "cut off", "unknown" or its result's status
    finished: ev.ToolFinished | None = None
    child: str | None = None
    exit_code: int = 0


@dataclass
class Attempt:
    kind: ClassVar = "attempt"
    id: str
    number: int
    checks: tuple[ev.CheckResult, ...] = ()
    ended: ev.AttemptEnded | None = None
    cut_off: bool = False

    @property
    def status(self) -> str:
        if self.ended is None:
            return "cut off" if self.cut_off else "checking"
        if self.ended.passed:
            return "passed"
        return "rejected" if any(check.failed for check in self.checks) else "review"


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
        self._asked: dict[str, str] = {}  # why each pending id waited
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
                return self._add(
                    Said(entry_id, event.task, event.checks, event.images, event.files)
                )
            case ev.UserSaid():
                said = Said(entry_id, event.text, self._checks, event.images, event.files)
                return self._drop_calls() + self._add(said)
            case ev.Told(number=0):
                pass  # our own notice to the worker
            case ev.Answered() | ev.Told():
                return self._add(Said(entry_id, event.text))
            case ev.Abandoned() if event.text.strip():
                return self._add(Reply(entry_id, event.text, "", None, cut_off=True))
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
                return self._add(Remark(entry_id, _decision(event, self._asked.get(event.pending))))
            case ev.Trimmed():
                return self._add(Remark(entry_id, "Earlier steps were cut to fit the context."))
            case ev.Resumed():
                return self._resumed(entry_id, event)
            case ev.Outcome():
                return self._rested(event)
        return []

    @property
    def checked(self) -> set[str]:
        """The names of the checks that have a result in the attempt that is under way."""
        return {check.name for check in self._attempt.checks} if self._attempt else set()

    def cut_off(self, calls_become: str = "cut off") -> list[Entry]:
        """Nothing is under way any more. Returns the entries that were."""
        changed: list[Entry] = []
        for call in self._open_calls.values():
            if call.status == "running":
                call.status = calls_become
                changed.append(call)
        if self._attempt:
            self._attempt.cut_off = True
            changed += [self._attempt] if self._attempt.checks else []
        self._attempt = None
        return changed

    def _drop_calls(self) -> list[Entry]:
        calls, self._open_calls = self._open_calls.values(), {}
        dropped = [call for call in calls if call.status in ("not run", "waiting")]
        for call in dropped:
            call.status = "dropped"
        return list(dropped)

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
            if event.name == "shell" and (code := _EXIT_CODE.search(event.result[-60:])):
                call.status, call.exit_code = "failed", int(code[1])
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
        outcome, self._outcome, remarks = self._outcome, None, []
        if outcome is None:
            remarks.append("Its process ended here, and the run was resumed later.")
        elif outcome.status not in ("passed", "answered", "waiting"):
            why = f" ({outcome.reason})" if outcome.reason else ""
            remarks.append(f"Resumed after it ended as {outcome.status}{why}.")
        if event.checks not in (None, self._checks):
            self._checks = event.checks or ()
            names = "; ".join(check.name for check in self._checks)
            remarks.append(f"The criteria are now: {names or 'none'}.")
        return self.cut_off() + (self._add(Remark(entry_id, " ".join(remarks))) if remarks else [])

    def _rested(self, outcome: ev.Outcome) -> list[Entry]:
        self._outcome = outcome
        self._asked |= {it.id: it.reason for it in outcome.pending}
        asks = outcome.status == "waiting" and outcome.reason != "in_doubt"
        return self.cut_off("waiting" if asks else "cut off")


def _decision(event: ev.Decided, asked: str | None) -> str:
    yes, no = {
        "in_doubt": ("Chose to repeat {}", "Chose not to repeat {}"),
        "review": ("Accepted the work", "Sent the work back"),
    }.get(asked or "", ("Approved {}", "Denied {}"))
    scope = " for the rest of the run" if event.allow and event.always else ""
    done = (yes if event.allow else no).format(event.tool)
    return f"{done}{scope}" + (f": {event.reason}" if event.reason else ".")
