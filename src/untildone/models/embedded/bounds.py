"""Limits on a structured answer: left alone, a small model can go on until it is cut off."""

from typing import Any, NamedTuple

from untildone.core.messages import Json


class Bounds(NamedTuple):
    text: int  # characters
    listed_text: int
    items: int


VERDICT = Bounds(text=400, listed_text=160, items=3)
ANSWER = Bounds(text=1500, listed_text=1500, items=100)


def bounded(schema: Json, bounds: Bounds) -> Json:
    """With a limit on each text and list that has none."""

    def visit(node: Any, longest: int) -> Any:
        if not isinstance(node, dict):
            return node
        node = dict(node)
        if node.get("type") == "string" and not node.keys() & {
            "enum",
            "const",
            "format",
            "pattern",
        }:
            node.setdefault("maxLength", max(longest, node.get("minLength", 0)))
        if node.get("type") == "array":
            node.setdefault("maxItems", max(bounds.items, node.get("minItems", 0)))
        if "items" in node:
            node["items"] = visit(node["items"], bounds.listed_text)
        for key in node.keys() & {"anyOf", "oneOf"}:
            node[key] = [visit(option, longest) for option in node[key]]
        for key in node.keys() & {"properties", "$defs"}:
            node[key] = {name: visit(member, longest) for name, member in node[key].items()}
        return node

    return dict(visit(schema, bounds.text))
