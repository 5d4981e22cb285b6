"""What a ReAct reply means: an action, a finish, or a reason to ask again."""

import contextlib
import re
from collections.abc import Callable, Iterable
from typing import Any, Literal

from untildone.core.messages import Json, ToolSpec, Value
from untildone.core.text import as_json, cut, did_you_mean
from untildone.core.tool import Tool
from untildone.models.react import keywords
from untildone.models.react.arguments import Signature
from untildone.models.react.fields import Field, fields_of, input_of
from untildone.models.react.literals import Cut, Unreadable, bracketed, literal
from untildone.models.react.tool_list import heading

Cause = Literal["empty", "unfinished_thinking", "no_action", "unknown_tool", "bad_arguments", "cut"]
HOW_TO_GO_ON = 'Write "Action:" and "Action Input:" lines to use a tool, or else "Final Answer:".'
_NAME = re.compile(r"""[\s*`"'\[]*+(?:functions\.)?((?:[\w.-]|\\_)*+)[*`"'\]]*+""")
_BLOB = re.compile(r"\s*+(?:```\w*\s*+)?(?=\{)")


class Action(Value, frozen=True):
    tool: str
    arguments: Json
    thought: str = ""


class Finish(Value, frozen=True):
    answer: str
    thought: str = ""


class Retry(Value, frozen=True):
    cause: Cause
    message: str  # worded for the model


Reading = Action | Finish | Retry


def parse(text: str, tools: Iterable[Tool | ToolSpec]) -> Reading:
    """Read a model's reply. The first action or answer in it decides, and this never raises."""
    specs = {tool.name: tool.spec if isinstance(tool, Tool) else tool for tool in tools}
    text = text.replace("\r\n", "\n").removeprefix("\ufeff").encode(errors="replace").decode()
    cause: Cause = "empty"
    for field in fields_of(text):
        if field.word == "thinking":
            return Retry("unfinished_thinking", f"Your thinking was cut off. {HOW_TO_GO_ON}")
        if field.word == "finalanswer":
            return _finish(field.rest, field.thought)
        if field.word == "action" and (reading := _action(field, specs)):
            return reading
        cause = "no_action"
    return Retry(cause, f"Your reply has neither an action nor an answer. {HOW_TO_GO_ON}")


def _finish(answer: str, thought: str) -> Reading:
    if not answer.strip():
        return Retry("empty", f"Your answer is empty. {HOW_TO_GO_ON}")
    return Finish(answer.strip(), thought)


def _action(field: Field, specs: dict[str, ToolSpec]) -> Reading | None:
    """None when the action says that there is none."""
    if blob := _BLOB.match(field.rest):
        return _action_object(field, field.rest[blob.end() :], specs)
    named = _NAME.match(field.rest)
    assert named is not None  # every part of the pattern is optional
    line, given = field.rest.lstrip().partition("\n")[0], input_of(field.rest)
    if tool := _find(named[1], specs):
        after = field.rest[named.end() :]
        return _called(tool, field.thought, lambda signature: _read(signature, after, given))
    if given is not None and re.fullmatch(r"\W*final[ _]?answer\W*", line, re.IGNORECASE):
        return _finish(given, field.thought)
    if keyword := keywords.AT_LINE_START.match(line):
        answered = keywords.word_of(keyword) == "finalanswer"
        return _finish(field.rest.lstrip()[keyword.end() :], field.thought) if answered else None
    return None if keywords.NO_TOOL.match(line) else _unknown(line.partition("(")[0].strip(), specs)


def _read(signature: Signature, after_name: str, given: str | None) -> Json:
    after = after_name.lstrip(" \t")
    if given is not None and (given.strip() or not after.startswith("(")):
        return signature.read_input(given)
    if after.startswith("("):
        return signature.read_call(after)
    if after.startswith("["):  # the form in the ReAct paper
        return signature.read_input(bracketed(after)[1:-1])
    unlabelled = after.lstrip(": \n")
    return signature.read_input(unlabelled if unlabelled.startswith(("{", "```")) else "")


def _action_object(field: Field, text: str, specs: dict[str, ToolSpec]) -> Reading:
    """An action that is one JSON object, with the tool's name and its input."""
    written: Json = {}
    with contextlib.suppress(Unreadable):
        written = literal(bracketed(text))

    def first(*keys: str) -> Any:
        return next((written[key] for key in keys if key in written), None)

    name = first("action", "name", "tool")
    given = first("action_input", "arguments", "args", "input", "parameters")
    if not isinstance(name, str):
        return Retry("no_action", f"Your action names no tool. {HOW_TO_GO_ON}")
    if tool := _find(name, specs):
        source = "" if given is None else as_json(given)
        return _called(tool, field.thought, lambda signature: signature.read_input(source))
    if name.lower() == "final answer" and given is not None:
        return _finish(given if isinstance(given, str) else as_json(given), field.thought)
    return _unknown(name, specs)


def _find(name: str, specs: dict[str, ToolSpec]) -> ToolSpec | None:
    name = name.replace("\\_", "_")
    if name in specs:
        return specs[name]
    alike = [spec for known, spec in specs.items() if known.lower() == name.lower().strip("._")]
    return alike[0] if len(alike) == 1 else None


def _called(tool: ToolSpec, thought: str, read: Callable[[Signature], Json]) -> Reading:
    try:
        return Action(tool.name, read(Signature(tool)), thought)
    except Cut:
        return Retry("cut", f"The input for {tool.name} is not complete. Write it again, in full.")
    except Unreadable as fault:
        return Retry(
            "bad_arguments",
            f"The input for {tool.name} is wrong: {fault}. "
            f"Give one JSON object with the arguments of {heading(tool)}.",
        )


def _unknown(name: str, specs: dict[str, ToolSpec]) -> Retry:
    return Retry(
        "unknown_tool",
        f"There is no tool named {cut(name, 80)!r}.{did_you_mean(name[:80], specs)} "
        f"The tools are: {', '.join(specs)}.",
    )
