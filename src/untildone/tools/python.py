"""A calculator and scratch interpreter."""

import contextlib
import re
import textwrap
from collections.abc import AsyncIterator, Sequence
from dataclasses import replace

from untildone.core.errors import ToolError
from untildone.core.text import unfenced
from untildone.core.tool import Tool, ToolSetContext, tool

NEEDS_WORKSPACE = False

_NO_FILES = "This Python has no files. Put the data in the code, or use another tool."
_HINTS: dict[type[BaseException], str] = {
    NameError: "Nothing is kept between calls, so define or import it in the same code.",
    ImportError: "Use plain Python, or math, re, json, random and datetime.",
    OSError: _NO_FILES,
    NotImplementedError: "This is a subset of Python. Write it more plainly.",
    TimeoutError: "Make it do less.",
    MemoryError: "Make it hold or print less.",
}
# A small model takes such an error for the bug that it is to fix.
_NOT_THE_PROJECT = "This error is no fault of the project: run_python cannot reach its code."
_USE_SHELL = "To run tests, commands or the project's code, use shell."
_COMMAND = re.compile(
    r"\A\s*(?:[!$%]|\./|(?:py\.?test|python[\d.]*|pip3?|uv|node|np[mx]|go|cargo|make|git|bash|sh"
    r"|ls|cat|cd|grep|echo)(?:\s*\Z| +[^\s=]))|\bos\.(?:system|popen)\("
)


@tool(safe_to_repeat=True)
def run_python(code: str) -> str:
    """Calculate with Python. It has no files."""
    return _run(code, has_shell=False)


def _run(code: str, *, has_shell: bool) -> str:
    from pydantic_monty import MontyCrashedError, MontyError

    from untildone.sandbox import monty

    printed, value = monty.evaluate(textwrap.dedent(unfenced(code)))
    if isinstance(value, MontyError):
        crashed = isinstance(value, MontyCrashedError)
        kinds = (MemoryError if crashed else type(value.exception())).__mro__
        hint = next((_HINTS[kind] for kind in kinds if kind in _HINTS), "Correct the code.")
        if _COMMAND.search(unfenced(code)):
            hint = f"run_python takes no commands. {_NOT_THE_PROJECT}"
        elif {ImportError, OSError, NameError} & set(kinds):
            hint = f"{hint} {_NOT_THE_PROJECT}"
        if has_shell and _NOT_THE_PROJECT in hint:
            hint = f"{hint} {_USE_SHELL}"
        raise ToolError(f"{printed}{monty.explain(value)}\n{hint}")
    shown = printed if value is None else f"{printed}{value}"
    return shown.removesuffix("\n") or "It ran, and printed nothing. Use print() to see a value."


@contextlib.asynccontextmanager
async def open_tools(context: ToolSetContext) -> AsyncIterator[Sequence[Tool]]:
    has_shell = any(each.set == "shell" for each in context.beside)
    yield [replace(run_python, function=lambda code: _run(code, has_shell=has_shell))]
