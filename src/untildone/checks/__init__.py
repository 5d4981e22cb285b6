"""What "done" means: tests, a command, a Python function, or a criterion for a judge."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

from untildone.checks.command import Command
from untildone.checks.function import FunctionCheck
from untildone.checks.judge import Judge
from untildone.checks.tests import Tests
from untildone.core.checks import SUBCLASS, Attempt, Check
from untildone.core.errors import SetupError
from untildone.core.events import CheckSpec
from untildone.spec.settings import CheckSettings

__all__ = [
    "Command",
    "Judge",
    "Until",
    "as_checks",
    "checks_from",
    "functions_of",
    "restore_checks",
]

Criterion: TypeAlias = str | Check | Callable[[Attempt], Any]
Until: TypeAlias = Criterion | Iterable[Criterion]


def as_checks(until: Until) -> tuple[Check, ...]:
    alone = isinstance(until, str) or not isinstance(until, Iterable)
    return tuple(map(_as_check, [until] if alone else until))  # type: ignore[arg-type]


def _as_check(criterion: object) -> Check:
    if isinstance(criterion, str):
        return Judge(criterion)
    if inspect.isfunction(criterion) and not inspect.signature(criterion).parameters:
        raise SetupError("A check takes the attempt, as in lambda attempt: '3' in attempt.answer.")
    if callable(criterion):
        return FunctionCheck(criterion)
    if isinstance(criterion, Check):
        if criterion.by not in ("program", "model"):
            raise SetupError(f'A check\'s `by` is "program" or "model", not {criterion.by!r}.')
        return criterion
    raise SetupError(f"{criterion!r} is no check. Give a sentence, Tests, a Command or a function.")


def checks_from(settings: CheckSettings) -> tuple[Check, ...]:
    commands = (
        Command(each) if isinstance(each, str) else Command(each.command, timeout=each.timeout)
        for each in settings.check
    )
    if settings.judge_tools and not settings.until:
        raise SetupError("--judge-tools needs a criterion for the judge. Give one with --until.")
    judges = (Judge(criterion, tools=settings.judge_tools) for criterion in settings.until)
    return (*filter(None, [Tests.of(settings)]), *commands, *judges)


def functions_of(checks: Sequence[Check]) -> list[object]:
    return [check.function for check in checks if isinstance(check, FunctionCheck)]


def restore_checks(specs: Sequence[CheckSpec], known: Sequence[Check]) -> tuple[Check, ...]:
    """A stored run's checks: from those at hand where they match, else from the journal."""
    unused = list(known)

    def restore(spec: CheckSpec) -> Check:
        for place, check in enumerate(unused):
            if check.spec == spec:
                return unused.pop(place)
        match None if SUBCLASS in spec.options else spec.kind:
            case "command":
                return Command.restore(spec)
            case "tests":
                return Tests.restore(spec)
            case "judge":
                return Judge.restore(spec)
            case "function" if found := FunctionCheck.restore(spec):
                return found
        raise SetupError(
            f"The check {spec.name!r} is Python code that this process cannot find. Go on from "
            "the program that defines it, and pass the run's checks again with until=[...]."
        )

    return tuple(map(restore, specs))
