"""A server's input schema, in a form that every provider takes. The server enforces its own."""

import functools
import json
import warnings
from collections.abc import Iterator
from typing import Any

from jsonschema import Draft202012Validator

from untildone.core.messages import Json
from untildone.core.text import as_json, cut

_UNIONS = ("anyOf", "oneOf")
_NOT_AT_ROOT = (*_UNIONS, "allOf", "not", "enum", "const", "if", "then", "else", "$ref", "$schema")
_BY_NAME = ("properties", "patternProperties", "$defs", "definitions", "dependentSchemas")
_LISTED = (*_UNIONS, "allOf", "prefixItems")
_SINGLE = (
    "items",
    "additionalProperties",
    "propertyNames",
    "contains",
    "not",
    "if",
    "then",
    "else",
)
_TEXTS = ("description", "title")
_DEEPEST, _MOST_FORMS = 12, 1_000  # references may form a circle
_LONGEST_NOTE = 600
_META = Draft202012Validator(
    Draft202012Validator.META_SCHEMA, format_checker=Draft202012Validator.FORMAT_CHECKER
)


def adapted(schema: object) -> Json:
    try:
        root = _sound(schema)
    except RecursionError:
        root = {}
    left = iter(range(_MOST_FORMS))
    properties, required = _merged(root, root, left, 0)
    plain = {key: value for key, value in root.items() if key not in _NOT_AT_ROOT}
    for union in filter(root.get, _UNIONS):
        forms = [_merged(each, root, left, 1)[1] for each in root[union]]
        if len(set(map(frozenset, forms))) > 1:
            _note(plain, f"Give one of these sets of arguments: {as_json(forms)}")
    plain |= {"type": "object", "properties": properties}
    return plain | {"required": required} if required else plain


def _sound(node: object) -> Json:
    """Providers refuse a whole request for one keyword of an older draft, or a foreign pattern."""
    sound: Json = {}
    unreadable = []
    for key, value in node.items() if isinstance(node, dict) else ():
        if key in _BY_NAME and isinstance(value, dict):
            if _is_valid(json.dumps({key: dict.fromkeys(value, True)})):
                sound[key] = {name: _sound(each) for name, each in value.items()}
        elif key in _LISTED and isinstance(value, list) and value:
            sound[key] = list(map(_sound, value))
        elif key in _SINGLE and isinstance(value, dict):
            sound[key] = _sound(value)
        elif (key in _TEXTS and isinstance(value, str)) or _is_valid(json.dumps({key: value})):
            sound[key] = value
        elif value is not None:
            unreadable.append(f"{key}: {value if isinstance(value, str) else as_json(value)}")
    if unreadable:
        _note(sound, "; ".join(unreadable))
    if "array" in sound.get("type", ()):  # OpenAI and Gemini refuse one without items
        sound.setdefault("items", {})
    return sound


@functools.lru_cache(1024)
def _is_valid(schema: str) -> bool:
    with warnings.catch_warnings(action="ignore"):  # Python warns of patterns such as [[:alpha:]]
        try:
            return _META.is_valid(json.loads(schema))
        except OverflowError:  # a pattern that repeats more often than Python can count
            return False


def _merged(node: Json, root: Json, left: Iterator[int], depth: int) -> tuple[Json, list[str]]:
    """The properties of all the forms that an object may take, and those that all forms need."""
    if depth > _DEEPEST or next(left, None) is None:
        return {}, []
    parts = [(node.get("properties", {}), node.get("required", []))]
    parts += (_merged(each, root, left, depth + 1) for each in node.get("allOf", ()))
    if node.get("$ref", "").startswith("#/"):
        target: Any = root
        for step in node["$ref"].split("/")[1:]:
            target = target.get(step) if isinstance(target, dict) else None
        parts.append(_merged(_sound(target), root, left, depth + 1))
    for union in filter(node.get, _UNIONS):
        forms = [_merged(each, root, left, depth + 1) for each in node[union]]
        choices: dict[str, dict[str, Json]] = {}
        for name, schema in (item for properties, _ in forms for item in properties.items()):
            choices.setdefault(name, {})[as_json(schema)] = schema
        needed = [name for name in forms[0][1] if all(name in names for _, names in forms)]
        parts.append(({name: _either(*each.values()) for name, each in choices.items()}, needed))
    merged: Json = {}
    for name, schema in (item for properties, _ in parts for item in properties.items()):
        merged[name] = schema | merged.get(name, {})
    return merged, list(dict.fromkeys(name for _, names in parts for name in names))


def _either(*schemas: Json) -> Json:
    return {"anyOf": list(schemas)} if schemas[1:] else schemas[0]


def _note(node: Json, text: str) -> None:
    node["description"] = f"{node.get('description', '')} ({cut(text, _LONGEST_NOTE)})".lstrip()
