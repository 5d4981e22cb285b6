"""Python's parser, for text that a model wrote."""

import ast
import contextlib
import warnings
from typing import Literal


def parse_python(source: str, mode: Literal["exec", "eval"]) -> ast.AST:
    """The syntax tree, with no warning about the text, such as of an unknown escape.

    Raises SyntaxError for any text that Python cannot read.
    """
    try:
        return _parsed(source, mode)
    except (ValueError, RecursionError, MemoryError):
        raise SyntaxError("the code is nested too deeply, or is no text") from None


def _parsed(source: str, mode: str) -> ast.AST:
    with warnings.catch_warnings(action="ignore"):
        # Early releases of Python 3.11 fail a parse during which a finalizer or a thread parses.
        with contextlib.suppress(SystemError):
            return ast.parse(source, mode=mode)
        return ast.parse(source, mode=mode)
