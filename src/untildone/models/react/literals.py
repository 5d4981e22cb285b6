"""Values as models write them: JSON, Python literals and calls. Nothing is ever evaluated."""

import ast
import json
import re
from typing import Any, NamedTuple, cast

import msgspec

from untildone.core.syntax import parse_python

LONGEST_PYTHON = 200_000  # Python's parser is not safe on text of any size
DEEPEST = 64
_PIECE = re.compile(r""""(?:[^"\\]|\\.)*+"|(?<!\\)'(?:[^'\\]|\\.)*+'|[][{}()"]""", re.DOTALL)
_TRIPLE_QUOTED = re.compile(r"""("{3}|'{3})(?:\\.|(?!\1)[^\\])*+\1""", re.DOTALL)
_CONSTANTS = {"true": True, "false": False, "null": None}


class Unreadable(ValueError):
    """The text is no such value."""


class Cut(Unreadable):
    """The text ends inside a value."""


class Argument(NamedTuple):
    name: str | None  # None when it is given by position
    value: Any
    written: str | None = None  # a number's own characters, for a parameter that takes text


def bracketed(text: str) -> str:
    """From the opening bracket that starts `text` to its partner."""
    depth = position = 0
    while piece := _PIECE.search(text, position):
        position = (_TRIPLE_QUOTED.match(text, piece.start()) or piece).end()
        if piece[0] == '"':
            break
        depth += (piece[0] in "[{(") - (piece[0] in "]})")
        if depth > DEEPEST:
            raise Unreadable(f"it is nested more than {DEEPEST} deep")
        if depth == 0:
            return text[:position]
    raise Cut


def literal(source: str) -> Any:
    try:
        return _storable(json.loads(source, strict=False))
    except (ValueError, RecursionError):
        return _value(_expression(source))


def object_arguments(source: str) -> list[Argument]:
    try:
        values = json.loads(source, strict=False)
    except ValueError:
        node = _expression(source)
        if not isinstance(node, ast.Dict):
            raise Unreadable("it is no JSON object") from None
        pairs = zip(node.keys, node.values, strict=True)
        return _arguments([(_key(key), value) for key, value in pairs], source)
    written = json.loads(source, strict=False, parse_float=str, parse_int=str)
    return [Argument(name, value, written[name]) for name, value in _storable(values).items()]


def call_arguments(inside: str) -> list[Argument]:
    """The arguments between a call's brackets."""
    source = f"f({inside}\n)"
    node = _expression(source)
    if not (isinstance(node, ast.Call) and isinstance(node.func, ast.Name)):
        raise Unreadable("it is no list of arguments")
    given = [(None, value) for value in node.args]
    named = [(keyword.arg or "**", keyword.value) for keyword in node.keywords]
    return _arguments([*given, *named], source)


def _expression(source: str) -> ast.expr:
    try:
        if len(source) <= LONGEST_PYTHON:
            return cast(ast.Expression, parse_python(source, "eval")).body
    except SyntaxError:
        pass
    raise Unreadable("it is not valid JSON")


def _arguments(nodes: list[tuple[str | None, ast.expr]], source: str) -> list[Argument]:
    lines = source.encode().splitlines()  # ast.get_source_segment would split them for each node

    def argument(name: str | None, node: ast.expr) -> Argument:
        value, written = _value(node), lines[node.lineno - 1][node.col_offset : node.end_col_offset]
        return Argument(name, value, written.decode() if type(value) in (int, float) else None)

    return [argument(name, node) for name, node in nodes]


def _key(node: ast.expr | None) -> str:
    match node:
        case ast.Name(id=key) | ast.Constant(value=str(key)):
            return str(_storable(key))
    raise Unreadable("a key is not text")


def _value(node: ast.expr) -> Any:
    match node:
        case ast.Constant(value=str() | int() | float() | None as value):
            return _storable(value)
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() | float() as number)):
            return _storable(-number)
        case ast.Name(id=name) if name in _CONSTANTS:
            return _CONSTANTS[name]
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return [_value(item) for item in items]
        case ast.Dict(keys=keys, values=values):
            return {_key(key): _value(value) for key, value in zip(keys, values, strict=True)}
    raise Unreadable("it holds an expression where a plain value belongs")


def _storable(value: Any) -> Any:
    """Python reads NaN and half a surrogate pair, which the journal could not keep."""
    try:
        msgspec.json.decode(json.dumps(value, allow_nan=False))
    except ValueError:
        raise Unreadable("it holds a value that JSON does not allow") from None
    return value
