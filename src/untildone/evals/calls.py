"""Tool calls as a case describes them, and their comparison with those that were made."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from untildone.core.messages import Json, ToolCall, Value
from untildone.core.text import as_json
from untildone.models.react.literals import bracketed, call_arguments

_NAME = re.compile(r"[\w.-]+")
_SEPARATORS = " \t\n,;"


class Call(Value, frozen=True, forbid_unknown_fields=True):
    """Any call to this tool that has at least these arguments."""

    name: str
    arguments: Json = {}

    def __post_init__(self) -> None:
        if not _NAME.fullmatch(self.name):  # it would forbid nothing, and so always pass
            raise ValueError(f"{self.name!r} cannot name a tool")

    def __str__(self) -> str:
        return written(self.name, self.arguments) if self.arguments else self.name

    def fits(self, call: ToolCall) -> bool:
        return call.name == self.name and has_arguments(call.arguments, self.arguments)


class Mock(Value, frozen=True, forbid_unknown_fields=True):
    """What a tool gives, without running, for calls that have at least these arguments."""

    name: str
    result: Any = None
    error: str | None = None
    arguments: Json = {}
    # With either of these, it can stand for a tool that the agent does not have.
    description: str | None = None
    parameters: Json | None = None


def written(name: str, arguments: Json) -> str:
    return f"{name}({', '.join(f'{key}={as_json(value)}' for key, value in arguments.items())})"


def read_calls(text: str) -> Iterator[Call]:
    """Calls as `written` spells them, or bare names: `search, add(a=1)`."""
    while text := text.lstrip(_SEPARATORS):
        if not (name := _NAME.match(text)):
            raise ValueError(f"{text[:40]!r} does not start with a tool's name")
        text, arguments = text[name.end() :].lstrip(), {}
        if text.startswith("("):
            brackets = bracketed(text)
            for argument in call_arguments(brackets[1:-1]):
                if argument.name is None:
                    raise ValueError("an argument has no name")
                arguments[argument.name] = argument.value
            text = text.removeprefix(brackets)
        yield Call(name[0], arguments)


def has_arguments(given: Json, wanted: Json) -> bool:
    return all(key in given and _same(given[key], value) for key, value in wanted.items())


def missing(wanted: Sequence[Call], made: Sequence[ToolCall]) -> list[Call]:
    """The wanted calls that are left over when as many as possible get a call of their own."""
    owners: dict[int, Call] = {}

    def assign(call: Call, tried: set[int]) -> bool:
        for place, candidate in enumerate(made):
            if place not in tried and call.fits(candidate):
                tried.add(place)
                if place not in owners or assign(owners[place], tried):
                    owners[place] = call
                    return True
        return False

    return [call for call in wanted if not assign(call, set())]


def in_order(wanted: Sequence[Call], made: Sequence[ToolCall]) -> bool:
    """Other calls may come in between."""
    remaining = iter(made)
    return all(any(map(call.fits, remaining)) for call in wanted)


def _same(given: Any, wanted: Any) -> bool:
    if isinstance(given, dict) and isinstance(wanted, dict):
        return has_arguments(given, wanted)
    if isinstance(given, list) and isinstance(wanted, list):
        return len(given) == len(wanted) and all(map(_same, given, wanted))
    if isinstance(given, str) != isinstance(wanted, str):
        # Tools take "3" for 3, and a cell or a YAML file does not say which was meant.
        return bool(given == as_json(wanted) or as_json(given) == wanted)
    return bool(given == wanted) and isinstance(given, bool) == isinstance(wanted, bool)
