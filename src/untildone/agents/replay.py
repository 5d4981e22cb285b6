"""A stored run as a test: the agent works again on the stored replies, and must ask the same."""

import difflib
import json
import secrets
from collections import deque
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace
from typing import Any

from msgspec import structs

from untildone.agents.live import LiveAgent
from untildone.checks import Judge, restore_checks
from untildone.core import events as ev
from untildone.core.budget import Usage
from untildone.core.checks import Check
from untildone.core.ending import Ending, Halt
from untildone.core.errors import ModelError, SetupError
from untildone.core.messages import Reply, Request, ToolCall, UserMessage
from untildone.core.protocols import Emit, Model
from untildone.core.run import Job, Run
from untildone.core.state import RunState
from untildone.core.text import as_data, as_text, cut
from untildone.core.tool import Tool
from untildone.runtime import Runtime
from untildone.runtime.driver import end
from untildone.runtime.waits import outcome_of

_LONGEST_DIFF = 4_000


class Recording:
    """Stands in for the models of a stored run, its person, and if need be its tools."""

    def __init__(self, events: Sequence[ev.Event], model: Model) -> None:
        self.settings, self.context = model.settings, model.context
        self.difference = ""
        self.steps: deque[tuple[Request, Reply]] = deque()
        self.inputs: deque[ev.Event] = deque()  # what a person did between two outcomes
        self._consulted: deque[Reply] = deque()
        self._asked = 0
        self.state = state = RunState(events[:1])
        for event in events[1:]:
            match event:
                case ev.Replied():
                    reply = Reply(event.message, event.usage, event.problem, event.protocol)
                    self.steps.append((state.conversation.request(), reply))
                case ev.Consulted():
                    self._consulted.append(structs.replace(event.reply, usage=event.usage))
                case ev.UserSaid() | ev.Answered() | ev.Decided():
                    self.inputs.append(event)
                case ev.Resumed() if event.checks is not None:
                    self.inputs.append(ev.Resumed(checks=event.checks))
                case ev.Told() if isinstance(events[event.seq - 2], ev.Resumed):
                    self.inputs.append(event)
            state.apply(event)

    async def reply(self, request: Request, emit: Emit) -> Reply:
        if request.purpose != "work":
            if self._consulted:
                return self._consulted.popleft()
            self.difference = f"It asks for a {request.purpose} that the stored run did not."
        elif not self.steps:
            self.difference = f"It makes a request after the {self._asked} that are stored."
        else:
            (stored, reply), self._asked = self.steps.popleft(), self._asked + 1
            lines = difflib.unified_diff(_lines(stored), _lines(request), "stored", "now", n=1)
            if not (diff := "\n".join(line.rstrip("\n") for line in lines)):
                return reply
            self.difference = f"Request {self._asked} differs.\n{cut(diff, _LONGEST_DIFF)}"
        raise ModelError(self.difference)

    def cost(self, usage: Usage) -> float | None:
        return 0.0

    async def call_tool(self, run: Run, _: Mapping[str, Tool], call: ToolCall, __: int) -> None:
        if (finished := self.state.finished.get(call.id)) is None:
            pending = ev.Pending(call.id, "approval", call.name, call.arguments)
            raise Halt(Ending.waiting_for(pending))
        await run.record(finished)


async def replay(
    agent: LiveAgent, events: Sequence[ev.Event], known: Sequence[Check], deps: Any, run_tools: bool
) -> ev.Outcome:
    """Raises `AssertionError` at the first request that differs."""
    recording = Recording(events, agent.model)
    first = recording.state.started
    if first.kind != "agent" or agent.spec.worker:
        raise SetupError(f"Run {first.run} is not the built-in worker's, so it cannot be replayed.")
    agent = replace(agent, model=recording, judge=recording).permitting(branch=None)
    if not run_tools:
        agent = replace(agent, call_tool=recording.call_tool).permitting(isolate=False)

    async def program(run: Run) -> Ending:
        while True:
            specs = run.state.conversation.checks
            checks = restore_checks(specs, (*agent.checks, *known))
            try:
                ending = await agent.work([_with_judge(c, recording) for c in checks], run)
            except Halt as halt:
                ending = halt.ending
            if not (inputs := _next_inputs(recording, ending, run_tools)):
                return ending
            await end(run, ending)
            await run.record(ev.Resumed(), *inputs)

    added = [check.spec for check in agent.checks if check.spec not in first.checks]
    job = agent.job("", restore_checks(first.checks, (*agent.checks, *known)))
    started = structs.replace(
        first,
        checks=(*added, *first.checks),
        budget=structs.replace(recording.state.budget, tokens=None, usd=None, seconds=None),
        permissions=job.started.permissions,
        lineage=(),
        deadline=None,
    )
    runtime = Runtime(":memory:")
    handle = await runtime.start(Job(started, program, deps), run=f"replay-{secrets.token_hex(4)}")
    outcome = await outcome_of(runtime, handle)
    if recording.steps and not recording.difference:
        recording.difference = (
            f"It ends {outcome.status}, where the stored run made another request. {outcome.cause}"
        )
    if recording.difference:
        raise AssertionError(
            f"The replay of run {first.run} is not the same. {recording.difference}"
        )
    return outcome


def _next_inputs(recording: Recording, ending: Ending, run_tools: bool) -> list[ev.Event]:
    """Up to the person's next message or decision."""
    taken: list[ev.Event] = []
    while recording.inputs:
        event = recording.inputs.popleft()
        if not isinstance(event, ev.Decided | ev.Answered):
            taken.append(event)
            if isinstance(event, ev.UserSaid):
                break
        elif ending.pending and (run_tools or event.pending.startswith(("review-", "question-"))):
            # These ids hold a run's id or an event's number, which are others in the replay.
            ids = [pending.id for pending in ending.pending]
            taken.append(event if event.pending in ids else structs.replace(event, pending=ids[0]))
            break
    return taken


def _with_judge(check: Check, model: Model) -> Check:
    if isinstance(check, Judge) and check.model:
        check = copy(check)
        check.model = model
    return check


def _lines(request: Request) -> list[str]:
    parts = [("system", request.system), ("answer's schema", _indented(request.schema))]
    parts += [(f"tool {tool.name}", _indented(tool)) for tool in request.tools]
    for number, message in enumerate(request.messages, 1):
        text = message.content if isinstance(message, UserMessage) else as_text(message)
        parts.append((f"message {number}", text))
    return [f"{place}: {line}" for place, text in parts for line in text.splitlines()]


def _indented(value: object) -> str:
    return json.dumps(as_data(value), indent=1, ensure_ascii=False)
