"""Runs a task set with the command line's default tools, one answer a task and no checks.

    python benchmarks/tasks/run.py benchmarks/tasks/held_out.toml [--cases N]

A run that is cut short continues from --results.
"""

import argparse
import asyncio
import json
import re
import tempfile
import tomllib
from pathlib import Path
from typing import Any

from untildone import Agent, Budget, Outcome, Tool, models
from untildone.core.protocols import Model
from untildone.events import Replied, ToolFinished
from untildone.tools import DEFAULT_SETS

Json = dict[str, Any]
BUDGET = Budget(steps=5, seconds=600)


def fault_of(case: Json, outcome: Outcome[Any], workspace: Path) -> str | None:
    if outcome.status != "answered":
        return f"{outcome.status} ({outcome.reason or outcome.detail})"
    if not re.search(case.get("answer", ""), outcome.answer or "", re.IGNORECASE | re.DOTALL):
        return "wrong answer"
    wanted = {
        name: text.strip() for name, text in (case.get("files", {}) | case.get("after", {})).items()
    }
    files = (path for path in workspace.rglob("*") if path.is_file())
    found = {str(path.relative_to(workspace)): path.read_text().strip() for path in files}
    return None if found == wanted else f"wrong files: {found}"


async def first_call(name: str, case: Json, model: Model) -> Json:
    """For a task that brings its own tool: only the arguments of the first step count."""
    schema = {"type": "object", "properties": case["parameters"], "required": case["required"]}
    tool = Tool(name, case["description"], schema, lambda **_: "Not run.")
    run = Agent(model, [tool], journal=":memory:").stream(case["task"], budget=Budget(steps=1))
    events = [event async for event in run]
    (said,) = (event for event in events if isinstance(event, Replied))
    calls = [call.arguments for call in said.message.calls]
    fault = None if calls == [case["arguments"]] else "wrong call"
    step = f"({said.message.thought}) {calls or said.message.text}"
    return {"name": name, "fault": fault, "seconds": round(said.seconds, 1), "steps": [step]}


async def attempt(name: str, case: Json, model: Model) -> Json:
    if "arguments" in case:
        return await first_call(name, case, model)
    with tempfile.TemporaryDirectory() as folder:
        for file, text in case.get("files", {}).items():
            Path(folder, file).parent.mkdir(exist_ok=True)
            Path(folder, file).write_text(text)
        agent = Agent(model, [*DEFAULT_SETS, "ask_user"], workspace=folder, journal=":memory:")
        steps = []
        async for event in agent.stream(case["task"], budget=BUDGET):
            match event:
                case Replied(message=message):
                    calls = " ".join(f"{call.name} {call.arguments}" for call in message.calls)
                    steps.append(f"({message.thought}) {calls or message.text}")
                case ToolFinished():
                    steps.append(f"-> {event.result}")
        assert isinstance(event, Outcome)
        fault = fault_of(case, event, Path(folder))
    return {"name": name, "fault": fault, "seconds": round(event.seconds, 1), "steps": steps}


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", type=Path)
    parser.add_argument("names", nargs="*", help="only these tasks")
    parser.add_argument("--model", default="local")
    parser.add_argument("--parallel", type=int, default=1)
    parser.add_argument("--cases", type=int, help="only the first so many")
    parser.add_argument("--results", type=Path, default=Path("task-results.jsonl"))
    options = parser.parse_args()
    cases = tomllib.loads(options.tasks.read_text())
    names = (options.names or list(cases))[: options.cases]
    options.results.touch()
    kept = map(json.loads, options.results.read_text().splitlines())
    results = [result for result in kept if result["name"] in names]
    model = models.model(options.model, concurrency=options.parallel)
    turns = asyncio.Semaphore(options.parallel)

    async def run(name: str) -> None:
        async with turns:
            result = await attempt(name, cases[name], model)
        results.append(result)
        print(f"{name}: {result['fault'] or 'right'}, {result['seconds']} s", flush=True)
        print("".join(f"    {step!r}\n" for step in result["steps"]), end="", flush=True)
        with options.results.open("a") as file:
            print(json.dumps(result), file=file)

    done = {result["name"] for result in results}
    await asyncio.gather(*(run(name) for name in names if name not in done))
    print(f"{sum(not result['fault'] for result in results)} of {len(results)} right")


if __name__ == "__main__":
    asyncio.run(main())
