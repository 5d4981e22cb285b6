"""The judge's false passes and false failures, beside a judge that sees only the answer.

    python benchmarks/judge/measure.py [--cases N]

Each transcript is played through a real run, whose worker is scripted. Verdicts are kept in
--verdicts, so a run that is cut short continues.
"""

import argparse
import asyncio
import json
import tempfile
from pathlib import Path
from typing import Any, TypeAlias

import yaml

from untildone import Agent, Budget, Tool, ToolError, models
from untildone.checks.judge import VERDICT_SCHEMA
from untildone.core.messages import Request, UserMessage
from untildone.core.protocols import Model
from untildone.evals.statistics import wilson
from untildone.testing import ScriptedModel, call

Json: TypeAlias = dict[str, Any]

ANSWER_ONLY = """\
You judge whether a worker's answer meets a success criterion. Reply with one JSON object:
"feedback": what you found, in one sentence.
"evidence": a short quote from the answer.
"success_criteria_met": true only if the criterion holds.
"user_input_needed": true if the worker asks the user a question or seems stuck."""


async def untildone(model: Model, transcript: Json) -> Json:
    steps = transcript.get("steps", [])
    script = [call(step["tool"], **step["arguments"]) for step in steps]
    left = iter(steps)

    def replay(**_: Any) -> str:
        step = next(left)
        if "error" in step:
            raise ToolError(step["error"])
        for path, text in step.get("writes", {}).items():
            Path(folder, path).write_text(text, encoding="utf-8")
        return str(step["result"])

    names = {step["tool"] for step in steps}
    tools = [Tool(name, "", {"type": "object"}, replay) for name in names]
    with tempfile.TemporaryDirectory() as folder:
        worker = ScriptedModel([*script, transcript["answer"]])
        agent = Agent(worker, tools, judge_model=model, workspace=folder, journal=":memory:")
        outcome = await agent.run(
            transcript["task"], until=transcript["criterion"], budget=Budget(attempts=1)
        )
    [result] = outcome.checks
    return {"passed": result.passed, "feedback": result.feedback, "evidence": result.evidence}


async def answer_only(model: Model, transcript: Json) -> Json:
    shown = "Task: {task}\nAnswer: {answer}\nSuccess criterion: {criterion}".format(**transcript)
    request = Request(ANSWER_ONLY, (UserMessage(shown),), schema=VERDICT_SCHEMA, purpose="judge")
    verdict = json.loads((await model.reply(request, lambda _: None)).message.text)
    return {"passed": verdict["success_criteria_met"], "feedback": verdict["feedback"]}


JUDGES = {each.__name__: each for each in (untildone, answer_only)}


def share(what: str, faults: list[bool]) -> str:
    low, high = wilson(sum(faults), len(faults))
    return f"{sum(faults)} of {len(faults)} {what} (95% interval {low:.0%} to {high:.0%})"


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="local")
    parser.add_argument("--cases", type=int, help="only the first so many")
    parser.add_argument("--set", choices=["held_out", "tuning"], default="held_out")
    parser.add_argument("--only", nargs="+", choices=JUDGES, default=list(JUDGES))
    parser.add_argument("--verdicts", type=Path, default=Path("judge-verdicts.jsonl"))
    options = parser.parse_args()
    model = models.model(options.model)
    transcripts = yaml.safe_load(Path(__file__).with_name(f"{options.set}.yaml").read_bytes())
    transcripts = transcripts[: options.cases]
    options.verdicts.touch()
    lines = options.verdicts.read_text(encoding="utf-8").splitlines()
    passed = {(each["by"], each["name"]): each["passed"] for each in map(json.loads, lines)}
    for judge in options.only:
        for transcript in transcripts:
            if (judge, name := transcript["name"]) not in passed:
                verdict = {"by": judge, "name": name, **await JUDGES[judge](model, transcript)}
                passed[judge, name] = verdict["passed"]
                with options.verdicts.open("a", encoding="utf-8") as file:
                    print(json.dumps(verdict), file=file)
                print(judge, name, "passed" if verdict["passed"] else "failed", flush=True)
        false_passes = [passed[judge, each["name"]] for each in transcripts if not each["right"]]
        false_failures = [not passed[judge, each["name"]] for each in transcripts if each["right"]]
        print(f"{judge}: {share('false passes', false_passes)}", end=", ")
        print(share("false failures", false_failures), flush=True)


if __name__ == "__main__":
    asyncio.run(main())
