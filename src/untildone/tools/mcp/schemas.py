"""A server's input schema, in a form that every provider takes. The server enforces its own."""

import warnings
from typing import Any

from jsonschema import Draft202012Validator

from untildone.core.messages import Json
from untildone.core.text import as_data, as_json, cut

_UNIONS = ("anyOf", "oneOf")
_NOT_AT_ROOT = (*_UNIONS, "allOf", "not", "enum", "const", "if", "then", "else", "$ref", "$schema")
_BY_NAME = ("properties", "patternProperties", "$defs", "definitions", "dependentSchemas")
_INNER = (*_UNIONS, "allOf", "items", "prefixItems", "additionalProperties")
_DEEPEST = 8
_LONGEST_NOTE = 600
_META = Draft202012Validator(
    Draft202012Validator.META_SCHEMA, format_checker=Draft202012Validator.FORMAT_CHECKER
)


def adapted(schema: object) -> Json:
    try:
        root: Json = as_data(schema) if isinstance(schema, dict) else {}
        _drop_unreadable(root)
        _complete(root)
    except RecursionError:
        root = {}
    properties, required = _merged(root, root, 0)
    plain = {key: value for key, value in root.items() if key not in _NOT_AT_ROOT}
    for union in filter(root.get, _UNIONS):
        forms = [_merged(each, root, 1)[1] for each in root[union]]
        if len(set(map(frozenset, forms))) > 1:
            _note(plain, f"Give one of these sets of arguments: {as_json(forms)}")
    plain |= {"type": "object", "properties": properties}
    return plain | {"required": required} if required else plain


def _drop_unreadable(root: Json) -> None:
    """Providers refuse a whole request for one keyword of an older draft, or a foreign pattern."""
    with warnings.catch_warnings(action="ignore"):  # Python warns of patterns such as [[:alpha:]]
        paths = [list(error.absolute_path) for error in _META.iter_errors(root)]
    for path in sorted(paths, key=len, reverse=True):
        while isinstance(path[-1], int):
            path.pop()
        holder: Any = root
        try:
            for step in path[:-1]:
                holder = holder[step]
            value = holder.pop(path[-1])
        except LookupError:  # it went with an earlier one
            continue
        if len(path) > 1 and path[-2] in _BY_NAME and not isinstance(value, dict):
            holder[path[-1]] = {}
        elif value is not None and path[-1] != "description":
            _note(holder, f"{path[-1]}: {value if isinstance(value, str) else as_json(value)}")


def _complete(node: object) -> None:
    """OpenAI and Gemini refuse an array whose items are not described."""
    if isinstance(node, list):
        for each in node:
            _complete(each)
    elif isinstance(node, dict):
        if "array" in node.get("type", ()):
            node.setdefault("items", {})
        _complete([node.get(key) for key in _INNER])
        _complete([each for key in _BY_NAME for each in node.get(key, {}).values()])


def _merged(node: object, root: Json, depth: int) -> tuple[Json, list[str]]:
    """The properties of all the forms that an object may take, and those that all forms need."""
    if not isinstance(node, dict) or depth > _DEEPEST:
        return {}, []
    own = {k: v if isinstance(v, dict) else {} for k, v in node.get("properties", {}).items()}
    parts = [(own, node.get("required", []))]
    parts += (_merged(each, root, depth + 1) for each in node.get("allOf", ()))
    if node.get("$ref", "").startswith("#/"):
        target: Any = root
        for step in node["$ref"].split("/")[1:]:
            target = target.get(step) if isinstance(target, dict) else None
        parts.append(_merged(target, root, depth + 2))
    for union in filter(node.get, _UNIONS):
        forms = [_merged(each, root, depth + 1) for each in node[union]]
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
    before = node.get("description")
    note = f"({cut(text, _LONGEST_NOTE)})"
    node["description"] = f"{before} {note}" if before and isinstance(before, str) else note
