"""From a record in a file, with fields named and filled as people do, to a case."""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any

from untildone.core.errors import SetupError
from untildone.core.messages import Json
from untildone.evals import words
from untildone.evals.case import Case, as_text
from untildone.tools.configfile import require_plain_spaces

_OTHER_NAMES = {
    "task": [],
    "name": ["id"],
    "expect": ["expected", "expects", "expected_answer", "expected_output"],
    "match": [],
    "tolerance": [],
    "calls": ["call", "tool_calls", "expected_calls", "expected_tools", "expect_calls"],
    "ordered": [],
    "forbidden": ["forbid", "forbidden_calls", "forbidden_tools"],
    "until": ["criterion", "criteria"],
    "check": ["checks"],
    "tests": [],
    "files": [],
    "protect": [],
    "mocks": ["mock", "mock_tools"],
    "single_turn": [],
}
_FIELDS = {name: field for field, others in _OTHER_NAMES.items() for name in (field, *others)}
_SPELT = _FIELDS.keys() - {"tests"}  # a column headed Test is a label, and no slip
_YES, _NO = ("true", "yes", "y", "1", "x", "on"), ("false", "no", "n", "0", "off")


def field_named(heading: object) -> str | None:
    return _FIELDS.get(_plain(heading))


def require_known(headings: Iterable[object]) -> None:
    """Fields for people, such as notes, are let be. A misspelt one would drop a check unseen."""
    seen = set()
    for heading in headings:
        field = field_named(heading)
        if field is None and (near := get_close_matches(_plain(heading), _SPELT, 1, 0.8)):
            raise SetupError(f"There is no field {heading!r}. Did you mean {_FIELDS[near[0]]}?")
        if field in seen and field != "name":
            raise SetupError(f"{field} is given twice. Keep one, with a list if need be.")
        if field:
            seen.add(field)


def case_from(record: Any) -> Case:
    if not isinstance(record, dict):
        raise SetupError('This is no case. Write one like {"task": "1 + 2?", "expect": "3"}.')
    require_known(record)
    given: Json = {
        field: value
        for heading, value in record.items()
        if (field := field_named(heading)) and value is not None and str(value).strip()
    }
    if "task" not in given:
        raise SetupError("The case has no task. Give it one, or remove it.")
    for field, value in given.items():
        if field in ("check", "protect", "tests"):
            require_plain_spaces(field, value)
        given[field] = _read(field, value)
    return Case(**given)


def _read(field: str, value: Any) -> Any:
    match field:
        case "task" | "name":
            return as_text(value, field).strip()
        case "match":
            return _plain(value)
        case "tolerance":
            if (number := words.as_number(as_text(value, field))) is None:
                raise SetupError(f"tolerance is a number, such as 0.01, and not {value!r}.")
            return float(number)
        case "ordered" | "single_turn":
            if _plain(value) not in _YES + _NO:
                raise SetupError(f"{field} is yes or no, and not {value!r}.")
            return _plain(value) in _YES
        case "until":
            return [
                as_text(each, field) for each in (value if isinstance(value, list) else [value])
            ]
    return value


def _plain(heading: object) -> str:
    return "_".join(re.findall(r"[^\W_]+", str(heading).casefold()))
