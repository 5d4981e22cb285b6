"""What feedback, candidates and drafted tests add, on HumanEval.

    python benchmarks/humaneval.py PROBLEMS.jsonl [--limit 30] [--model local]

Each line of PROBLEMS is a problem in HumanEval+'s format. The checks get only the examples in its
docstring, and its inputs grade the workspace afterwards. A problem is left out when it has no
`>>>` example, or when the reference solution fails one. Each result is added to --results, so a
run that is cut short continues.
"""

import argparse
import ast
import asyncio
import doctest
import json
import os
import shlex
import sys
import tempfile
import time
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

from untildone import Agent, Budget, Step, models
from untildone.checks.tests import Tests
from untildone.core.permissions import Permissions
from untildone.core.protocols import Model
from untildone.sandbox import run_command

Json = dict[str, Any]

PYTHON = shlex.quote(sys.executable)
TESTS = "pytest -q"
TASK = "Complete the function {entry_point} in solution.py, which now holds:\n\n{prompt}"
STEPS = 3  # for each run of a worker


def next_candidate(step: Step) -> None:
    """Candidates share one budget, so the first could use all of it."""
    if step.number > STEPS:
        step.stop("Its share of the steps is used.")


WAYS: dict[str, tuple[Json, Budget]] = {
    "One answer": ({}, Budget(steps=STEPS)),
    "Attempts with feedback": ({}, Budget(steps=STEPS, attempts=3)),
    "Best of 3": (
        {"best_of": 3, "at_once": 1, "before_step": next_candidate},
        Budget(steps=3 * STEPS, attempts=1),
    ),
    "Drafted tests": ({"draft_tests": True}, Budget(steps=2 * STEPS, attempts=3)),
}
MANY_ANSWERS = {"HumanEval/32"}  # any root of the polynomial is right, so no comparison can grade
GRADER = """\
import copy, json, math, runpy
problem = json.load(open("problem.json"))
given, right = (runpy.run_path(f)[problem["entry_point"]] for f in ("solution.py", "reference.py"))

def same(a, b):
    if isinstance(b, float) and isinstance(a, (int, float)):
        return math.isclose(a, b, rel_tol=1e-7, abs_tol=problem["atol"] or 1e-6)
    if isinstance(b, (list, tuple)) and type(a) is type(b):
        return len(a) == len(b) and all(map(same, a, b))
    return a == b

for arguments in problem["base_input"] + problem["plus_input"]:
    assert same(given(*copy.deepcopy(arguments)), right(*copy.deepcopy(arguments)))
print("All right.")
"""


def example_tests(problem: Json) -> str | None:
    try:
        functions = [n for n in ast.parse(problem["prompt"]).body if isinstance(n, ast.FunctionDef)]
        examples = doctest.DocTestParser().get_examples(ast.get_docstring(functions[-1]) or "")
        lines = [
            f"{each.source.strip()} == {each.want.strip()}" if each.want else each.source.strip()
            for each in examples
        ]
        tests = [f"def test_{n}():\n    assert {line}\n" for n, line in enumerate(lines, 1)]
        source = "\n\n".join([f"from solution import {problem['entry_point']}\n", *tests])
        ast.parse(source)
    except (SyntaxError, ValueError):
        return None
    return source if tests else None


async def last_line(command: str, files: dict[str, str]) -> str:
    """Of a command that succeeds in the sandbox, and otherwise nothing."""
    with tempfile.TemporaryDirectory() as folder:
        for name, text in files.items():
            Path(folder, name).write_text(text)
        ran = await run_command(command, Permissions(os.path.realpath(folder)), timeout=120)
    return ran.output.strip().rpartition("\n")[2] if ran.code == 0 else ""


