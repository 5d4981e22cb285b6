"""Python's parser, for text that a model wrote."""

import ast
import contextlib
import warnings
from typing import Literal


def parse_python(source: str, mode: Literal["exec", "eval"]) -> ast.AST:
    """The syntax tree, with no warning about the text, such as of an unknown escape."""
    with warnings.catch_warnings(action="ignore"):
        # Early releases of Python 3.11 fail a parse during which a finalizer or a thread parses.
        with contextlib.suppress(SystemError):
            return ast.parse(source, mode=mode)
        return ast.parse(source, mode=mode)
