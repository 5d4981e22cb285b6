"""A calculator and scratch interpreter."""

import contextlib
import textwrap
from collections.abc import AsyncIterator, Sequence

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


@tool(safe_to_repeat=True)
def run_python(code: str) -> str:
    """Calculate with Python. It has no files."""
    from pydantic_monty import MontyCrashedError, MontyError

    from untildone.sandbox import monty

    printed, value = monty.evaluate(textwrap.dedent(unfenced(code)))
    if isinstance(value, MontyError):
        crashed = isinstance(value, MontyCrashedError)
        kinds = (MemoryError if crashed else type(value.exception())).__mro__
        hint = next((_HINTS[kind] for kind in kinds if kind in _HINTS), "Correct the code.")
        raise ToolError(f"{printed}{monty.explain(value)}\n{hint}")
    shown = printed if value is None else f"{printed}{value}"
    return shown.removesuffix("\n") or "It ran, and printed nothing. Use print() to see a value."


@contextlib.asynccontextmanager
async def open_tools(context: ToolSetContext) -> AsyncIterator[Sequence[Tool]]:
    yield [run_python]
