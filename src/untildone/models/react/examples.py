"""Worked examples for the prompt. Each shows a whole task, and a lone one would get copied.

A small model copies the thoughts too, so measure any change of wording with benchmarks/tasks
and benchmarks/bugs.
"""

from collections.abc import Sequence
from typing import NamedTuple

from untildone.core.messages import (
    AssistantMessage,
    Json,
    Message,
    Request,
    ToolCall,
    ToolMessage,
    ToolSpec,
    UserMessage,
)


class Lesson(NamedTuple):
    """Tasks that were done with the same tools."""

    tools: tuple[ToolSpec, ...]
    messages: tuple[Message, ...]


def _step(thought: str, tool: str, arguments: Json, result: str) -> tuple[Message, Message]:
    call = ToolCall("", tool, arguments)
    return AssistantMessage(calls=(call,), thought=thought), ToolMessage("", tool, result)


def _read(path: str, then: str, text: str) -> tuple[Message, Message]:
    return _step(f"I need to read {path}, then {then}.", "read_file", {"path": path}, text)


def _calculate(thought: str, expression: str, result: str) -> tuple[Message, Message]:
    return _step(thought, "run_python", {"code": f"print({expression})"}, result)


def _write(thought: str, path: str, text: str) -> tuple[Message, Message]:
    return _step(thought, "write_file", {"path": path, "content": text}, f"Wrote {path}.")


def _edit(path: str, old: str, new: str) -> tuple[Message, Message]:
    arguments = {"path": path, "old": old, "new": new}
    return _step("Now I edit it.", "edit_file", arguments, f"Edited {path}.")


def _answer(text: str) -> Message:
    return AssistantMessage(text, thought="Now I answer.")


def _done(answer: str) -> Message:
    return AssistantMessage(answer, thought="Nothing is left.")


def _tool(name: str, description: str, required: Json, optional: Json | None = None) -> ToolSpec:
    properties = required | (optional or {})
    return ToolSpec(name, description, {"properties": properties, "required": list(required)})


_TEXT, _FLAG = {"type": "string"}, {"type": "boolean"}
_KILOS = {"type": "array", "items": {"type": "number"}, "description": "The weights in kg."}

_CHAIN = Lesson(
    (
        _tool("find_city", "Where a person lives.", {"person": _TEXT}),
        _tool("forecast", "The weather.", {"city": _TEXT, "days": {"type": "integer"}}),
    ),
    (
        UserMessage("Will it rain at Omar's home in the next 2 days?"),
        *_step("I use find_city first.", "find_city", {"person": "Omar"}, "Fez"),
        *_step("Now I use forecast.", "forecast", {"city": "Fez", "days": 2}, "dry, dry"),
        _done("No, Fez stays dry."),
        UserMessage("Good morning!"),
        AssistantMessage("Good morning! How can I help?", thought="This is small talk."),
    ),
)

_ONE_CALL = Lesson(
    (
        _tool(
            "postage",
            "Calculate the price of sending parcels.",
            {"weights": _KILOS, "city": _TEXT},
            {"coupon": _TEXT, "express": _FLAG},
        ),
    ),
    (
        UserMessage("Calculate express postage to La Paz for parcels of 2.5 kg and 4 kg."),
        *_step(
            "I use postage.",
            "postage",
            {"weights": [2.5, 4], "city": "La Paz", "express": True},
            "31.4",
        ),
        _done("The postage is 31.4."),
    ),
)

INVENTED = (_CHAIN, _ONE_CALL)
_RESULT, _ENOUGH = "The result gives ", "That is what the user wants, so I answer."

