"""An answer's JSON Schema, in the forms that providers take."""

import copy
from collections.abc import Iterator
from typing import Any

from untildone.core.messages import Json
from untildone.core.text import as_json

SCHEMA_NOTE = "Your final answer must be only JSON that fits this JSON Schema:\n"
# The words in which servers refuse to enforce a schema.
SCHEMA_REFUSAL = (
    r"schema|(response|output|text)[ _.]?(format|mime)|output_config(\.format|:)|structured.output"
    r"|json.(mode|object)|guided.(json|decoding)|grammar|constrained.decoding"
)
# The keywords that both OpenAI and Anthropic can enforce.
_ENFORCEABLE = {"type", "properties", "required", "additionalProperties", "items", "anyOf"}
_ENFORCEABLE |= {"enum", "const", "$ref", "$defs", "description", "title"}


def with_schema_note(system: str, schema: Json) -> str:
    return f"{system}\n\n{SCHEMA_NOTE}{as_json(schema)}".lstrip()


def strict(schema: Json) -> Json | None:
    """The schema with its objects closed, or None when strict decoding cannot express it."""
    closed: Json = copy.deepcopy(schema)
    for node in _nodes(closed):
        if not isinstance(node, dict) or not node.keys() <= _ENFORCEABLE:
            return None
        if not node.keys() & {"type", "anyOf", "$ref"} or ("$ref" in node and len(node) > 1):
            return None
        if node.get("type") == "object":
            optional = set(node.get("properties", ())) - set(node.get("required", ()))
            if optional or "properties" not in node or node.get("additionalProperties"):
                return None
            node["additionalProperties"] = False
    return closed if closed.get("type") == "object" else None


def openai_format(schema: Json) -> Json:
    closed = strict(schema)
    return {"name": "answer", "schema": closed or schema, "strict": closed is not None}


def _nodes(node: Any) -> Iterator[Any]:
    yield node
    inner = [*node.get("properties", {}).values(), *node.get("$defs", {}).values()]
    for each in (*inner, *node.get("anyOf", ()), *([node["items"]] if "items" in node else ())):
        yield from _nodes(each)
