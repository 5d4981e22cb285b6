"""What a run does next, read from its state alone."""

import math
from typing import NamedTuple

from untildone.core.ending import Ending
from untildone.core.state import RunState

SAME_FAILURES = 3
REPEATED_STEPS = 4
REPEATED_POLLS = 30


class Work:
    pass


class CheckAnswer(NamedTuple):
    answer: str


def next_step(state: RunState) -> Work | CheckAnswer | Ending:
    talk = state.conversation
    if talk.fatal is not None:
        return Ending("failed", detail=talk.fatal)
    if talk.open_calls:
        return Work()
    if talk.unchecked and talk.gives_up(talk.answer or ""):
        detail = "The worker says that the task cannot be done honestly."
        return Ending("waiting", "blocked", detail, advice="Resume with your decision.")
    if talk.unchecked:
        return CheckAnswer(talk.answer or "") if talk.checks else Ending("answered")
    return _after_verdict(state) or _going_nowhere(state) or Work()


def _after_verdict(state: RunState) -> Ending | None:
    talk = state.conversation
    if talk.verdict is None:
        return None
    if talk.verdict.passed:
        return Ending("passed")
    if pending := talk.question or talk.review:
        return Ending.waiting_for(pending)
    if len(talk.attempts) >= (state.budget.attempts or math.inf):
        advice = "Resume with a hint or a higher --max-attempts."
        return Ending("unmet", detail="The attempts are used up.", advice=advice)
    if talk.same_failures >= SAME_FAILURES:
        detail = f"The same answer and files failed the same way {SAME_FAILURES} times."
        return Ending("waiting", "stuck", detail, advice="Resume with a hint.")
    return None


def _going_nowhere(state: RunState) -> Ending | None:
    talk = state.conversation
    if talk.errors >= (state.budget.errors or math.inf):
        detail = f"{talk.errors} steps in a row gave only errors. The last: {talk.last_error}"
        advice = "Resume with a hint or a higher --max-errors."
        return Ending("stopped", "errors", detail, advice=advice)
    if talk.repeats >= REPEATED_STEPS or talk.polls >= REPEATED_POLLS:
        detail = "The worker keeps making the same calls with the same results."
        return Ending("waiting", "stuck", detail, advice="Resume with a hint.")
    return None
