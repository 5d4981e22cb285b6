"""The tools of each step: an agent's own, as its servers and its `before_step` hook change them."""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn, TypeAlias

from untildone.core.budget import Usage
from untildone.core.context import Deps, RunContext, call_for_run
from untildone.core.ending import Ending, Halt
from untildone.core.errors import SetupError
from untildone.core.messages import Message
from untildone.core.run import Run
from untildone.core.tool import Tool, tool


@dataclass(frozen=True)
class Step(RunContext[Deps]):
    """What a `before_step` hook is given: the run as it stands before a request."""

    number: int  # of the request, from 1
    usage: Usage  # so far, with judges and children
    messages: Sequence[Message]
    tools: Sequence[Tool]  # all of the agent's own

    def stop(self, why: str) -> NoReturn:
        """End the run as `stopped`, with the reason `rule`. It can be resumed."""
        raise Halt(Ending("stopped", "rule", why))


Choice: TypeAlias = Iterable[str | Callable[..., Any]] | None
StepHook: TypeAlias = Callable[[Step], Choice | Awaitable[Choice]]


class Toolbox:
    """`sets` may change in place. The mapping stays the same object for as long as they do not."""

    def __init__(self, sets: Sequence[Sequence[Tool]], hook: StepHook | None) -> None:
        self._sets = sets
        self._hook = hook
        self._seen = list(map(tuple, sets))
        self.tools = by_name(each for members in sets for each in members)

    async def for_step(self, run: Run) -> Mapping[str, Tool]:
        if (now := list(map(tuple, self._sets))) != self._seen:
            self._seen, self.tools = now, by_name(each for members in now for each in members)
        if self._hook is None:
            return self.tools
        step = await self._step(run)
        chosen = await call_for_run(run, f"step-{step.number}", self._hook, step)
        if chosen is None:
            return self.tools
        if isinstance(chosen, str) or not isinstance(chosen, Iterable):
            raise SetupError(
                f"before_step returned {chosen!r:.60}. Return a list of tools or None."
            )
        return by_name(map(self._as_tool, chosen))

    async def _step(self, run: Run) -> Step:
        state, talk = run.state, run.state.conversation
        number, usage, messages = state.usage.steps + 1, await run.spent(), tuple(talk.history)
        if talk.open_calls:  # after a resume, they get the tools of the step that chose them
            number, usage, messages = number - 1, state.usage_before_step, messages[:-1]
        return Step(run.id, run, number, usage, messages, tuple(self.tools.values()))

    def _as_tool(self, chosen: str | Callable[..., Any]) -> Tool:
        if isinstance(chosen, Tool):
            return chosen
        if callable(chosen):  # one of the agent's own keeps its options
            own = [each for each in self.tools.values() if each.function == chosen]
            return own[0] if own else tool(chosen)
        if chosen not in self.tools:
            known = ", ".join(self.tools) or "none"
            raise SetupError(f"before_step chose {chosen!r}, which is no tool. There are: {known}.")
        return self.tools[chosen]


def by_name(tools: Iterable[Tool]) -> dict[str, Tool]:
    named: dict[str, Tool] = {}
    for each in tools:
        if named.setdefault(each.name, each) is not each:
            raise SetupError(f"Two tools are named {each.name}. Rename one, or leave one out.")
        each.validate  # noqa: B018 - a broken schema is reported before any request
    return named
