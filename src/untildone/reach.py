"""What an agent can set going in this process, through the agents and workflows among its tools."""

import inspect
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any


@dataclass(frozen=True)
class Reach:
    files: tuple[str, ...] = ()  # their code runs here, so no worker may change them
    tools: frozenset[str] | None = frozenset()  # None when a tool set has yet to name its own

    def __or__(self, other: "Reach") -> "Reach":
        tools = None if self.tools is None or other.tools is None else self.tools | other.tools
        return Reach(tuple(dict.fromkeys(self.files + other.files)), tools)


def starts_children(function: Callable[..., Any]) -> bool:
    """Such a function has a `reach()` that speaks for them."""
    return getattr(function, "starts_children", False) is True


def reach_of(functions: Iterable[Any]) -> Reach:
    whole = Reach()
    for function in functions:
        whole |= function.reach() if starts_children(function) else Reach(_files_of(function))
    return whole


def journal_files(journal: str | os.PathLike[str] | None) -> tuple[str, ...]:
    if not journal or journal == ":memory:" or "://" in os.fspath(journal):
        return ()
    file = os.path.realpath(journal)
    return file, f"{file}-wal", f"{file}-shm"


def _files_of(function: Any) -> tuple[str, ...]:
    while isinstance(function, partial):
        function = function.func
    layers = (function, inspect.unwrap(function), type(function).__call__)
    codes = filter(None, (getattr(layer, "__code__", None) for layer in layers))
    return tuple(os.path.realpath(code.co_filename) for code in codes)
