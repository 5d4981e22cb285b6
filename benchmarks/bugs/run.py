"""How many one-line bugs a model fixes under `--tests`, and how many in one plain request.

    python benchmarks/bugs/run.py DATA [--cases N]

DATA has a JSON object on each line: a function's `name`, its `buggy` source, and `cases`, each a
list of arguments and the right result. tuning.jsonl is such a file. Both ways get the same file
and failure, and the same tests judge them, with the pytest that is on the PATH. A run that is cut
short continues from --results.
"""

import argparse
import asyncio
import json
import re
import tempfile
import time
from pathlib import Path
from typing import Any, TypeAlias

from untildone import Agent, Budget, Outcome, models
from untildone.checks.tests import Tests
from untildone.core.events import AttemptEnded, Prepared, Replied, ToolFinished
from untildone.core.messages import Request, UserMessage
from untildone.core.protocols import Model
from untildone.models.embedded.model import CONTEXT
from untildone.testing import ScriptedModel, call
from untildone.tools import DEFAULT_SETS

Json: TypeAlias = dict[str, Any]

TASK = "Fix the bug in {name}.py."
PLAIN = "{task}\n\n```python\n{source}\n```\n\n{failure}\n\nReply with the corrected code."
TESTS = "pytest -q"
TEST_FILE = """\
import signal

import pytest

from {name} import {name}


@pytest.fixture(autouse=True)
def time_limit():
    signal.signal(signal.SIGALRM, lambda *_: pytest.fail("It does not end."))
    signal.alarm(5)
    yield
    signal.alarm(0)
"""


async def events_of(model: Model, bug: Json, budget: Budget) -> list[Any]:
    name = bug["name"]
    tests = [TEST_FILE.format(name=name)]
    for number, (arguments, result) in enumerate(bug["cases"], 1):
        listed = ", ".join(map(repr, arguments))
        tests.append(f"def test_{number}():\n    assert {name}({listed}) == {result!r}\n")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, f"{name}.py").write_text(bug["buggy"], encoding="utf-8")
        Path(folder, f"test_{name}.py").write_text("\n\n".join(tests), encoding="utf-8")
        agent = Agent(model, [*DEFAULT_SETS, "ask_user"], workspace=folder, journal=":memory:")
        run = agent.stream(TASK.format(name=name), until=Tests(TESTS), budget=budget)
        events = [event async for event in run]
    if events[-1].status == "failed":  # no fault of the model's, so it must not count as a miss
        raise RuntimeError(events[-1].detail)
    return events


async def untildone(model: Model, bug: Json, steps: int) -> tuple[Outcome[Any], list[str]]:
    events, said = await events_of(model, bug, Budget(steps=steps)), []
    for event in events:
        match event:
            case Replied(message=message):
                calls = " ".join(f"{each.name} {each.arguments}" for each in message.calls)
                said.append(f"({message.thought}) {calls or message.text}")
            case ToolFinished():
                said.append(f"-> {event.result}")
            case AttemptEnded():
                said.append(f"-> {event.feedback}")
    return events[-1], said


async def plain(model: Model, bug: Json, _: int) -> tuple[Outcome[Any], list[str]]:
    """A scripted worker fetches the failure, and then hands in the code from the reply."""
    looked = await events_of(
        ScriptedModel(["BLOCKED: only looking"], context=CONTEXT), bug, Budget()
    )
    [briefing] = [event.briefing for event in looked if isinstance(event, Prepared)]
    failure = "\n".join(line for line in briefing.splitlines() if "BLOCKED" not in line)
    asked = PLAIN.format(task=TASK.format(**bug), source=bug["buggy"].strip(), failure=failure)
    text = (await model.reply(Request("", (UserMessage(asked),)), lambda _: None)).message.text
    blocks = re.findall(r"^```\w*\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    code = [text, *(block for block in blocks if f"def {bug['name']}(" in block)][-1]
    script = [call("write_file", path=f"{bug['name']}.py", content=code), "Done."]
    return (await events_of(ScriptedModel(script), bug, Budget(attempts=1)))[-1], [text]


WAYS = {each.__name__: each for each in (untildone, plain)}


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default="local")
    parser.add_argument("--only", nargs="+", choices=WAYS, default=list(WAYS))
    parser.add_argument("--cases", type=int, help="only the first so many")
    parser.add_argument("--steps", type=int, default=4)
    parser.add_argument("--results", type=Path, default=Path("bug-results.jsonl"))
    options = parser.parse_args()
    bugs = list(map(json.loads, options.data.read_bytes().splitlines()))[: options.cases]
    model = models.model(options.model, max_output=1024)
    options.results.touch()
    kept = map(json.loads, options.results.read_bytes().splitlines())
    fixed = {(each["by"], each["name"]): each["status"] == "passed" for each in kept}
    for bug in bugs:  # both ways in turn, so that a part of the set can be compared too
        for way in options.only:
            if (way, name := bug["name"]) in fixed:
                continue
            began = time.monotonic()
            outcome, said = await WAYS[way](model, bug, options.steps)
            fixed[way, name] = outcome.status == "passed"
            result = {"by": way, "name": name, "status": outcome.status, "reason": outcome.reason}
            result["seconds"] = round(time.monotonic() - began, 1)
            print(*filter(None, result.values()), flush=True)
            with options.results.open("a", encoding="utf-8") as file:
                print(json.dumps(result | {"steps": said}), file=file)
    for way in options.only:
        print(f"{way}: {sum(fixed[way, bug['name']] for bug in bugs)} of {len(bugs)} fixed")


if __name__ == "__main__":
    asyncio.run(main())
