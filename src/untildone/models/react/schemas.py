"""Reading the JSON Schemas of tools, whoever wrote them."""

from typing import Any

from untildone.core.messages import Json

DEEPEST = 8


def resolved(schema: Any, root: Json) -> Json:
    """A schema with its `$ref` followed. One that cannot be followed allows anything."""
    for _ in range(DEEPEST):
        if not isinstance(schema, dict):
            break
        if isinstance(reference := schema.get("$ref"), str):
            target: Any = root if reference.startswith("#") else None
            for step in reference.split("/")[1:]:
                key = step.replace("~1", "/").replace("~0", "~")
                target = target.get(key) if isinstance(target, dict) else None
            schema = _merged(target, schema, "$ref")
        elif len(schema.get("allOf", ())) == 1:
            schema = _merged(schema["allOf"][0], schema, "allOf")
        else:
            return schema
    return {}


def alternatives(schema: Any, root: Json, depth: int = 0) -> list[Json]:
    """What a value may be, as schemas that each have `enum`, or one `type`, or neither."""
    schema = resolved(schema, root) if depth < DEEPEST else {}
    if "const" in schema:
        return [{"enum": [schema["const"]]}]
    if schema.get("enum"):
        return [schema]
    if "properties" in schema and "type" not in schema:
        return [schema | {"type": "object"}]
    if "properties" not in schema and (options := schema.get("anyOf") or schema.get("oneOf")):
        shared = {"type": schema["type"]} if "type" in schema else {}
        merged = (shared | resolved(option, root) for option in options)
        return [each for option in merged for each in alternatives(option, root, depth + 1)]
    if isinstance(schema.get("type"), list):
        return [schema | {"type": kind} for kind in schema["type"]]
    return [schema]


def kinds(schema: Any, root: Json) -> set[str]:
    """The JSON types that a value may have. It is empty when any will do."""
    found: set[str] = set()
    for option in alternatives(schema, root):
        if option.get("enum"):
            found.update(map(kind_of, option["enum"]))
        elif "type" in option:
            found.add(option["type"])
        else:
            return set()
    return found


def kind_of(value: Any) -> str:
    names = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array"}
    return "null" if value is None else names.get(type(value), "object")


def _merged(target: Any, schema: Json, without: str) -> Json:
    beside = {key: value for key, value in schema.items() if key != without}
    return (target if isinstance(target, dict) else {}) | beside
