"""BFCL simple on the embedded model: untildone, smolagents and the model card's own prompt.

    python benchmarks/bfcl.py DATA [--smolagents PYTHON] [--cases N]

DATA holds the leaderboard's simple.jsonl and answers/simple.jsonl. PYTHON is an interpreter that
has smolagents[openai]. All three get the same question, function, server and sampling, and their
first reply is graded alike. Replies are kept in --replies, so a run that is cut short continues.
"""

import argparse
import asyncio
import contextlib
import json
import os
import re
import time
from asyncio.subprocess import PIPE
from collections.abc import AsyncIterator, Awaitable, Callable
from fractions import Fraction
from pathlib import Path
from typing import TypeAlias

from bfcl_cases import Json, Problem, read_problems
from huggingface_hub import hf_hub_download
from jinja2.sandbox import SandboxedEnvironment

from untildone import Agent, Budget, Tool, models
from untildone.core.messages import Request, UserMessage
from untildone.evals.statistics import sign_flip_test, wilson
from untildone.events import Replied
from untildone.models.chat import ChatModel
from untildone.models.embedded import server_for
from untildone.models.embedded.sources import DEFAULTS

Contestant: TypeAlias = Callable[[Problem], Awaitable[Json]]  # gives `calls` and `text`

LONGEST_REPLY = 256


@contextlib.asynccontextmanager
async def untildone(options: argparse.Namespace) -> AsyncIterator[Contestant]:
    async def first_reply(problem: Problem) -> Json:
        tool = Tool(**problem.function, function=lambda **_: "Not run.")
        agent = Agent(options.model, [tool], journal=":memory:", budget=Budget(steps=1))
        events = [event async for event in agent.stream(problem.question)]
        replies = [event for event in events if isinstance(event, Replied)]
        if not replies:
            raise RuntimeError(events[-1])
        message = replies[0].message
        calls = [{"name": call.name, "arguments": call.arguments} for call in message.calls]
        return {
            "calls": [] if replies[0].problem else calls,
            "text": message.thought + message.text,
        }

    yield first_reply


@contextlib.asynccontextmanager
async def card(options: argparse.Namespace) -> AsyncIterator[Contestant]:
    """SmolLM2's card gives a system message. SmolLM3's gives the tools to its chat template."""
    readme = Path(hf_hub_download(options.repository, "README.md")).read_text(encoding="utf-8")
    prompt = re.search(r'system_prompt = Template\("""(.*?)"""\)', readme, re.DOTALL)
    template = SandboxedEnvironment().from_string(prompt[1] if prompt else "")
    server = await server_for(options.model.settings)
    chat = ChatModel(options.model.settings, server.url, server.key)

    async def first_reply(problem: Problem) -> Json:
        tools = json.dumps([{"type": "function", "function": problem.function}])
        request = Request(template.render(tools=tools), (UserMessage(problem.question),))
        for_template = {"enable_thinking": False, "xml_tools": [problem.function]}
        extra = {"stop": ["</tool_call>"], "chat_template_kwargs": for_template}
        text = (await chat.reply(request, lambda _: None, extra)).message.text
        try:
            calls = json.loads(text.partition("<tool_call>")[2])
        except ValueError:
            calls = []
        calls = calls if isinstance(calls, list) else [calls]
        return {"calls": [call for call in calls if isinstance(call, dict)], "text": text}

    yield first_reply


@contextlib.asynccontextmanager
async def smolagents(options: argparse.Namespace) -> AsyncIterator[Contestant]:
    server = await server_for(options.model.settings)
    script = Path(__file__).with_name("bfcl_smolagents.py")
    quiet = {"HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_OFFLINE": "1", "DO_NOT_TRACK": "1"}
    environment = {**os.environ, **quiet, "SERVER_KEY": server.key}
    process = await asyncio.create_subprocess_exec(
        options.smolagents, script, stdin=PIPE, stdout=PIPE, env=environment
    )
    requests, replies = process.stdin, process.stdout
    assert requests and replies

    async def first_reply(problem: Problem) -> Json:
        request = {
            "url": server.url,
            "sampling": {"temperature": 0, "max_tokens": LONGEST_REPLY},
            "question": problem.question,
            "function": problem.function,
        }
        requests.write(json.dumps(request).encode() + b"\n")
        return dict(json.loads(await replies.readline()))

    try:
        yield first_reply
    finally:
        requests.close()
        await process.wait()


CONTESTANTS = {each.__name__: each for each in (untildone, card, smolagents)}


def kept_replies(file: Path) -> dict[tuple[str, str], Json]:
    lines = file.read_text(encoding="utf-8").splitlines() if file.exists() else []
    return {(reply["by"], reply["id"]): reply for reply in map(json.loads, lines)}


async def measure(options: argparse.Namespace, name: str, problems: list[Problem]) -> None:
    kept = kept_replies(options.replies)
    if not (left := [problem for problem in problems if (name, problem.id) not in kept]):
        return
    async with CONTESTANTS[name](options) as first_reply:
        for problem in left:
            began = time.monotonic()
            reply = {"by": name, "id": problem.id, **await first_reply(problem)}
            reply["seconds"] = round(time.monotonic() - began, 1)
            with options.replies.open("a", encoding="utf-8") as file:
                print(json.dumps(reply), file=file)
            print(name, problem.id, problem.fault(reply["calls"]) or "right", flush=True)


def report(options: argparse.Namespace, problems: list[Problem]) -> None:
    kept = kept_replies(options.replies)
    right = {
        name: [not problem.fault(kept[name, problem.id]["calls"]) for problem in problems]
        for name in options.only
    }
    for name, marks in right.items():
        low, high = wilson(sum(marks), len(marks))
        line = f"{name}: {sum(marks)} of {len(marks)}, {sum(marks) / len(marks):.0%}"
        line += f" (95% interval {low:.0%} to {high:.0%})"
        if name != "untildone" and "untildone" in right:
            pairs = zip(right["untildone"], marks, strict=True)
            line += (
                f", p = {sign_flip_test(Fraction(a - b) for a, b in pairs):.2g} against untildone"
            )
        print(line)


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--smolagents", metavar="PYTHON")
    parser.add_argument("--only", nargs="+", choices=CONTESTANTS)
    parser.add_argument("--repository", default=DEFAULTS[0].repo, help="the model, on the hub")
    parser.add_argument("--first", type=int, default=0, help="0 to 49 are reported: tune on others")
    parser.add_argument("--cases", type=int, default=50)
    parser.add_argument("--replies", type=Path, default=Path("bfcl-replies.jsonl"))
    options = parser.parse_args()
    options.only = options.only or ["untildone", "card", *["smolagents"] * bool(options.smolagents)]
    if "smolagents" in options.only and not options.smolagents:
        parser.error("Pass --smolagents PYTHON.")
    settings = {"temperature": 0, "max_output": LONGEST_REPLY, "concurrency": 1}
    options.model = models.model(f"local:{options.repository}", **settings)
    problems = read_problems(options.data)[options.first :][: options.cases]
    for name in options.only:
        await measure(options, name, problems)
    report(options, problems)


if __name__ == "__main__":
    asyncio.run(main())
