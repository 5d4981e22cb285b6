"""The Berkeley Function Calling Leaderboard's simple cases, and the grading of one reply."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

Json: TypeAlias = dict[str, Any]

_SCHEMA_TYPES = {"dict": "object", "float": "number", "tuple": "array", "any": "string"}
_LEFT_OUT = ""  # among an argument's right values, it marks the argument as optional


@dataclass(frozen=True)
class Problem:
    id: str
    question: str
    function: Json  # name, description and parameters, as a JSON Schema
    right: dict[str, list[Any]]  # the values that each argument may have

    def fault(self, calls: list[Json]) -> str | None:
        """What is wrong with the calls in a reply, each a `name` and `arguments`."""
        if len(calls) != 1:
            return f"{len(calls)} calls"
        if calls[0].get("name") != self.function["name"]:
            return "another function"
        if not isinstance(arguments := calls[0].get("arguments"), dict):
            return "no arguments"
        required = self.function["parameters"]["required"]
        absent = [name for name in required if name not in arguments]
        wrong = absent or _wrong_keys(arguments, self.right)
        return f"wrong or missing: {', '.join(wrong)}" if wrong else None


def read_problems(folder: Path) -> list[Problem]:
    def lines(path: str) -> list[Json]:
        return list(map(json.loads, (folder / path).read_text(encoding="utf-8").splitlines()))

    answers = {each["id"]: each["ground_truth"][0] for each in lines("answers/simple.jsonl")}
    problems = []
    for each in lines("simple.jsonl"):
        [[message]], [given] = each["question"], each["function"]
        [right] = answers[each["id"]].values()
        function = {
            "name": given["name"].replace(".", "_"),  # smolagents takes only identifiers
            "description": given["description"],
            "parameters": _as_json_schema(given["parameters"]),
        }
        problems.append(Problem(each["id"], message["content"], function, right))
    return problems


def _as_json_schema(schema: Json) -> Json:
    schema = {**schema, "type": _SCHEMA_TYPES.get(schema["type"], schema["type"])}
    if "items" in schema:
        schema["items"] = _as_json_schema(schema["items"])
    if "properties" in schema:
        schema["properties"] = {k: _as_json_schema(v) for k, v in schema["properties"].items()}
    return schema


def _wrong_keys(given: Json, right: dict[str, list[Any]]) -> list[str]:
    def holds(key: str) -> bool:
        if key not in given:
            return _LEFT_OUT in right[key]
        return any(_matches(given[key], value) for value in right.get(key, ()))

    return [key for key in {**right, **given} if not holds(key)]


def _matches(given: Any, right: Any) -> bool:
    match right:
        case dict():
            return isinstance(given, dict) and not _wrong_keys(given, right)
        case list():
            alike = isinstance(given, list) and len(given) == len(right)
            return alike and all(map(_matches, given, right))
        case str():
            return isinstance(given, str) and _plain(given) == _plain(right)
    return bool(given == right) and isinstance(given, bool) == isinstance(right, bool)


def _plain(text: str) -> str:
    """As on the leaderboard, letter case, spaces and some punctuation do not count."""
    return re.sub(r"[-_ ,./*^]", "", text.lower()).replace("'", '"')
