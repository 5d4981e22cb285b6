"""Grading what an agent did against a case."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import replace
from decimal import Decimal

from untildone.core.checks import Attempt, Check
from untildone.core.events import CheckResult
from untildone.core.messages import AssistantMessage, Message, ToolCall
from untildone.core.text import cut
from untildone.evals import calls, words
from untildone.evals.case import Case
from untildone.loop.checks import run_checks

_QUOTED = 300


async def grade(case: Case, attempt: Attempt, also: Sequence[Check] = ()) -> list[CheckResult]:
    """All that grades a case. No judge is paid while a program's check fails."""
    results = [*grade_answer(case, attempt.answer), *grade_calls(case, attempt.messages)]
    return results + await run_checks((*case.until, *also), replace(attempt, results=results))


def grade_answer(case: Case, answer: str) -> list[CheckResult]:
    """One result for each `expect`. Its name gives the expected value away, and nothing else."""
    feedback = f"The answer was: {cut(answer, _QUOTED)}" if answer.strip() else "No answer came."
    return [_result(*_compared(case, expected, answer), feedback) for expected in case.expect]


def grade_calls(case: Case, messages: Iterable[Message]) -> list[CheckResult]:
    """A call counts once the model has chosen it, whether or not it ran."""
    made = [call for m in messages if isinstance(m, AssistantMessage) for call in m.calls]
    results = []
    if case.calls:
        order = ", then " if case.ordered else ", "
        absent = calls.missing(case.calls, made)
        fault = f"Missing: {', '.join(map(str, absent))}." if absent else "The order is wrong."
        passed = calls.in_order(case.calls, made) if case.ordered else not absent
        name = f"calls {order.join(map(str, case.calls))}"
        results.append(_result(name, passed, f"{fault} {_listed(made)}"))
    for call in case.forbidden:
        offending = list(filter(call.fits, made))
        results.append(_result(f"never calls {call}", not offending, _listed(offending)))
    return results


def _compared(case: Case, expected: str, answer: str) -> tuple[str, bool]:
    # macOS can save an accent as a character of its own.
    expected, answer = (unicodedata.normalize("NFC", text) for text in (expected, answer))
    match case.match:
        case "words":
            return f'the answer contains "{expected}"', words.contains(answer, expected)
        case "exact":
            return f'the answer is "{expected}"', answer.strip() == expected
        case "regex":
            return f"the answer matches {expected}", bool(re.search(expected, answer.strip()))
        case "numeric":
            wanted, margin = words.as_number(expected), Decimal(str(case.tolerance))
            assert wanted is not None
            near = any(abs(last - wanted) <= margin for last in words.numbers(answer)[-1:])
            return f"the last number is {expected}{f' ± {margin}' if margin else ''}", near


def _listed(made: Sequence[ToolCall]) -> str:
    shown = ", ".join(cut(calls.written(call.name, call.arguments), _QUOTED) for call in made)
    return f"It called {cut(shown, 4 * _QUOTED)}." if made else "It called no tool."


def _result(name: str, passed: bool, feedback: str) -> CheckResult:
    return CheckResult(name, passed, feedback="" if passed else feedback)
