"""The three kinds of node. Each gives its update, and does its work only the first time."""

import itertools
import json
import re
import sys
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from msgspec import structs

from untildone.agents.live import LiveAgent
from untildone.core import threads
from untildone.core.checks import Check
from untildone.core.conversation import OUTCOME_UNKNOWN
from untildone.core.ending import Ending, Halt
from untildone.core.errors import SetupError
from untildone.core.events import SUCCEEDED, Noted
from untildone.core.history import write_history
from untildone.core.messages import Json, ToolCall
from untildone.core.run import Run
from untildone.core.state import RunState
from untildone.core.text import as_json
from untildone.core.tool import Tool, ToolContext
from untildone.loop.calls import call_tool
from untildone.workflow.fields import Fields

Wording: TypeAlias = str | Callable[[Any], str]


@dataclass(frozen=True)
class Visit:
    """One turn of one node."""

    run: Run
    key: str
    state: Any  # the node's own copy
    fields: Fields[Any]

    def tries(self) -> "itertools.chain[str]":
        """A node that failed gets a new key each time that the run is resumed."""
        return itertools.chain([self.key], (f"{self.key}-try{n}" for n in itertools.count(2)))

    def worded(self, wording: Wording) -> str:
        return wording(self.state) if callable(wording) else wording.format_map(dict(self.state))


@dataclass(frozen=True)
class FunctionNode:
    """It runs as a tool call, and so has a call's approvals and its care after a crash."""

    name: str
    writes: tuple[str, ...]
    function: Callable[..., Any]
    context_parameter: str | None
    safe_to_repeat: bool
    ask: bool | Callable[[Any], bool]
    timeout: float | None

    async def visit(self, visit: Visit) -> Json:
        state = visit.run.state
        call = next(
            key
            for key in visit.tries()
            if not (past := state.finished.get(key))
            or _went_on(past.status, past.result)
            or past.seq > state.last_outcome
        )
        if call not in state.finished:
            asks = self.ask(visit.state) if callable(self.ask) else self.ask
            shown = visit.state.model_dump(mode="json") if asks else {}
            tools = {self.name: self._as_tool(visit, bool(asks))}
            await call_tool(visit.run, tools, ToolCall(call, self.name, shown), sys.maxsize)
        finished = state.finished[call]
        if not _went_on(finished.status, finished.result):
            cause = finished.result.removeprefix(f"{self.name} failed: ")
            detail = f"Node {self.name} did not finish. {cause}\nResuming runs it again."
            raise Halt(Ending("failed", detail=detail))
        return dict(json.loads(finished.result)) if finished.status == "ok" else {}

    def _as_tool(self, visit: Visit, asks: bool) -> Tool:
        def arguments(context: ToolContext) -> Json:
            return {self.context_parameter: context} if self.context_parameter else {}

        def result(returned: object) -> str:
            if returned is None or isinstance(returned, visit.fields.model):
                returned = visit.fields.changes(visit.state, returned or copy)
            return as_json(visit.fields.as_update(visit.state, returned, self.name))

        async def run_async(context: ToolContext) -> str:
            return result(await self.function(copy, **arguments(context)))

        async def finish(returned: Awaitable[object]) -> str:
            return result(await returned)

        def run_sync(context: ToolContext) -> str | Awaitable[str]:
            returned = self.function(copy, **arguments(context))
            return finish(returned) if isinstance(returned, Awaitable) else result(returned)

        copy = visit.state.model_copy(deep=True)
        return Tool(
            self.name,
            "",
            {},
            run_async if threads.is_async(self.function) else run_sync,
            safe_to_repeat=self.safe_to_repeat,
            ask=asks,
            timeout=self.timeout,
            _validate=lambda _shown: {},
        )


def _went_on(status: str, result: str) -> bool:
    """Denying a node in doubt means: do not run it again, and go on without its update."""
    return status == "ok" or (status == "denied" and result.startswith(OUTCOME_UNKNOWN))


@dataclass(frozen=True)
class AgentNode:
    name: str
    writes: tuple[str, ...]
    agent: LiveAgent
    task: Wording
    checks: Sequence[Check]
    remember: bool = False

    async def visit(self, visit: Visit) -> Json:
        return dict(await visit.run.once("update", visit.key, lambda: self._work(visit)))

    async def _work(self, visit: Visit) -> Json:
        run = visit.run
        given_up = run.state.notes.get("given_up", {})
        task = visit.worded(self.task)
        within = run.state.permissions if run.state.started.lineage else None
        own = self.agent.permissions.tightened(run.state.permissions)
        agent = self.agent.current().permitting(frozen=own.frozen, private=own.private)
        history = await self._history(visit)
        for key in visit.tries():
            if given_up.get(key, run.state.seq) < run.state.last_outcome:
                continue
            job = agent.job(task, self.checks, within=within)
            job = replace(job, started=structs.replace(job.started, history=history))
            outcome = await run.child(key, job)
            if outcome.reason not in ("stuck", "blocked"):
                break
            question = f"Node {self.name} (run {outcome.run}) is {outcome.reason}."
            question += " What hint can you give it?"
            question += f" It said: {outcome.answer}" if outcome.reason == "blocked" else ""
            task += f"\n\n{run.ask(key, question)}"
        if outcome.status not in SUCCEEDED:
            if outcome.status != "failed" and key not in given_up:
                await run.record(Noted("given_up", key, run.state.seq))
            why = outcome.detail if outcome.status == "failed" else "Resume to try it afresh."
            detail = f"Node {self.name} (run {outcome.run}) is {outcome.status}. {why}"
            ending = Ending(outcome.status, outcome.reason, detail)
            raise Halt(structs.replace(ending, checks=outcome.checks))
        output = self.agent.output
        value = output.read(outcome.answer or "") if output else outcome.answer
        try:
            return visit.fields.as_update(visit.state, {self.writes[0]: value}, self.name)
        except SetupError as error:
            if key not in given_up:
                await run.record(Noted("given_up", key, run.state.seq))
            raise SetupError(f"{error} Resume to try it afresh.") from None

    async def _history(self, visit: Visit) -> tuple[Json, ...]:
        """The conversation of this node's latest visit that gave an update."""
        state = visit.run.state
        mine = re.compile(rf"({re.escape(self.name)}-\d+)(-try\d+)?")
        for key, child in reversed(state.children.items()) if self.remember else ():
            if (match := mine.fullmatch(key)) and match[1] in state.notes.get("update", {}):
                earlier = RunState(await visit.run.journal.read(child))
                return tuple(write_history(earlier.conversation.history))
        return ()


@dataclass(frozen=True)
class QuestionNode:
    name: str
    writes: tuple[str, ...]
    question: Wording

    async def visit(self, visit: Visit) -> Json:
        question = visit.worded(self.question)
        for key in visit.tries():
            reply = visit.run.ask(key, question)
            try:
                return visit.fields.as_update(visit.state, {self.writes[0]: reply}, self.name)
            except ValueError as error:
                question = f"{visit.worded(self.question)}\n{error}"
        raise AssertionError("The tries are endless.")


Node: TypeAlias = FunctionNode | AgentNode | QuestionNode
