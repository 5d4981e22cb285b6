"""Worked examples for the prompt. Each shows a whole task, and a lone one would get copied."""

from collections.abc import Sequence
from typing import NamedTuple

from untildone.core.messages import (
    AssistantMessage,
    Json,
    Message,
    ToolCall,
    ToolMessage,
    ToolSpec,
    UserMessage,
)


class Examples(NamedTuple):
    tools: tuple[ToolSpec, ...]
    messages: tuple[Message, ...]


def _step(thought: str, tool: str, arguments: Json, result: str) -> tuple[Message, Message]:
    call = ToolCall("", tool, arguments)
    return AssistantMessage(calls=(call,), thought=thought), ToolMessage("", tool, result)


def _tool(name: str, description: str, **types: str) -> ToolSpec:
    properties = {key: {"type": kind} for key, kind in types.items()}
    return ToolSpec(name, description, {"properties": properties, "required": list(types)})


INVENTED = Examples(
    (
        _tool("find_city", "Where a person lives.", person="string"),
        _tool("forecast", "The weather.", city="string", days="integer"),
    ),
    (
        UserMessage("Where does Ines live?"),
        *_step("I look her up.", "find_city", {"person": "Ines"}, "Porto"),
        AssistantMessage("She lives in Porto.", thought="I have the answer."),
        UserMessage("Will it rain at Omar's home in the next 2 days?"),
        *_step("First I need his city.", "find_city", {"person": "Omar"}, "Fez"),
        *_step("Now I need the weather.", "forecast", {"city": "Fez", "days": 2}, "dry, dry"),
        AssistantMessage("No, Fez stays dry.", thought="I have the answer."),
    ),
)


def examples_for(tools: Sequence[ToolSpec]) -> Examples:
    return INVENTED
