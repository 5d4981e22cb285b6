"""What the creator is told. What all its requests share comes first, where it can be cached."""

import random
from collections.abc import Sequence

from untildone.core.text import as_json, cut
from untildone.world.sandboxed import MOST_AWAITED_CALLS

CODE = f"""\
You create agents. Write a new one after the template below: give it another persona, and another \
goal or other logic if you like. A near copy is rejected. Reply with only the Python code.

Keep the contract: a class named Agent with no base class, a `system_message`, and \
`async def handle(self, message: str, ctx) -> str`. Each message goes to a fresh instance.
- ctx.name
- await ctx.ask(prompt) -> str: the model's reply, under system_message. It may be any text.
- ctx.peers() -> list[str]: the other agents' names. There may be none.
- await ctx.send(name, text) -> str: that agent's reply. It may write to you meanwhile.
- await ctx.create(brief) -> str: has a new agent written, and gives its name.
- ctx.random() -> float: from 0 up to 1.
- ctx.remember(key, value), ctx.recall(key, default): JSON data kept between messages.
send and create raise RuntimeError when they fail or reach a limit: handle that. Make at most \
{MOST_AWAITED_CALLS} ask, send and create calls for one message.
The code runs in a subset of Python, with no files or network. It has asyncio.gather, json, math, \
random and re. It lacks super(), yield, del, property and exception classes of your own.

The template:
```python
{{template}}```"""
SPEC = """\
You invent personas for agents. Reply with one line of JSON, with a few words in each field. \
An example, which you must not copy:
{example}"""
NEAR_COPY = "It is a near copy of {other}. Give it a clearly different persona, or other logic."

# Without these, a model that is asked the same thing twenty times gives much the same answer.
_TEMPERS = (
    "cautious", "contrarian", "frugal", "playful", "methodical", "bold", "sceptical", "patient",
    "practical", "idealistic", "curious", "blunt", "sociable", "meticulous", "restless",
)  # fmt: skip
_TRADES = (
    "farmer", "nurse", "engineer", "musician", "lawyer", "chef", "teacher", "sailor", "banker",
    "architect", "athlete", "chemist", "librarian", "mechanic", "journalist", "game designer",
    "shopkeeper", "pilot", "historian", "gardener", "tailor", "detective", "mathematician",
)  # fmt: skip
_QUOTED = 600


def commission(brief: str, tasks: Sequence[str], lessons: str, seed: int, number: int) -> str:
    pairs = [(temper, trade) for temper in _TEMPERS for trade in _TRADES]
    random.Random(seed).shuffle(pairs)
    temper, trade = pairs[number % len(pairs)]
    parts = [f"The agents' brief: {brief}"]
    if tasks:
        listed = "".join(f"\n- {cut(task, _QUOTED)}" for task in tasks)
        parts.append(f"Each is scored alone, on messages such as:{listed}")
    article = "an" if temper[0] in "aeiou" else "a"  # a small model takes the phrase as it stands
    hint = f"Make agent{number}. Its persona, if that suits the brief: {article} {temper} {trade}."
    return "\n\n".join(filter(None, [*parts, lessons, hint]))


def lessons(parent: str, score: str, failures: Sequence[tuple[str, str]]) -> str:
    """A failure is a task and the answer. What was expected, and by whom, stays unsaid."""
    told = f"Improve on this agent, which is among the best so far ({score}):\n{parent}"
    wrong = "".join(
        f"\n- To {as_json(cut(task, _QUOTED))} it replied {as_json(cut(answer, _QUOTED))}"
        for task, answer in failures
    )
    return f"{told}\n\nThese replies of its failed:{wrong}" if wrong else told
