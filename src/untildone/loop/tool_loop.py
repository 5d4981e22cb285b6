"""The built-in worker: ask the model, run the tools that it calls, and ask again."""

import itertools
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias

from msgspec import structs

from untildone.core import events as ev
from untildone.core.budget import Usage
from untildone.core.ending import Halt, together
from untildone.core.errors import ContextOverflow
from untildone.core.messages import Reply, ToolCall
from untildone.core.protocols import Model, Workspace
from untildone.core.run import Run
from untildone.core.spend import spend
from untildone.core.state import RunState
from untildone.core.tool import Tool
from untildone.loop.calls import LONGEST_RESULT, call_tool
from untildone.loop.context import fit_context, recover_from_overflow

if TYPE_CHECKING:
    from untildone.core.output import OutputType

CONCURRENT_CALLS = 64
EMPTY_REPLY = "Your reply was empty. Call a tool, or give your answer."
# People paste call ids into a shell to approve them.
_PLAIN_ID = re.compile(r"\w[\w.:-]{0,63}", re.ASCII)


CallTool: TypeAlias = Callable[[Run, Mapping[str, Tool], ToolCall, int], Awaitable[None]]


async def _no_tools(run: Run) -> Mapping[str, Tool]:
    return {}


@dataclass
class ToolLoop:
    """The built-in worker."""

    model: Model
    system: str
    tools_for: Callable[[Run], Awaitable[Mapping[str, Tool]]] = _no_tools  # the next request
    output: "OutputType | None" = None
    workspace: Workspace | None = None
    built_in: frozenset[Tool] = frozenset()  # the tools that record their own changes
    on_pause: Sequence[Callable[[], Awaitable[None]]] = ()
    call_tool: CallTool = call_tool
    _tools: Mapping[str, Tool] | None = None

    async def step(self, run: Run) -> None:
        calls = list(run.state.conversation.open_calls.values())
        if self._tools is None or not calls:
            tools = await self.tools_for(run)
            if tools is not self._tools:
                await self._configure(run, tools)
            self._tools = tools
        if calls:
            await self._call_tools(run, self._tools, calls)
        else:
            await self._ask_model(run)

    async def pause(self) -> None:
        for stop in self.on_pause:
            await stop()

    async def _configure(self, run: Run, tools: Mapping[str, Tool]) -> None:
        """Journal what requests are made of, so that each can be rebuilt from the events alone."""
        specs = tuple(tool.spec for tool in tools.values())
        schema = self.output.schema if self.output else None
        setup = ev.Configured(self.model.settings, self.system, specs, schema)
        current = run.state.conversation.setup
        if current is None or structs.replace(current, run="", seq=0, at=0.0) != setup:
            await run.record(setup)

    async def _ask_model(self, run: Run) -> None:
        talk = run.state.conversation

        def as_event(reply: Reply, usage: Usage, seconds: float) -> ev.Event:
            text = reply.message.text if reply.message.text.strip() else ""  # providers refuse it
            message = structs.replace(
                reply.message, text=text, calls=_with_sound_ids(run.state, reply)
            )
            problem = None if talk.gives_up(text) and not reply.problem else self._problem(reply)
            return ev.Replied(message, usage, problem, reply.protocol, seconds)

        await fit_context(run, self.model)
        try:
            await spend(run, self.model, talk.request(), talk.tokens, as_event)
        except ContextOverflow as overflow:
            await recover_from_overflow(run, self.model, overflow)

    def _problem(self, reply: Reply) -> str | None:
        if reply.problem or reply.message.calls:
            return reply.problem
        if not reply.message.text.strip():
            return EMPTY_REPLY
        return self.output.problem(reply.message.text) if self.output else None

    async def _call_tools(
        self, run: Run, tools: Mapping[str, Tool], calls: Sequence[ToolCall]
    ) -> None:
        """Run the next call, and with it those that follow if they are all safe to overlap."""

        def may_overlap(call: ToolCall) -> bool:
            tool = tools.get(call.name)
            return tool is not None and tool.safe_to_repeat and not tool.exclusive

        # One character a token leaves most of a small context for everything else.
        longest = min(LONGEST_RESULT, self.model.context or LONGEST_RESULT)
        batch = list(itertools.takewhile(may_overlap, calls[:CONCURRENT_CALLS])) or calls[:1]
        watched = self.workspace if self.workspace and self._any_foreign(tools, batch) else None
        async with watched.recording(required=False) if watched else nullcontext():
            if len(batch) == 1:
                return await self.call_tool(run, tools, batch[0], longest)
            try:
                await together(self.call_tool(run, tools, call, longest) for call in batch)
            except Halt:
                if run.state.conversation.fatal is None:  # else there is nothing to wait for
                    raise

    def _any_foreign(self, tools: Mapping[str, Tool], calls: Sequence[ToolCall]) -> bool:
        """Whether one of them may change files without recording that itself."""
        called = filter(None, (tools.get(call.name) for call in calls))
        return any(tool not in self.built_in and not tool._delegate for tool in called)


def _with_sound_ids(state: RunState, reply: Reply) -> tuple[ToolCall, ...]:
    """Decisions and results go by call id, and servers leave ids out or use them again."""
    calls: dict[str, ToolCall] = {}
    for number, call in enumerate(reply.message.calls):
        taken = call.id in calls or call.id in state.conversation.call_ids
        if taken or not _PLAIN_ID.fullmatch(call.id):
            # Nine letters and digits, which is all that Mistral takes.
            call = structs.replace(call, id=f"s{state.seq:05}c{number:02}")
        calls[call.id] = call
    return tuple(calls.values())