# A model that has several tools must see tasks that need only one of them. Shown a chain alone,
# it goes on to its next tool, needed or not.
_CHOOSING = Lesson(
    (
        _tool("find_book", "The title that a reader has borrowed.", {"card": _TEXT}),
        _tool("due_date", "When a book is due.", {"title": _TEXT}),
    ),
    (
        UserMessage("Which book is on card C-88?"),
        *_step("The user wants the book. I use find_book.", "find_book", {"card": "C-88"}, "Emma"),
        AssistantMessage("It is Emma.", thought=f"{_RESULT}the book, Emma. {_ENOUGH}"),
        UserMessage("What is the due date of the book on card D-15?"),
        *_step(
            "The user wants the due date. I use find_book.", "find_book", {"card": "D-15"}, "Kim"
        ),
        *_step(
            f"{_RESULT}the book, Kim. The user wants its due date. I use due_date.",
            "due_date",
            {"title": "Kim"},
            "4 May",
        ),
        AssistantMessage("Kim is due on 4 May.", thought=f"{_RESULT}the date, 4 May. {_ENOUGH}"),
        UserMessage("Good morning!"),
        AssistantMessage("Good morning! How can I help?", thought="This is small talk."),
        UserMessage("When is Ivanhoe due?"),
        *_step(
            "The user wants the due date. I use due_date.",
            "due_date",
            {"title": "Ivanhoe"},
            '{"due": "9 June"}',
        ),
        AssistantMessage("It is due on 9 June.", thought=f"{_RESULT}the date, 9 June. {_ENOUGH}"),
    ),
)

# The first thoughts all open alike, so that the task decides the verb and the most frequent example
# does not. They name the next step too, or the model reports it as done without doing it.
_WITH_BUILT_INS: tuple[tuple[Message, ...], ...] = (
    (
        UserMessage("Rename the cat in pets.txt to Milo."),
        *_read("pets.txt", "edit it", "dog: Rex\ncat: Tom"),
        *_edit("pets.txt", "cat: Tom", "cat: Milo"),
        _answer("The cat is now Milo."),
    ),
    (
        UserMessage("How many cans are in 71 crates of 58?"),
        *_calculate("I need to calculate, then answer.", "71 * 58", "4118"),
        _answer("There are 4118 cans."),
    ),
    (
        UserMessage("Who wrote Hamlet?"),
        AssistantMessage("Shakespeare wrote Hamlet.", thought="I need no tool."),
    ),
    (
        UserMessage("Which note has the word invoice?"),
        *_step(
            "I need to search, then answer.",
            "search_files",
            {"text": "invoice"},
            "may.md:4: Send the invoice.",
        ),
        _answer("It is in may.md."),
    ),
    (
        UserMessage("What is the gate in trip.ini?"),
        *_read("trip.ini", "answer", "seat = 14C\ngate = B7"),
        _answer("The gate is B7."),
    ),
    (
        UserMessage("The page in site.cfg must not be public any more."),
        *_read("site.cfg", "edit it", "THEME=dark\nVISIBILITY=public"),
        *_edit("site.cfg", "VISIBILITY=public", "VISIBILITY=private"),
        _answer("The page is now private."),
    ),
    (
        UserMessage("Write a third of 8142 to share.txt."),
        *_calculate("I need to calculate, then write share.txt.", "8142 // 3", "2714"),
        *_write("Now I write share.txt.", "share.txt", "2714"),
        _answer("I wrote 2714 to share.txt."),
    ),
    (
        UserMessage("Put the words Gone fishing in sign.txt."),
        *_write('I need to write "Gone fishing", then answer.', "sign.txt", "Gone fishing"),
        _answer("I wrote sign.txt."),
    ),
    (
        UserMessage("dates.md has two years. How far apart are they?"),
        *_read("dates.md", "calculate", "built 1874\nsold 1953"),
        *_calculate("Now I calculate.", "1953 - 1874", "79"),
        _answer("They are 79 years apart."),
    ),
    (
        UserMessage("Store the line Feed the hens in memo.md"),
        *_write('I need to write "Feed the hens", then answer.', "memo.md", "Feed the hens"),
        _answer("I wrote memo.md."),
    ),
)

_MEAN = "def mean(marks):\n    total = 0\n    for mark in marks:\n        total {} mark\n"
_MEAN += "    return total / len(marks)\n"
WAY_OUT = "`BLOCKED:`"  # only the briefing of `Tests` offers it
_WRONG, _TOLD = "The code is wrong, because ", "The task says "
_MUST_PASS = "These must pass, by a change to the code and not to the tests:\n"

