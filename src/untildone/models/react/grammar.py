"""A GBNF grammar that lets a model write only a valid action or an answer.

It allows one spelling of each value, the one in which earlier steps are shown. So the server finds
the model's last reply in its cache, and the model cannot lose itself in white space.
"""

import json
import re
from collections.abc import Sequence
from typing import Any

from untildone.core.messages import Json, ToolCall, ToolSpec
from untildone.models.react.schemas import alternatives

LONGEST_THOUGHT = 480
DEEPEST = 8  # below this, any JSON is allowed; the tool still validates it
_LONGEST_REPEAT = 1000  # llama.cpp refuses much larger counts
# A small model writes worse code inside a JSON string, so source files go in a fence after the
# JSON. Other files do not, since they may hold fences themselves. Newlines may follow the fence:
# a model that has one token for both could otherwise never close it.
_SOURCE_SUFFIXES = ("py", "js", "ts", "go", "rs", "java", "c", "cpp", "rb", "sh")
_SOURCE_FILE = rf"""
path ::= "\"" char+ "." ({" | ".join(map(json.dumps, _SOURCE_SUFFIXES))}) "\""
line ::= "`"? "`"? ([^`\n\x00] [^\n\x00]*)? "\n"
source ::= "{{\"path\": " path "}}\n```\n" line+ "```" "\n"? "\n"?
"""

_JSON = r"""
char ::= [^"\\\x00-\x1F] | "\\" (["\\/nrt] | "u" [0-9a-fA-F]{4})
string ::= "\"" char* "\""
integer ::= "-"? ("0" | [1-9] [0-9]{0,30})
number ::= integer ("." [0-9]{1,20})? ([eE] [-+]? [0-9]{1,2})?
boolean ::= "true" | "false"
null ::= "null"
array ::= "[" (value (", " value)*)? "]"
object ::= "{" (string ": " value (", " string ": " value)*)? "}"
value ::= string | number | boolean | null | array | object
"""


def grammar(
    tools: Sequence[ToolSpec], answer: Json | None = None, openings: Sequence[str] = ()
) -> str:
    """With `answer`, the final answer must be JSON of that schema.

    With `openings`, the thought must begin with one of them.
    """
    rules = _Rules()
    choices = []
    for tool in tools:
        takes_none = tool.parameters.keys() <= {"type", "description", "title"}
        arguments = _text("{}") if takes_none else rules.value(tool.parameters, tool.parameters)
        opening = _text(f"Action: {tool.name}\nAction Input: ")
        choices.append(f"{opening} {arguments}")
        required = set(tool.parameters.get("required", ()))
        if tool.name == "write_file" and required == {"path", "content"}:
            choices.append(f"{opening} source")
    final = rules.value(answer, answer) if answer else r"[^ \t\r\n] [^\x00]*"
    choices.append(f'"Final Answer: " {final}')
    begun = " | ".join(_text(f"Thought: {words}") for words in openings or [""])
    thought = rf'({begun}) [^ <\r\n] [^\r\n]{{0,{LONGEST_THOUGHT}}} "\n"'
    lines = [f"{name} ::= {body}" for body, name in rules.names.items()]
    return "\n".join([f"root ::= {thought} ({' | '.join(choices)})", *lines]) + _JSON + _SOURCE_FILE


class _Rules:
    def __init__(self) -> None:
        self.names: dict[str, str] = {}  # by body, so that equal schemas share a rule
        self._built: dict[tuple[str, int, int], str] = {}  # or a recursive schema would explode

    def value(self, schema: Any, root: Json, depth: int = 0) -> str:
        if depth > DEEPEST:
            return "value"
        key = (json.dumps(schema), id(root), depth)
        if key not in self._built:
            options = (self._option(each, root, depth) for each in alternatives(schema, root))
            self._built[key] = self._rule(" | ".join(options) or "value")
        return self._built[key]

    def _rule(self, body: str) -> str:
        return body if body.isalnum() else self.names.setdefault(body, f"r{len(self.names)}")

    def _option(self, schema: Json, root: Json, depth: int) -> str:
        if schema.get("enum"):
            return " | ".join(_text(written(value)) for value in schema["enum"])
        match schema.get("type"):
            case "object":
                return self._object(schema, root, depth + 1)
            case "array":
                return self._array(schema, root, depth + 1)
            case "string" if "minLength" in schema or "maxLength" in schema:
                return (
                    rf'"\"" char{_times(schema.get("minLength", 0), schema.get("maxLength"))} "\""'
                )
            case "string" | "integer" | "number" | "boolean" | "null" as kind:
                return str(kind)
        return "value"

    def _object(self, schema: Json, root: Json, depth: int) -> str:
        properties, others = schema.get("properties"), schema.get("additionalProperties")
        if not properties and others is not False and (properties is None or others):
            pair = f'string ": " {self.value(others, root, depth)}'
            return f'"{{" ({pair} (", " {pair})*)? "}}"'
        # From the last key backwards: what may follow a member, and what may open the object.
        following = opening = '"}"'
        for name, member in reversed((properties or {}).items()):
            pair = f"{_text(f'{written(name)}: ')} {self.value(member, root, depth)} {following}"
            optional = name not in schema.get("required", ())
            opening = self._rule(f"{pair} | {opening}" if optional else pair)
            following = self._rule(f'", " {pair}' + (f" | {following}" if optional else ""))
        return f'"{{" {opening}'

    def _array(self, schema: Json, root: Json, depth: int) -> str:
        if fixed := schema.get("prefixItems"):
            items = ' ", " '.join(self.value(item, root, depth) for item in fixed)
            return f'"[" {items} "]"'
        item = self.value(schema.get("items"), root, depth)
        fewest, most = schema.get("minItems", 0), schema.get("maxItems")
        if most == 0:
            return '"[]"'
        items = f'{item} (", " {item}){_times(max(fewest - 1, 0), most and most - 1)}'
        return f'"[" {items} "]"' if fewest else f'"[" ({items})? "]"'


def written(value: Any) -> str:
    """JSON, spelt as the grammar spells it."""
    return json.dumps(value, ensure_ascii=False)


def written_input(call: ToolCall) -> str:
    match call.name, call.arguments:
        case "write_file", {"path": str(path), "content": str(text), **others} if not others:
            is_source = path.rpartition(".")[2] in _SOURCE_SUFFIXES
            if is_source and text.endswith("\n") and not re.search(r"^```", text, re.MULTILINE):
                return f"{written({'path': path})}\n```\n{text}```"
    return written(call.arguments)


def _text(literal: str) -> str:
    escaped = literal.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    return f'"{escaped}"'


def _times(fewest: int, most: int | None) -> str:
    upper = "" if most is None or most > _LONGEST_REPEAT else int(most)
    return f"{{{min(int(fewest), _LONGEST_REPEAT)},{upper}}}"
