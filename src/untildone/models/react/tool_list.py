"""Tools as a model reads them: a signature takes about a third of the tokens of its schema."""

from collections.abc import Iterable, Iterator
from typing import Any

from untildone.core.messages import Json, ToolSpec
from untildone.core.text import as_json
from untildone.models.react.schemas import alternatives, resolved

DEEPEST = 4
_LIMITS = ("format", "pattern", "minimum", "maximum", "minItems", "maxItems", "maxLength")


def listing(tools: Iterable[ToolSpec]) -> str:
    lines = []
    for tool in tools:
        lines.append(f"- {heading(tool)}: {_one_line(tool.description)}".removesuffix(": "))
        lines += (f"  {note}" for note in _notes(tool.parameters, tool.parameters, "", 0))
    return "\n".join(lines)


def heading(tool: ToolSpec) -> str:
    return (
        f"{tool.name}({_members(resolved(tool.parameters, tool.parameters), tool.parameters, 0)})"
    )


def _members(schema: Json, root: Json, depth: int) -> str:
    required = schema.get("required", ())
    return ", ".join(
        f"{name}{'' if name in required else '?'}: {_type(member, root, depth + 1)}"
        + _default(resolved(member, root))
        for name, member in schema.get("properties", {}).items()
    )


def _default(schema: Json) -> str:
    return "" if schema.get("default") is None else f" = {as_json(schema['default'])}"


def _type(schema: Any, root: Json, depth: int) -> str:
    return " | ".join(_one_type(option, root, depth) for option in alternatives(schema, root))


def _one_type(schema: Json, root: Json, depth: int) -> str:
    if schema.get("enum"):
        return " | ".join(map(as_json, schema["enum"]))
    if depth < DEEPEST and schema.get("properties"):
        return f"{{{_members(schema, root, depth)}}}"
    if depth < DEEPEST and schema.get("type") == "array":
        items = schema.get("prefixItems") or [schema.get("items")]
        return f"array of {', '.join(_type(item, root, depth + 1) for item in items)}"
    return str(schema.get("type", "any"))


def _notes(schema: Any, root: Json, path: str, depth: int) -> Iterator[str]:
    """What the signature does not say, for each parameter and each field inside one."""
    for option in alternatives(schema, root) if depth < DEEPEST else ():
        if "items" in option:
            yield from _notes(option["items"], root, path, depth + 1)
        for name, member in option.get("properties", {}).items():
            member = resolved(member, root)
            facts = [f"{key} {as_json(member[key])}" for key in _LIMITS if key in member]
            described = _one_line(member.get("description", ""))
            if note := (f"{described} ({', '.join(facts)})".lstrip() if facts else described):
                yield f"{path}{name}: {note}"
            yield from _notes(member, root, f"{path}{name}.", depth + 1)


def _one_line(text: str) -> str:
    return " ".join(text.split())
