"""For a model that cannot write code: the template's class attributes, as a form to fill in."""

import ast
import json
from collections.abc import Iterator
from functools import lru_cache
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field, create_model

from untildone.core.messages import Json
from untildone.core.output import OutputType
from untildone.world.source import agent_class

_CHANCES = tuple(tenths / 10 for tenths in range(1, 10))
_SHORTEST_LIMIT, _LONGEST_LIMIT = 60, 1_500


class Spec:
    """Its fields are the attributes that are plain text, a list of texts or a chance."""

    def __init__(self, template: str) -> None:
        self._template = template
        self._nodes = dict(_literals(agent_class(template)))
        self.example: Json = {name: ast.literal_eval(node) for name, node in self._nodes.items()}
        fields: dict[str, Any] = {name: (_type(value), ...) for name, value in self.example.items()}
        config = ConfigDict(extra="forbid", protected_namespaces=())
        self.output = OutputType(create_model("Persona", __config__=config, **fields))

    def rendered(self, filled: Json) -> str:
        """The template with these values. They go in as literals, so none can become code."""
        source = self._template.encode()  # the columns of a node count bytes
        starts = [0]
        for line in source.splitlines(keepends=True):
            starts.append(starts[-1] + len(line))
        for name, node in sorted(self._nodes.items(), key=lambda item: _place(item[1]))[::-1]:
            start = starts[node.lineno - 1] + node.col_offset
            end = starts[(node.end_lineno or 0) - 1] + (node.end_col_offset or 0)
            literal = json.dumps(_tidied(filled[name]), ensure_ascii=False).encode()
            source = source[:start] + literal + source[end:]
        return source.decode()


@lru_cache(maxsize=8)
def spec_of(template: str) -> Spec:
    return Spec(template)


def _literals(agent: ast.ClassDef) -> Iterator[tuple[str, ast.expr]]:
    for node in agent.body:
        match node:
            case (
                ast.Assign(targets=[ast.Name(name)], value=value)
                | ast.AnnAssign(target=ast.Name(name), value=ast.expr() as value)
            ) if not name.startswith("_") and _can_be_filled(value):
                yield name, value


def _can_be_filled(node: ast.expr) -> bool:
    match node:
        case ast.Constant(float(chance)):
            return 0 < chance < 1
        case ast.List(items):
            texts = [i for i in items if isinstance(i, ast.Constant) and isinstance(i.value, str)]
            return bool(items) and texts == items
    return isinstance(node, ast.Constant) and isinstance(node.value, str)


def _type(example: Any) -> Any:
    if isinstance(example, float):
        return Literal[_CHANCES]
    if isinstance(example, list):
        item = _type(max(example, key=len))
        return Annotated[list[item], Field(min_length=1, max_length=len(example))]  # type: ignore[valid-type]
    longest = min(max(3 * len(example), _SHORTEST_LIMIT), _LONGEST_LIMIT)
    return Annotated[str, Field(min_length=2, max_length=longest)]


def _tidied(value: Any) -> Any:
    if isinstance(value, list):
        return [_tidied(item) for item in value]
    return value.strip() if isinstance(value, str) else value


def _place(node: ast.expr) -> tuple[int, int]:
    return node.lineno, node.col_offset