# Each thought follows the failing case through the code. One that only announces a fix gets copied,
# and the model then changes a line at random.
_FIXES: tuple[tuple[Message, ...], ...] = (
    (
        UserMessage(
            "Children of 12 must ride free.",
            briefings=(
                f"{_MUST_PASS}test_fares.py::test_12 fails.\nassert fare(12) == 0\nassert 5 == 0",
            ),
        ),
        *_step(
            "I have not seen the code of fare, so I read it first.",
            "read_file",
            {"path": "fares.py"},
            "def fare(age):\n    if age < 12:\n        return 0\n    return 5\n"
            "[Lines 1-4 of 310. Next: from_line=5]",
        ),
        *_step(
            "fare(12) gives 5, not 0. With age 12, `age < 12` is false, so the free case is "
            "skipped. The condition should be `age <= 12`. The file is long, so I edit that line.",
            "edit_file",
            {"path": "fares.py", "old": "if age < 12:", "new": "if age <= 12:"},
            "Edited fares.py.",
        ),
        _answer("The age limit left out 12. It now includes it."),
    ),
    (
        UserMessage(
            "marks.py gives wrong results.",
            briefings=(
                f"{_MUST_PASS}test_marks.py::test_two fails.\n"
                "assert mean([2, 4]) == 3\nassert 2.0 == 3",
                f"marks.py holds:\n```\n{_MEAN.format('=')}```",
            ),
        ),
        *_write(
            f"{_WRONG}mean should add up all marks, but for [2, 4] the loop sets total to 2 and "
            "then to 4, where it should reach 6. So the line `total = mark` is wrong: it "
            "overwrites the sum. It should be `total += mark`.",
            "marks.py",
            _MEAN.format("+="),
        ),
        _answer("mean kept only the last mark. It now adds them all."),
    ),
    (
        UserMessage(
            "List the guests in alphabetical order. See hotel.py.",
            briefings=(
                f"{_MUST_PASS}test_hotel.py::test_order fails.\n"
                "assert roll(['Bo', 'Al']) == 'Al Bo'\nassert 'Bo Al' == 'Al Bo'",
                "hotel.py holds:\n```\ndef roll(guests):\n    return ' '.join(guests)\n```",
            ),
        ),
        *_step(
            f"{_TOLD}to list the guests in alphabetical order. The file has `join(guests)`. "
            "I change that as the task says, and nothing else.",
            "edit_file",
            {"path": "hotel.py", "old": "join(guests)", "new": "join(sorted(guests))"},
            "Edited hotel.py.",
        ),
        _answer("The guests are now sorted."),
    ),
)


def is_code_task(messages: Sequence[Message]) -> bool:
    """Whether tests judge the task."""
    tasks = [each for each in messages if isinstance(each, UserMessage) and each.briefings]
    return any(WAY_OUT in briefing for task in tasks[-1:] for briefing in task.briefings)


def lessons_for(tools: tuple[ToolSpec, ...], *, code: bool = False) -> tuple[Lesson, ...]:
    """Examples teach a small model most when they use the very tools that it has."""
    known = {tool.name: tool.parameters.get("properties", {}).keys() for tool in tools}
    usable: list[Message] = []
    for example in _FIXES if code else _WITH_BUILT_INS:
        if all(call.arguments.keys() <= known.get(call.name, set()) for call in _calls(example)):
            usable += example
    if len({call.name for call in _calls(tuple(usable))}) > 2:
        return (Lesson(tools, tuple(usable)),)
    return (_ONE_CALL, _CHOOSING) if len(tools) > 1 else INVENTED


def openings(request: Request) -> tuple[str, ...]:
    """The ways in which the next thought may begin, where a small model must be held to them."""
    last, code = request.messages[-1], is_code_task(request.messages)
    if code and isinstance(last, UserMessage) and " fails.\n" in last.content:
        # Left free, it finds the code right and blames the test. Made to find a bug where the
        # task states a change, it invents one.
        return _WRONG, _TOLD
    has_result = isinstance(last, ToolMessage) and not last.error
    if has_result and lessons_for(request.tools, code=code)[-1] is _CHOOSING:
        return (_RESULT,)  # or it copies its last thought, and with that its last call
    return ()


def _calls(messages: tuple[Message, ...]) -> list[ToolCall]:
    return [call for each in messages if isinstance(each, AssistantMessage) for call in each.calls]
