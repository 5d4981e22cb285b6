"""What a person's command adds to a run's journal, or why it cannot."""

from untildone.core import events as ev
from untildone.core.errors import RunConflict, SetupError
from untildone.core.state import RunState

LONGEST_MESSAGE = 2_000_000


def require_text(text: str, what: str) -> None:
    if not isinstance(text, str) or not text.strip():
        raise SetupError(f"The {what} is empty. Say in words what you want.")
    if len(text) > LONGEST_MESSAGE:
        raise SetupError(
            f"The {what} has {len(text):,} characters, and the limit is {LONGEST_MESSAGE:,}. "
            "Put the material in a file, and name the file."
        )


def require_id(given: object, example: str) -> None:
    if not isinstance(given, str):
        raise SetupError(f"Give an id, such as {example}, and not a {type(given).__name__}.")


def message_event(state: RunState, message: str) -> ev.Event:
    """The reply to the run's question if it has one, and otherwise a new turn."""
    require_text(message, "message")
    for pending in state.outcome.pending if state.outcome else ():
        if pending.reason == "question":
            return ev.Answered(pending.id, message)
    if state.started.kind not in ("agent", "world.agent"):
        raise RunConflict(f"Run {state.run} has asked no question. Resume it without a message.")
    return ev.UserSaid(message)


def pending_call(state: RunState, call: str | None) -> ev.Pending:
    """The call that a decision is for. It must be one that the run's outcome has shown."""
    require_id(call or "", "outcome.pending[0].id")
    shown = state.outcome.pending if state.outcome else ()
    calls = {pending.id: pending for pending in shown if pending.reason != "question"}
    listed = ", ".join(f"{pending.id} ({pending.tool})" for pending in calls.values())
    if call in calls:
        return calls[call]
    if call in state.decisions:
        waits = f" The run now waits for: {listed}." if calls else ""
        raise RunConflict(f"Call {call} has already been decided.{waits}")
    if not calls:
        where = f"is {state.outcome.status}" if state.outcome else "has to be resumed first"
        raise RunConflict(f"Run {state.run} waits for no decision: it {where}.")
    if call is not None:
        raise RunConflict(
            f"Run {state.run} has no call {call!r} to decide. It waits for: {listed}."
        )
    if state.decisions or len(calls) > 1:
        raise RunConflict(f"Name the call that you mean. Run {state.run} waits for: {listed}.")
    return next(iter(calls.values()))
