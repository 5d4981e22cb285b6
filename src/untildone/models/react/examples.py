"""Worked examples for the prompt. Each shows a whole task, and a lone one would get copied."""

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


WITH_BUILT_INS = (
    UserMessage("Put the words Gone fishing in sign.txt."),
    *_step(
        "This is a new file, so I write it.",
        "write_file",
        {"path": "sign.txt", "content": "Gone fishing"},
        "Wrote sign.txt.",
    ),
    AssistantMessage("I wrote sign.txt.", thought="Nothing is left."),
    UserMessage("Who wrote Hamlet?"),
    AssistantMessage("Shakespeare wrote Hamlet.", thought="I know this."),
    UserMessage("Rename the cat in pets.txt to Milo."),
    *_step("I need to see the text.", "read_file", {"path": "pets.txt"}, "dog: Rex\ncat: Tom"),
    *_step(
        "I still have to change it.",
        "edit_file",
        {"path": "pets.txt", "old": "cat: Tom", "new": "cat: Milo"},
        "Edited pets.txt.",
    ),
    AssistantMessage("The cat is now Milo.", thought="Nothing is left."),
    UserMessage("How far apart are the two years in dates.md?"),
    *_step("I need the numbers.", "read_file", {"path": "dates.md"}, "built 1874\nsold 1953"),
    *_step("I calculate with Python.", "run_python", {"code": "print(1953 - 1874)"}, "79"),
    AssistantMessage("They are 79 years apart.", thought="Nothing is left."),
    UserMessage("How many cans are in 71 crates of 58?"),
    *_step("I calculate with Python.", "run_python", {"code": "print(71 * 58)"}, "4118"),
    AssistantMessage("There are 4118 cans.", thought="Nothing is left."),
)


def examples_for(tools: tuple[ToolSpec, ...]) -> Examples:
    """Examples teach a small model most when they use the very tools that it has."""
    known = {tool.name: tool.parameters.get("properties", {}).keys() for tool in tools}
    calls = (c for m in WITH_BUILT_INS if isinstance(m, AssistantMessage) for c in m.calls)
    if all(call.arguments.keys() <= known.get(call.name, set()) for call in calls):
        return Examples(tools, WITH_BUILT_INS)
    return INVENTED
