"""A Python function as a check."""

import inspect
import re
import sys
from collections.abc import Callable
from typing import Any, Literal

from untildone.core import threads
from untildone.core.checks import Attempt
from untildone.core.events import CheckResult, CheckSpec
from untildone.core.text import cut

_LONGEST_FEEDBACK = 4_000


class FunctionCheck:
    """True or a regex match passes, and all else fails. Text or an exception is the feedback.

    A `(passed, feedback)` pair says both. The docstring's first line is shown to the worker.
    """

    by: Literal["program"] = "program"

    def __init__(self, function: Callable[[Attempt], Any]) -> None:
        self.function = function
        name = getattr(function, "__qualname__", type(function).__name__)
        doc = inspect.getdoc(function) if inspect.isroutine(function) else None
        criterion = doc.partition("\n")[0] if doc else None
        short_name = name.rpartition(".")[2].replace("<lambda>", "a Python check")
        code = getattr(function, "__code__", None)
        place = {
            "module": getattr(function, "__module__", None),
            "name": name,
            "file": code.co_filename if code else None,
        }
        self.spec = CheckSpec("function", criterion or short_name, criterion, place)

    @classmethod
    def restore(cls, spec: CheckSpec) -> "FunctionCheck | None":
        """Only among the modules that are loaded: a journal must not make us import code."""
        function = getattr(sys.modules.get(spec.options["module"]), spec.options["name"], None)
        check = cls(function) if callable(function) else None
        return check if check and check.spec == spec else None

    async def check(self, attempt: Attempt) -> CheckResult:
        try:
            passed, feedback = _read(await threads.call(self.function, attempt))
        except AssertionError as error:
            passed, feedback = False, str(error)
        except Exception as error:
            passed, feedback = False, f"The check raised {type(error).__name__}: {error}"
        return CheckResult(self.spec.name, passed, feedback=cut(feedback, _LONGEST_FEEDBACK))


def _read(result: Any) -> tuple[bool, str]:
    match result:
        case str():
            return False, result
        case CheckResult():
            return result.passed, result.feedback
        case tuple((passed, feedback)) if _is_verdict(passed):
            return bool(passed), str(feedback or "")
    if _is_verdict(result):
        return bool(result), ""
    return False, f"The check returned {result!r}. It has to return True to pass."


def _is_verdict(result: object) -> bool:
    """Truthiness is none: a list of problems and an exit code of 1 are both truthy."""
    # By name, to take numpy's without importing it.
    return isinstance(result, re.Match) or type(result).__name__ in ("bool", "bool_")
