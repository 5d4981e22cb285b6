"""A Python function as a check."""

import inspect
import math
import os
import re
import sys
import traceback
from collections.abc import Callable
from decimal import Decimal
from numbers import Real
from pathlib import Path
from typing import Any, Literal

from msgspec import structs

from untildone.core import threads
from untildone.core.checks import Attempt
from untildone.core.context import calling
from untildone.core.ending import Ending, Halt
from untildone.core.errors import SetupError, log_exception
from untildone.core.events import CheckResult, CheckSpec
from untildone.core.text import cut, digest

_LONGEST_FEEDBACK = 4_000


class FunctionCheck:
    """True or a regex match passes, and all else fails. Text or an exception is the feedback,
    but one that no answer can cause, such as a `NameError`, ends the run.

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
        if not callable(function):
            return None
        at_least = spec.options.get("at_least")
        check = cls(function) if at_least is None else Score(function, at_least=at_least)
        return check if check.spec == spec else None

    async def check(self, attempt: Attempt) -> CheckResult:
        run, files = attempt._run, [(file.path, file.digest) for file in attempt.files]
        try:
            with calling(
                run, f"check-{digest(self.spec, len(attempt.messages), files)}", repeatable=True
            ):
                return self._result(await threads.call(self.function, attempt))
        except AssertionError as error:
            feedback = str(error)
        except Exception as error:
            feedback = f"The check raised {type(error).__name__}: {error}"
            if place := _bug_in(error, attempt):
                log_exception(f"The check {self.spec.name!r} raised, in run {run.id}.")
                detail = f"The check {self.spec.name!r} has a bug{place}. {feedback}"
                raise Halt(Ending("failed", detail=detail, advice="Fix it and resume.")) from None
        return CheckResult(self.spec.name, False, feedback=cut(feedback, _LONGEST_FEEDBACK))

    def _result(self, returned: Any) -> CheckResult:
        passed, feedback = _read(returned)
        return CheckResult(self.spec.name, passed, feedback=cut(feedback, _LONGEST_FEEDBACK))


class Score(FunctionCheck):
    """A function that gives an attempt a number, which must be `at_least` this much to pass.

    An eval reports its mean, under the function's name.
    """

    def __init__(self, function: Callable[[Attempt], Any], *, at_least: float) -> None:
        if not callable(function) or not _is_number(at_least):
            raise SetupError("Write a score like Score(function, at_least=0.8).")
        super().__init__(function)
        self._name = getattr(function, "__name__", "<lambda>").replace("<lambda>", "score")
        self._at_least = at_least
        options = self.spec.options | {"at_least": at_least}
        name = f"{self._name} is at least {at_least:g}"
        self.spec = structs.replace(self.spec, name=name, options=options)

    def _result(self, returned: Any) -> CheckResult:
        if not _is_number(returned):
            feedback = f"It returned {returned!r:.200}, which is no finite number."
            return CheckResult(self.spec.name, False, feedback=feedback)
        score = float(returned)
        details = {"scores": {self._name: score}}
        return CheckResult(
            self.spec.name, score >= self._at_least, feedback=f"It is {score:g}.", details=details
        )


def _is_number(value: Any) -> bool:
    return isinstance(value, Real | Decimal) and math.isfinite(value)


def _bug_in(error: Exception, attempt: Attempt) -> str | None:
    """Where the check is wrong whatever the answer, or None if the worker may be to blame."""
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [frame for frame in frames if frame.filename not in (__file__, threads.__file__)]
    if not theirs:  # the call itself failed
        return ": it must take one argument, the attempt" if isinstance(error, TypeError) else None
    last, root = theirs[-1], attempt.workspace or Path()
    written = {str(root / file.path) for file in attempt.files}
    # The check may have run the worker's code, from a file or as text.
    if written & {frame.filename for frame in theirs} or (
        last.filename != theirs[0].filename and not os.path.isfile(last.filename)
    ):
        return None
    owner = getattr(error, "obj", None)
    # An answer of the type `A | B` may well lack a field of A, so the output is not among them.
    is_ours = owner is attempt or owner is attempt.deps is not None
    misspelt = is_ours or (inspect.ismodule(owner) and not attempt.workspace)
    if (
        isinstance(error, NameError)
        or (isinstance(error, AttributeError) and misspelt)
        or (isinstance(error, ImportError) and not attempt.workspace)
    ):
        return f" in {os.path.basename(last.filename)}, line {last.lineno}"
    return None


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
    hint = " For a number, use Score(function, at_least=...)." if isinstance(result, float) else ""
    return False, f"The check returned {result!r}. It has to return True to pass.{hint}"


def _is_verdict(result: object) -> bool:
    """Truthiness is none: a list of problems and an exit code of 1 are both truthy."""
    # By name, to take numpy's without importing it.
    return isinstance(result, re.Match) or type(result).__name__ in ("bool", "bool_")