async def usable(path: Path) -> AsyncIterator[Json]:
    for problem in map(json.loads, path.read_text().splitlines()):
        tests, reference = example_tests(problem), problem["prompt"] + problem["canonical_solution"]
        if tests and problem["task_id"] not in MANY_ANSWERS:
            calls = "[t() for n, t in list(vars(examples).items()) if n.startswith('test_')]"
            command = f"{PYTHON} -c {shlex.quote(f'import examples; {calls}; print(1)')}"
            if await last_line(command, {"solution.py": reference, "examples.py": tests}):
                yield problem | {"tests": tests, "reference": reference}


async def is_right(problem: Json, solution: str) -> bool:
    files = {"solution.py": solution, "reference.py": problem["reference"], "grade.py": GRADER}
    files["problem.json"] = json.dumps(problem)
    return await last_line(f"{PYTHON} grade.py", files) == "All right."


async def solve(model: Model, problem: Json, way: str) -> Json:
    (options, budget), began = WAYS[way], time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        solution = Path(folder, "solution.py")
        solution.write_text(problem["prompt"])
        Path(folder, "test_examples.py").write_text(problem["tests"])
        agent = Agent(model, ["files"], workspace=folder, budget=budget, **options)
        checks = () if way == "One answer" else Tests(TESTS, timeout=20)
        outcome = await agent.run(TASK.format(**problem), until=checks)
        if outcome.reason == "approval":
            outcome = await agent.approve(outcome.run)
        right = solution.is_file() and await is_right(problem, solution.read_text(errors="replace"))
    return {
        "model": model.settings.spec,
        "problem": problem["task_id"],
        "way": way,
        "status": outcome.status,
        "detail": outcome.detail,
        "right": right,
        "tokens": outcome.usage.tokens,
        "seconds": round(time.monotonic() - began, 1),
    }


def table(results: list[Json]) -> str:
    """Of the problems that every way has been tried on."""
    tried = [each["problem"] for each in results]
    results = [each for each in results if tried.count(each["problem"]) == len(WAYS)]
    lines = ["| Way | Right | `passed` but wrong | Tokens a problem |", "|---|---|---|---|"]
    for way in WAYS if results else ():
        runs = [each for each in results if each["way"] == way]
        right = [each["right"] for each in runs]
        wrong = [not each["right"] for each in runs if each["status"] == "passed"]
        tokens = sum(each["tokens"] for each in runs) / len(runs)
        lines.append(f"| {way} | {share(right)} | {share(wrong)} | {tokens:,.0f} |")
    return "\n".join(lines)


def share(flags: list[bool]) -> str:
    return (
        f"{sum(flags)} of {len(flags)} ({sum(flags) / len(flags):.0%})" if flags else "none passed"
    )


async def measure(model: Model, problems: Path, file: Path, limit: int) -> str:
    stored = map(json.loads, file.read_text().splitlines() if file.exists() else ())
    results = [each for each in stored if each["model"] == model.settings.spec]
    chosen: list[str] = []
    async for problem in usable(problems):
        chosen.append(problem["task_id"])
        done = {each["way"] for each in results if each["problem"] == problem["task_id"]}
        for way in (way for way in WAYS if way not in done):
            results.append(result := await solve(model, problem, way))
            with file.open("a") as lines:
                print(json.dumps(result), file=lines)
            print(json.dumps(result), file=sys.stderr)
        if len(chosen) == limit:
            break
    return table([each for each in results if each["problem"] in chosen])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("problems", type=Path)
    parser.add_argument("--limit", type=int, default=30, help="how many problems")
    parser.add_argument("--model", default="local")
    parser.add_argument("--base-url")
    parser.add_argument("--results", type=Path, default=Path("humaneval-results.jsonl"))
    given = parser.parse_args()
    model = models.model(given.model, base_url=given.base_url, max_output=512)
    with tempfile.TemporaryDirectory() as home:
        os.environ["UNTILDONE_HOME"] = home
        print(asyncio.run(measure(model, given.problems, given.results, given.limit)))


if __name__ == "__main__":
    main()
