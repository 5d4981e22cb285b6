"""Arguments that a model wrote as JSON inside a string, where the schema wants the value itself."""

import contextlib
from typing import Any

import msgspec

from untildone.core.messages import Json

_DEEPEST = 20


def unquoted(value: Any, schema: Json, root: Json | None = None, depth: int = 0) -> Any:
    if isinstance(value, str) and value.lstrip()[:1] not in ("{", "["):
        return value
    if not isinstance(value, str | dict | list) or depth > _DEEPEST:
        return value
    root = root or schema
    options = _options(schema, root, 0)
    if isinstance(value, str) and options and not any(map(_takes_text, options)):
        with contextlib.suppress(msgspec.DecodeError, RecursionError):
            value = msgspec.json.decode(value)

    def within(item: Any, schemas: list[Any]) -> Any:
        return unquoted(item, {"anyOf": [s for s in schemas if s is not None]}, root, depth + 1)

    if isinstance(value, dict):
        return {
            name: within(
                item,
                [o.get("properties", {}).get(name, o.get("additionalProperties")) for o in options],
            )
            for name, item in value.items()
        }
    if isinstance(value, list):
        return [within(item, [each.get("items") for each in options]) for item in value]
    return value


def _options(schema: Any, root: Json, depth: int) -> list[Json]:
    """The plain schemas that a value may fit, with references and unions opened."""
    if not isinstance(schema, dict) or depth > _DEEPEST:
        return [] if schema is False else [{}]
    if isinstance(reference := schema.get("$ref"), str):
        target: Any = root
        for step in reference.split("/")[1:]:
            target = target.get(step) if isinstance(target, dict) else None
        return _options(target, root, depth + 1)
    members = schema.get("anyOf", schema.get("oneOf", schema.get("allOf")))
    if members is None or "properties" in schema:
        return [schema]
    return [option for each in members for option in _options(each, root, depth + 1)]


def _takes_text(schema: Json) -> bool:
    return "string" in schema.get("type", "object" if "properties" in schema else "string")
