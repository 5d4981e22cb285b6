"""The public face of the library."""

import os
import pathlib
from collections.abc import AsyncIterator, Iterable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Generic, Self

from msgspec import structs

from untildone import models
from untildone.agents.delegation import ChildAgent, agent_tool
from untildone.agents.live import LiveAgent, ToolSource, as_tools
from untildone.best_of import job_for
from untildone.checks import Until, as_checks
from untildone.core.budget import Budget
from untildone.core.checks import Check
from untildone.core.errors import SetupError
from untildone.core.events import Event, Outcome, Output
from untildone.core.permissions import journal_files
from untildone.core.protocols import Model
from untildone.core.settings import ModelSettings
from untildone.core.state import RunState
from untildone.core.text import as_data
from untildone.core.tool import Ask, Tool
from untildone.restore import Policy, restore
from untildone.restore.matches import Offer
from untildone.runtime import Handle, Runtime
from untildone.runtime.runtime import Restore, Restored
from untildone.runtime.waits import events_of, outcome_of, run_blocking
from untildone.spec.settings import AgentSettings, Strategy

Path = str | os.PathLike[str]
_ENDED_RUNS_REMEMBERED = 100  # an older one needs `until=` again, if its checks are closures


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
        journal: A SQLite file, a PostgreSQL URL or ":memory:". The default is the user's own.
        settings: The model's, such as `base_url`, `temperature` and `price`.
    """

    @models.takes_model_settings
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
        allow_domains: Iterable[str] = (),
        isolate: bool = False,
        branch: str | None = None,
        project_instructions: bool = False,
        worker: str | Iterable[str] = (),
        best_of: int | None = None,
        at_once: int | None = None,
        finish_all: bool = False,
        draft_tests: bool = False,
        judge_model: str | Model | None = None,
        judge_base_url: str | None = None,
        journal: Path | None = None,
        **settings: Any,
    ) -> None:
        if model is None or isinstance(model, str):
            model = models.model(model or models.default_spec(), **settings)
        elif given := as_data(ModelSettings("").updated(settings)).keys() - {"spec"}:
            raise SetupError(f"A model object has its own settings. Give {min(given)}= to it.")
        own_judge = None if isinstance(judge_model, str) else judge_model
        table = AgentSettings(
            instructions=instructions,
            judge_model=judge_model if isinstance(judge_model, str) else None,
            judge_base_url=None if own_judge else judge_base_url,
            workspace=None if workspace is None else os.fspath(workspace),
            protect=_several(protect),
            ask=_several(ask),
            allow_network=allow_network,
            allow_read=_several(allow_read),
            allow_write=_several(allow_write),
            allow_env=_several(allow_env),
            allow_hosts=_several(allow_hosts),
            allow_domains=_several(allow_domains),
            isolate=isolate,
            branch=branch,
            project_instructions=project_instructions,
        )
        output_type = None
        if output is not None:
            from untildone.core.output import OutputType

            output_type = OutputType(output)
        live = LiveAgent.of(model, table.under(pathlib.Path()))
        live = replace(
            live,
            judge=own_judge or live.judge,
            tools=as_tools(tools),
            checks=as_checks(until),
            budget=Budget().updated(budget),
            output=output_type,
            strategy=Strategy(_several(worker), best_of, at_once, finish_all, draft_tests),
        )
        self._adopt(live, journal)

    @classmethod
    def from_file(cls, path: Path, *, journal: Path | None = None) -> Self:
        """The agent that a TOML file describes."""
        from untildone.agents.files import read_agent_file

        agent = cls.__new__(cls)
        agent._adopt(read_agent_file(path).agent(), journal)
        return agent

    async def run(
        self, task: str, *, until: Until = (), budget: Budget | None = None
    ) -> Outcome[Output]:
        """Work on a task until the run ends or must wait. Cancelling this interrupts the run."""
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
            run, self._restorer(until), call, allow=True, always=always, budget=budget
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
            run, self._restorer(until), call, allow=False, reason=reason, budget=budget
        )
        return await self._outcome(handle)

    async def tell(self, run: str, message: str) -> None:
        """Have a working run read a message at its next step, in whichever process it is."""
        await self._runtime.tell(run, message)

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
        return agent_tool(ChildAgent(self._live, as_checks(until)), name, description, budget, ask)

    def _adopt(self, live: LiveAgent, journal: Path | None) -> None:
        self._live = live.permitting(private=journal_files(journal))
        self._journal = journal
        # By run: closures cannot be found again from the journal, or told apart by name.
        self._live_checks: dict[str, tuple[Check, ...]] = {}
        self._ended: dict[str, None] = {}  # those runs that have ended, the oldest first

    @cached_property
    def _runtime(self) -> Runtime:
        return Runtime(self._journal)

    async def _start(self, task: str, until: Until, budget: Budget | None) -> Handle:
        checks = as_checks(until)
        handle = await self._runtime.start(job_for(self._live, task, checks, budget))
        self._remember(handle.run, checks)
        return handle

    async def _resume(
        self, run: str, message: str | None, until: Until | None, budget: Budget | None
    ) -> Handle:
        return await self._runtime.resume(run, self._restorer(until), message, budget=budget)

    def _restorer(self, until: Until | None) -> Restore:
        def restore_as_mine(state: RunState) -> Restored:
            if (kind := state.started.kind) not in ("agent", "best_of"):
                raise SetupError(f"Run {state.run} is a {kind} run, not an agent's.")
            checks = None if until is None else as_checks(until)
            known = self._live_checks.get(state.run, ())
            restored = restore(state, Policy([Offer(self._live)], checks=known, until=checks))
            self._remember(state.run, known if checks is None else checks)
            return restored

        return restore_as_mine

    def _remember(self, run: str, checks: tuple[Check, ...]) -> None:
        self._ended.pop(run, None)
        self._live_checks.pop(run, None)
        if checks:
            self._live_checks[run] = checks

    def _forget_old_checks(self, outcome: Outcome) -> None:
        if outcome.run in self._live_checks and outcome.status != "waiting":
            self._ended[outcome.run] = None
        while len(self._ended) > _ENDED_RUNS_REMEMBERED:
            self._remember(next(iter(self._ended)), ())

    async def _outcome(self, handle: Handle) -> Outcome[Output]:
        return self._typed(await outcome_of(self._runtime, handle))

    def _typed(self, outcome: Outcome) -> Outcome[Output]:
        self._forget_old_checks(outcome)
        output = self._live.output
        if output is None or outcome.answer is None or output.problem(outcome.answer):
            return outcome
        return structs.replace(outcome, output=output.read(outcome.answer))


def _several(given: Path | Iterable[Path]) -> tuple[str, ...]:
    """One string is one item, and not its letters."""
    try:
        items = [given] if isinstance(given, str | os.PathLike) else given
        return tuple(os.fspath(item) for item in items)
    except TypeError:
        raise SetupError(f"Give a list of names or paths as text, not {given!r}.") from None
