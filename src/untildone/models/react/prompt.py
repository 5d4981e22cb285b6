"""A request with tools as one without: the format, the tools, and the earlier steps as text."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from msgspec import structs

from untildone.core.messages import (
    AssistantMessage,
    Message,
    Part,
    Request,
    ToolMessage,
    ToolSpec,
    UserMessage,
    sorted_parts,
)
from untildone.core.text import cut
from untildone.models.react import keywords
from untildone.models.react.examples import INVENTED, is_code_task, lessons_for
from untildone.models.react.grammar import written_input
from untildone.models.react.tool_list import listing
from untildone.models.schemas import with_schema_note

FORMAT = """\
To use a tool, reply with these lines and stop. You will get an Observation.
Thought: what to do next
Action: the tool's name
Action Input: its arguments as one JSON object

When the task is done, or needs no tool, reply:
Thought: why it is done
Final Answer: your answer"""
TOOLS = "Tools:\n{tools}\n\n"
TASK = "Task: {task}"
OBSERVATION = "Observation: {result}"
UNSEEN = "\n(It has a picture or document, which cannot be shown here.)"
REMINDER = "\n\nTask: {task}\nIs anything left to do?"
EXAMPLES = (
    "Examples of the format. They are no part of your task.\n\n{examples}\n\nEnd of examples."
)
LONGEST_REMINDER = 400


def as_text_request(request: Request, *, staged: bool, prompt: str | None = None) -> Request:
    """With `staged`, the examples are earlier turns of the chat, which a small model needs.

    What is the same for every request comes first, and no later step changes an earlier turn, so
    that a server's prompt cache holds.
    """
    lessons = (
        lessons_for(request.tools, code=is_code_task(request.messages)) if staged else INVENTED
    )
    shown = [turn for tools, told in lessons for turn in _with_tools(tools, list(_turns(told)))]
    turns = list(_turns(request.messages))
    system = [
        with_schema_note(request.system, request.schema) if request.schema else request.system
    ]
    if prompt is not None:
        names = ", ".join(tool.name for tool in request.tools)
        template = prompt if "{tools}" in prompt else f"{prompt}\n\n{TOOLS.rstrip()}"
        # Not `format`, since a prompt that shows JSON is full of braces.
        template = template.replace("{tool_names}", names)
        system.append(template.replace("{tools}", listing(request.tools)))
    elif not staged:
        system.append(FORMAT)
        system.append(EXAMPLES.format(examples="\n".join(turn.text for turn in shown)))
        system.append(TOOLS.format(tools=listing(request.tools)).rstrip())
    elif lessons[-1].tools == request.tools:
        turns = shown + turns
    else:
        turns = shown + _with_tools(request.tools, turns)
    system_text = "\n\n".join(filter(None, system))
    return structs.replace(
        request, system=system_text, messages=tuple(turns), tools=(), schema=None
    )


def _with_tools(tools: Sequence[ToolSpec], turns: list[Message]) -> list[Message]:
    heading = TOOLS.format(tools=listing(tools))
    return [structs.replace(turn, text=heading + turn.text) for turn in turns[:1]] + turns[1:]


def _turns(messages: Sequence[Message]) -> Iterator[Message]:
    """The two sides take turns, since some chat templates refuse anything else."""
    task = ""
    for is_model, group in groupby(messages, lambda each: isinstance(each, AssistantMessage)):
        said: list[Part] = []
        for message in group:
            if isinstance(message, AssistantMessage):
                said.append(_as_written(message))
            elif isinstance(message, ToolMessage):
                unseen = UNSEEN if message.images or message.files else ""
                result = OBSERVATION.format(result=(message.text.rstrip() or "(nothing)") + unseen)
                said.append(result + REMINDER.format(task=task))
            elif message.origin == "user":
                task = cut(message.text, LONGEST_REMINDER)
                said += [TASK.format(task=message.content), *message.images, *message.files]
            else:
                said += message.parts
        text = "\n\n".join(part for part in said if isinstance(part, str))
        images, files = sorted_parts(said)
        yield AssistantMessage(text) if is_model else UserMessage(text, images=images, files=files)


def _as_written(message: AssistantMessage) -> str:
    if not message.calls and not message.thought and keywords.AT_LINE_START.search(message.text):
        return message.text  # a reply that could not be read, which the model should see as it was
    thought = " ".join(filter(None, (message.thought, message.text if message.calls else "")))
    lines = [f"Thought: {thought}"] if thought else []
    for call in message.calls:
        lines += [
            f"Action: {call.name}",
            f"Action Input: {call.malformed or written_input(call)}",
        ]
    return "\n".join(lines if message.calls else [*lines, f"Final Answer: {message.text}"])
