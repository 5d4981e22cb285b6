"""The public face of the library."""

import os
from collections.abc import AsyncIterator, Iterable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Generic, Literal, Self

from msgspec import structs

from untildone import models
from untildone.blueprint import Blueprint, ToolSource, as_tools, workspace_path
from untildone.checks import Until, as_checks, functions_of, revive_checks
from untildone.core.budget import Budget
from untildone.core.errors import SetupError
from untildone.core.events import Event, Outcome, Output
from untildone.core.permissions import Permissions
from untildone.core.protocols import Check, Model
from untildone.core.state import RunState
from untildone.core.tool import Ask, Tool
from untildone.delegation import agent_tool
from untildone.reach import journal_files
from untildone.runtime import Handle, Runtime
from untildone.runtime.runtime import Revival, Revive
from untildone.runtime.waiting import events_of, outcome_of, run_blocking

Path = str | os.PathLike[str]


class Agent(Generic[Output]):
    """A model with tools, which works on a task until its checks pass.

    Args:
        model: A spec such as "local" or "openai:NAME", or a model object. The default is
            `UNTILDONE_MODEL`, or else "local".
        tools: Functions, `Tool`s, names of tool sets such as "files", or Python files.
        until: Checks for every run, besides those that the run is given.
        output: A pydantic model that the answer must fit. `outcome.output` is then one.
        workspace: The folder for file tools and commands. The default is the current one.
        protect: Globs of files in it that the worker must not change.
        ask: Names of tools whose calls need approval.
        price: USD per million input and output tokens.
        journal: A SQLite file, a PostgreSQL URL or ":memory:". The default is the user's own.
    """

    def __init__(
        self,
        model: str | Model | None = None,
        tools: Iterable[ToolSource] = (),
        *,
        instructions: str | None = None,
        until: Until = (),
        budget: Budget | None = None,
        output: type[Output] | None = None,
        workspace: Path | None = None,
        protect: Iterable[str] = (),
        ask: Iterable[str] = (),
        allow_network: bool = False,
        allow_read: Iterable[Path] = (),
        allow_write: Iterable[Path] = (),
        allow_env: Iterable[str] = (),
        allow_hosts: Iterable[str] = (),
        base_url: str | None = None,
        protocol: Literal["auto", "native", "react"] = "auto",
        context: int | None = None,
        price: tuple[float, float] | None = None,
        temperature: float | None = None,
        max_output: int | None = None,
        judge_model: str | Model | None = None,
        judge_base_url: str | None = None,
        journal: Path | None = None,
    ) -> None:
        settings: dict[str, Any] = {
            "base_url": base_url,
            "protocol": protocol,
            "context": context,
            "price": price,
            "temperature": temperature,
            "max_output": max_output,
        }
        if model is None or isinstance(model, str):
            model = models.model(model or models.default_spec(), **settings)
        elif given := [name for name, value in settings.items() if value not in (None, "auto")]:
            raise SetupError(f"A model object has its own settings. Give {given[0]}= to it.")
        if isinstance(judge_model, str) or (judge_model is None and judge_base_url):
            judge_model = models.connect_judge(model.settings, judge_model, judge_base_url)
        permissions = Permissions(
            workspace=None if workspace is None else workspace_path(workspace),
            ask=_several(ask),
            protect=_several(protect),
            network=allow_network,
            readable=tuple(map(os.path.realpath, _several(allow_read))),
            writable=tuple(map(os.path.realpath, _several(allow_write))),
            environment=_several(allow_env),
            hosts=_several(allow_hosts),
        )
        output_type = None
        if output is not None:
            from untildone.core.output import OutputType

            output_type = OutputType(output)
        blueprint = Blueprint(
            model,
            judge_model,
            instructions,
            as_tools(tools),
            as_checks(until),
            Budget().updated(budget),
            permissions,
            output_type,
        )
        self._adopt(blueprint, journal)

    @classmethod
    def from_file(cls, path: Path, *, journal: Path | None = None) -> Self:
        """The agent that a TOML file describes."""
        from untildone.agentfile import read_agent_file

        agent = cls.__new__(cls)
        agent._adopt(read_agent_file(path).blueprint(), journal)
        return agent

    async def run(
        self, task: str, *, until: Until = (), budget: Budget | None = None
    ) -> Outcome[Output]:
        """Work on a task until the run comes to rest. Cancelling this interrupts the run."""
        return await self._outcome(await self._start(task, until, budget))

    def run_sync(
        self, task: str, *, until: Until = (), budget: Budget | None = None
    ) -> Outcome[Output]:
        return run_blocking(self.run(task, until=until, budget=budget))

    def stream(
        self, task: str, *, until: Until = (), budget: Budget | None = None
    ) -> AsyncIterator[Event]:
        """Like `run`, with every event on the way. The last is the outcome."""
        return events_of(self._runtime, partial(self._start, task, until, budget), self._typed)

    async def resume(
        self,
        run: str,
        message: str | None = None,
        *,
        until: Until | None = None,
        budget: Budget | None = None,
    ) -> Outcome[Output]:
        """Go on with a run. A message answers its question, or else is the next turn.

        `until` replaces the run's checks, and `budget` the limits that it sets.
        """
        return await self._outcome(await self._resume(run, message, until, budget))

    def resume_sync(
        self,
        run: str,
        message: str | None = None,
        *,
        until: Until | None = None,
        budget: Budget | None = None,
    ) -> Outcome[Output]:
        return run_blocking(self.resume(run, message, until=until, budget=budget))

    def resume_stream(
        self,
        run: str,
        message: str | None = None,
        *,
        until: Until | None = None,
        budget: Budget | None = None,
    ) -> AsyncIterator[Event]:
        begin = partial(self._resume, run, message, until, budget)
        return events_of(self._runtime, begin, self._typed)

    async def approve(
        self,
        run: str,
        call: str | None = None,
        *,
        always: bool = False,
        until: Until | None = None,
        budget: Budget | None = None,
    ) -> Outcome[Output]:
        """Let the call with this id from `outcome.pending` run, and go on."""
        handle = await self._runtime.decide(
            run, self._reviver(until), call, allow=True, always=always, budget=budget
        )
        return await self._outcome(handle)

    async def deny(
        self,
        run: str,
        call: str | None = None,
        reason: str = "",
        *,
        until: Until | None = None,
        budget: Budget | None = None,
    ) -> Outcome[Output]:
        """Refuse a pending call, tell the model why, and go on."""
        handle = await self._runtime.decide(
            run, self._reviver(until), call, allow=False, reason=reason, budget=budget
        )
        return await self._outcome(handle)

    async def cancel(self, run: str) -> Outcome[Output]:
        """Interrupt a run, in whichever process it advances. It can be resumed."""
        return self._typed(await self._runtime.cancel(run))

    def as_tool(
        self,
        name: str = "delegate",
        description: str | None = None,
        *,
        until: Until = (),
        budget: Budget | None = None,
        ask: Ask = False,
    ) -> Tool:
        """A tool that gives this agent a `task`, as a child run on its caller's budget."""
        return agent_tool(self._blueprint, name, description, as_checks(until), budget, ask)

    def _adopt(self, blueprint: Blueprint, journal: Path | None) -> None:
        if own := journal_files(journal):
            blueprint = blueprint.permitting(frozen=(*blueprint.permissions.frozen, *own))
        self._blueprint = blueprint
        self._journal = journal
        # By run: closures cannot be found again from the journal, or told apart by name.
        self._live_checks: dict[str, tuple[Check, ...]] = {}

    @cached_property
    def _runtime(self) -> Runtime:
        return Runtime(self._journal)

    async def _start(self, task: str, until: Until, budget: Budget | None) -> Handle:
        checks = as_checks(until)
        handle = await self._runtime.start(self._blueprint.job(task, checks, budget))
        if checks:
            self._live_checks[handle.run] = checks
        return handle

    async def _resume(
        self, run: str, message: str | None, until: Until | None, budget: Budget | None
    ) -> Handle:
        return await self._runtime.resume(run, self._reviver(until), message, budget=budget)

    def _reviver(self, until: Until | None) -> Revive:
        def revive(state: RunState) -> Revival:
            known = self._live_checks.get(state.run, ())
            if until is None:
                checks, own = known, [check.spec for check in self._blueprint.checks]
                if any(spec not in state.conversation.checks for spec in own):
                    theirs = [spec for spec in state.conversation.checks if spec not in own]
                    revival = self._blueprint.revive(state, revive_checks(theirs, known))
                else:
                    revival = self._blueprint.revive(state, known=known)
            else:
                checks = self._live_checks[state.run] = as_checks(until)
                revival = self._blueprint.revive(state, checks)
            return replace(
                revival,
                recheck=functions_of(checks) != functions_of(known),
                restrictions=self._blueprint.permissions,
            )

        return revive

    async def _outcome(self, handle: Handle) -> Outcome[Output]:
        return self._typed(await outcome_of(self._runtime, handle))

    def _typed(self, outcome: Outcome) -> Outcome[Output]:
        output = self._blueprint.output
        if output is None or outcome.answer is None:
            return outcome
        return structs.replace(outcome, output=output.read(outcome.answer))


def _several(given: Path | Iterable[Path]) -> tuple[str, ...]:
    """One string is one item, and not its letters."""
    try:
        items = [given] if isinstance(given, str | os.PathLike) else given
        return tuple(os.fspath(item) for item in items)
    except TypeError:
        raise SetupError(f"Give a list of names or paths as text, not {given!r}.") from None
