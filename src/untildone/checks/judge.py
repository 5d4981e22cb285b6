"""A model that reads the evidence and gives a verdict on one criterion."""

import contextlib
from collections.abc import AsyncIterator
from importlib.resources import files
from typing import Literal

import msgspec
from msgspec import structs

from untildone.checks.judge_view import JudgeView
from untildone.checks.verdicts import read_verdict
from untildone.core.checks import Attempt, subclass_option
from untildone.core.errors import ContextOverflow, SetupError, ToolError
from untildone.core.events import CheckResult, CheckSpec
from untildone.core.messages import (
    AssistantMessage,
    Message,
    Request,
    ToolCall,
    ToolMessage,
    UserMessage,
    Value,
)
from untildone.core.protocols import Model
from untildone.core.settings import ModelSettings
from untildone.core.spend import consult
from untildone.core.text import as_data, cut
from untildone.core.tool import Tool, ToolSetContext
from untildone.loop.calls import as_result, invoke

SYSTEM = files(__package__).joinpath("judge.txt").read_text(encoding="utf-8").strip()
UNREADABLE = "That was not the JSON object with the four fields. Give your verdict again."
UNSUPPORTED = (
    "None of your quotes is in the answer, the tool results or the files. Give your verdict "
    "again: copy the words that show it exactly, or say that the criterion is not met."
)
VERDICT_SCHEMA = {
    "type": "object",
    "properties": {
        "feedback": {"type": "string"},
        "evidence": {"type": "array", "items": {"type": "string"}},
        "success_criteria_met": {"type": "boolean"},
        "user_input_needed": {"type": "boolean"},
    },
    "required": ["feedback", "evidence", "success_criteria_met", "user_input_needed"],
    "additionalProperties": False,
}
WITH_TOOLS = "\n\nYou may first read and search the workspace, and quote what your tools return."
_READERS = ("read_file", "list_files", "search_files")
_MOST_LOOKS = 12
_MOST_CHARACTERS = 120_000
_FEWEST_CHARACTERS = 1_000


class Judge:
    """A criterion in plain words. Without a model of its own, the agent's judge model decides.

    Args:
        tools: Let it read and search the workspace. It can never write there.
        prompt: Its system message in place of ours. It has to ask for the same JSON verdict.
    """

    by: Literal["model"] = "model"

    def __init__(
        self,
        criterion: str,
        *,
        model: str | Model | None = None,
        base_url: str | None = None,
        tools: bool = False,
        prompt: str | None = None,
    ) -> None:
        if not criterion.strip():
            raise SetupError("A criterion is empty. Say in words what has to hold.")
        if isinstance(model, str):
            from untildone.models import connect

            model = connect(ModelSettings(model, base_url))
        self.criterion = criterion
        self.model: Model | None = model
        self._options = _Options(model.settings if model else None, tools, prompt)
        options = as_data(self._options) | subclass_option(self, Judge)
        self.spec = CheckSpec("judge", criterion, criterion, options)

    def __repr__(self) -> str:
        return f"Judge({self.criterion!r})"

    @classmethod
    def restore(cls, spec: CheckSpec, model: Model | None = None) -> "Judge":
        """`model` stands in for the one that the spec names."""
        from untildone.models import connect

        options = msgspec.convert(spec.options, _Options)
        model = model or (connect(options.model) if options.model else None)
        return cls(spec.name, model=model, tools=options.tools, prompt=options.prompt)

    async def check(self, attempt: Attempt) -> CheckResult:
        model = self.model or attempt._judge
        room = min(_MOST_CHARACTERS, (model.context or _MOST_CHARACTERS) * 3 // 2)
        diff = await attempt._workspace.diff() if attempt._workspace and attempt.files else ""
        async with self._readers(attempt, model) as readers:
            while True:
                shown = JudgeView(attempt, self.criterion, diff, room)
                try:
                    return await self._judge(attempt, model, shown, readers)
                except ContextOverflow:
                    room = min(room, len(shown.text) + shown.read) // 2
                    if room < _FEWEST_CHARACTERS:
                        raise

    @contextlib.asynccontextmanager
    async def _readers(self, attempt: Attempt, model: Model) -> AsyncIterator[dict[str, Tool]]:
        if not (self._options.tools and attempt._workspace):
            yield {}
            return
        from untildone.tools import load

        async with load("files").open(
            ToolSetContext(attempt._run, attempt._workspace, model)
        ) as tools:
            yield {tool.name: tool for tool in tools if tool.name in _READERS}

    async def _judge(
        self, attempt: Attempt, model: Model, shown: JudgeView, readers: dict[str, Tool]
    ) -> CheckResult:
        system = (self._options.prompt or SYSTEM) + (WITH_TOOLS if readers else "")
        tools = tuple(tool.spec for tool in readers.values())
        messages: tuple[Message, ...] = (UserMessage(shown.text),)
        corrections, verdict = 0, None
        for look in range(_MOST_LOOKS + 2):
            # With a schema to keep, a model calls no tool.
            schema = None if readers and not corrections and look < _MOST_LOOKS else VERDICT_SCHEMA
            request = Request(system, messages, tools, schema, "judge", variation=corrections)
            said = (
                await consult(attempt._run, model, request, occasion=len(attempt.messages))
            ).message
            if said.calls and schema is None:
                calls = [
                    structs.replace(c, id=c.id or f"j{look:04}c{n:03}")
                    for n, c in enumerate(said.calls)
                ]
                results = [await _look(attempt, readers, call, shown) for call in calls]
                messages += (structs.replace(said, calls=tuple(calls)), *results)
                continue
            verdict = read_verdict(said.text, shown.text)
            quotes = shown.verified(verdict.evidence) if verdict else ()
            if verdict and (quotes or not verdict.met):
                needs_user = verdict.needs_user and not verdict.met
                return CheckResult(
                    self.criterion, verdict.met, "model", verdict.feedback, quotes, needs_user
                )
            if (corrections := corrections + 1) > 1:
                break
            messages += (
                AssistantMessage(cut(said.text.strip(), 1_000) or "(nothing)"),
                UserMessage(UNSUPPORTED if verdict else UNREADABLE, "correction"),
            )
        fault = "quoted no evidence that is really there" if verdict else "gave no readable verdict"
        feedback = f"The judge {fault}, so this counts as not met. Show plainly that it holds."
        return CheckResult(self.criterion, False, "model", feedback)


class _Options(Value, frozen=True):
    model: ModelSettings | None = None
    tools: bool = False
    prompt: str | None = None


async def _look(
    attempt: Attempt, readers: dict[str, Tool], call: ToolCall, shown: JudgeView
) -> ToolMessage:
    try:
        if (tool := readers.get(call.name)) is None:
            raise ToolError(f"A judge has only these tools: {', '.join(readers)}.")
        found = await invoke(
            attempt._run, tool, call.id, tool.validate(call.arguments), shown.room // 4
        )
    except ToolError as error:
        return ToolMessage(call.id, call.name, f"Error: {error}", error=True)
    text, images, files = as_result(found)
    return ToolMessage(call.id, call.name, shown.add_read(text), images=images, files=files)
