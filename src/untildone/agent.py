"""The public face of the library."""

import asyncio
import contextlib
import os
import pathlib
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from importlib import import_module
from typing import Any, Never, Self, TypedDict, Unpack

from msgspec import structs
from typing_extensions import TypeForm

from untildone import models
from untildone.agents.attachments import Attachment, read_attachments
from untildone.agents.batch import Batch, Task
from untildone.agents.delegation import ChildAgent, agent_tool
from untildone.agents.live import Instructions, LiveAgent, ToolSource, as_tools, overrides
from untildone.agents.runs import Checks, LiveChecks, StoredRuns
from untildone.agents.steps import StepHook
from untildone.best_of import job_for
from untildone.checks import Until, as_checks
from untildone.core.budget import Budget, Usage
from untildone.core.errors import SetupError
from untildone.core.events import Event, Outcome, Output
from untildone.core.history import read_history, write_history
from untildone.core.permissions import journal_files
from untildone.core.protocols import Model
from untildone.core.run import Job
from untildone.core.settings import ModelSettings
from untildone.core.state import RunState
from untildone.core.text import as_data
from untildone.core.tool import Ask, Tool
from untildone.diagram import Graph, agent_graph, to_mermaid, to_svg
from untildone.loop.calls import checked_edit
from untildone.restore import Policy, restore
from untildone.restore.matches import Offer, function_tools
from untildone.runtime import Handle
from untildone.runtime.runtime import Restore, Restored, pending_call
from untildone.runtime.waits import events_of, outcome_of, run_blocking
from untildone.spec.settings import AgentSettings, Strategy

Path = str | os.PathLike[str]
_NO_TYPE: Any = None  # with `| None` in its annotation, mypy would misread `output=A | str`


# The keywords that a method's blocking and streaming forms pass on.
class _Saying(TypedDict, total=False):
    deps: object
    turn_until: Until | None
    turn_budget: Budget | None
    attachments: Iterable[Attachment]


class _Starting(_Saying, total=False):
    metadata: Mapping[str, Any] | None
    history: Iterable[Mapping[str, Any]]
    key: str | None


class _Deciding(TypedDict, total=False):
    until: Until | None
    budget: Budget | None
    deps: object
    turn_until: Until | None


class _Approving(_Deciding, total=False):
    always: bool
    arguments: Mapping[str, Any] | None


class Agent(StoredRuns[Output]):
    """A model with tools, which works on a task until its checks pass.

    Args:
        model: A spec such as "local" or "openai:NAME", or a model object. The default is
            `UNTILDONE_MODEL`, or else "local".
        tools: Functions, `Tool`s, names of tool sets such as "files", Python files, and MCP
            configs as files or dicts.
        instructions: The system message, or a function of a `RunContext` that returns it.
        until: Checks for every run, besides those that the run is given.
        output: A type that the answer must fit, such as a pydantic model or `Model | str`.
        before_step: Given a `Step` before each request. It may return the tools to offer, or stop.
        workspace: The folder for file tools and commands. The default is the current one.
        protect: Globs of files in it that the worker must not change.
        ask: Names of tools whose calls need approval.
        journal: A SQLite file, a PostgreSQL URL or ":memory:". The default is the user's own.
        api_key: In place of the provider's environment variable. It is never stored.
        headers: Sent with every request to the model, and never stored.
        settings: The model's, such as `base_url`, `temperature` and `price`.
    """

    @models.takes_model_settings
    def __init__(
        self,
        model: str | Model | None = None,
        tools: Iterable[ToolSource] = (),
        *,
        instructions: Instructions | None = None,
        until: Until = (),
        budget: Budget | None = None,
        output: TypeForm[Output] = _NO_TYPE,
        before_step: StepHook | None = None,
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
        api_key: str | None = None,
        headers: Mapping[str, str] | None = None,
        **settings: Any,
    ) -> None:
        if model is None or isinstance(model, str):
            model = models.connect(models.chosen(model, settings, None), api_key, headers)
        else:
            given = as_data(ModelSettings("").updated(settings)) | {
                "api_key": api_key,
                "headers": headers,
            }
            if names := [name for name, value in given.items() if value not in (None, "")]:
                raise SetupError(f"A model object has its own settings. Give {min(names)}= to it.")
        own_judge = None if isinstance(judge_model, str) else judge_model
        table = AgentSettings(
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
            instructions=instructions,
            before_step=before_step,
            tools=as_tools(tools),
            checks=as_checks(until),
            budget=Budget().updated(budget),
            output=output_type,
            strategy=Strategy(_several(worker), best_of, at_once, finish_all, draft_tests),
        )
        self._adopt(live, journal)

    @classmethod
    def from_file(
        cls, path: Path, *, model: str | Model | None = None, journal: Path | None = None
    ) -> Self:
        """The agent that a TOML file describes, or a `.py` file that a world has created."""
        from untildone.agents.files import read_agent_file

        agent = cls.__new__(cls)
        if pathlib.Path(path).suffix.lower() == ".py":
            # By name, since worlds are built on this class. The file itself is never imported.
            job_of = import_module("untildone.world.standalone").jobs_of(path)
            agent._adopt(Agent(model)._live, journal, job_of)
        else:
            own = models.model(model) if isinstance(model, str) else model
            agent._adopt(read_agent_file(path).agent(own), journal)
        return agent

    async def __aenter__(self) -> Self:
        """Keep the MCP servers running between runs and turns, until the block ends."""
        stack = contextlib.AsyncExitStack()
        for each in self._live.tool_sets():
            if hasattr(each, "kept"):
                await stack.enter_async_context(each.kept())
        self._kept.setdefault(asyncio.get_running_loop(), []).append(stack)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._kept[asyncio.get_running_loop()].pop().aclose()

    @property
    def model(self) -> Model:
        return self._live.current().model

    @model.setter
    def model(self, _: Never) -> None:
        raise AttributeError("An agent's model is fixed. Use: with agent.override(model=...):")

    @contextlib.contextmanager
    def override(
        self,
        *,
        model: str | Model | None = None,
        judge_model: str | Model | None = None,
        tools: Iterable[ToolSource] | None = None,
    ) -> Iterator[None]:
        """Use these in the runs that this block starts or continues, also as a tool or a node."""
        live = self._live.current()
        worker, judge = (models.model(m) if isinstance(m, str) else m for m in (model, judge_model))
        live = replace(
            live,
            model=worker or live.model,
            judge=judge or live.judge,
            tools=live.tools if tools is None else as_tools(tools),
        )
        before = overrides.set({**overrides.get({}), id(self._live): live})
        try:
            yield
        finally:
            overrides.reset(before)

    async def run(
        self,
        task: str,
        *,
        until: Until = (),
        budget: Budget | None = None,
        **options: Unpack[_Starting],
    ) -> Outcome[Output]:
        """Work on a task until the run ends or must wait. Cancelling this interrupts the run.

        Args:
            until: Checks for this and every later turn. `turn_until` is for this turn alone.
            budget: Limits on the whole conversation. `turn_budget` is for this turn alone.
            options: Also `deps`, live objects for tools and checks; `metadata`, which is stored;
                `attachments`; an earlier conversation's `history`; and a `key`, with which the
                same request gives the same run.
        """
        return await self._outcome(self._start(task, until, budget, **options))

    def run_sync(
        self,
        task: str,
        *,
        until: Until = (),
        budget: Budget | None = None,
        **options: Unpack[_Starting],
    ) -> Outcome[Output]:
        return run_blocking(self.run(task, until=until, budget=budget, **options))

    def stream(
        self,
        task: str,
        *,
        until: Until = (),
        budget: Budget | None = None,
        children: bool = False,
        partial: bool = False,
        **options: Unpack[_Starting],
    ) -> AsyncIterator[Event]:
        """Like `run`, with every event on the way. The last is the outcome.

        With `children` their events come too, and with `partial` a typed answer as it grows.
        """
        return self._events(lambda: self._start(task, until, budget, **options), children, partial)

    async def resume(
        self,
        run: str,
        message: str | None = None,
        *,
        until: Until | None = None,
        budget: Budget | None = None,
        **options: Unpack[_Saying],
    ) -> Outcome[Output]:
        """Continue a run. A message answers its question, or else is the next turn.

        `until` replaces the run's checks, and `budget` the limits that it sets.
        """
        return await self._outcome(self._resume(run, message, until, budget, **options))

    def resume_sync(
        self,
        run: str,
        message: str | None = None,
        *,
        until: Until | None = None,
        budget: Budget | None = None,
        **options: Unpack[_Saying],
    ) -> Outcome[Output]:
        return run_blocking(self.resume(run, message, until=until, budget=budget, **options))

    def resume_stream(
        self,
        run: str,
        message: str | None = None,
        *,
        until: Until | None = None,
        budget: Budget | None = None,
        children: bool = False,
        partial: bool = False,
        **options: Unpack[_Saying],
    ) -> AsyncIterator[Event]:
        return self._events(
            lambda: self._resume(run, message, until, budget, **options), children, partial
        )

    async def approve(
        self,
        run: str,
        call: str | None = None,
        *,
        always: bool = False,
        arguments: Mapping[str, Any] | None = None,
        until: Until | None = None,
        budget: Budget | None = None,
        deps: object = None,
        turn_until: Until | None = None,
    ) -> Outcome[Output]:
        """Let the call with this id from `outcome.pending` run, with any `arguments` changed."""
        given = _Deciding(until=until, budget=budget, deps=deps, turn_until=turn_until)
        return await self._outcome(
            self._decide(run, call, True, always=always, arguments=arguments, **given)
        )

    def approve_sync(
        self, run: str, call: str | None = None, **options: Unpack[_Approving]
    ) -> Outcome[Output]:
        return run_blocking(self._outcome(self._decide(run, call, True, whole_id=True, **options)))

    def approve_stream(
        self,
        run: str,
        call: str | None = None,
        *,
        children: bool = False,
        partial: bool = False,
        **options: Unpack[_Approving],
    ) -> AsyncIterator[Event]:
        return self._events(
            lambda: self._decide(run, call, True, whole_id=True, **options), children, partial
        )

    async def deny(
        self,
        run: str,
        call: str | None = None,
        reason: str = "",
        *,
        until: Until | None = None,
        budget: Budget | None = None,
        deps: object = None,
        turn_until: Until | None = None,
    ) -> Outcome[Output]:
        """Refuse a pending call, tell the model why, and continue."""
        given = _Deciding(until=until, budget=budget, deps=deps, turn_until=turn_until)
        return await self._outcome(self._decide(run, call, False, reason, **given))

    def deny_sync(
        self, run: str, call: str | None = None, reason: str = "", **options: Unpack[_Deciding]
    ) -> Outcome[Output]:
        return run_blocking(
            self._outcome(self._decide(run, call, False, reason, whole_id=True, **options))
        )

    def deny_stream(
        self,
        run: str,
        call: str | None = None,
        reason: str = "",
        *,
        children: bool = False,
        partial: bool = False,
        **options: Unpack[_Deciding],
    ) -> AsyncIterator[Event]:
        return self._events(
            lambda: self._decide(run, call, False, reason, whole_id=True, **options),
            children,
            partial,
        )

    async def cancel(self, run: str) -> Outcome[Output]:
        """Interrupt a run, in whichever process it advances. It can be resumed."""
        return self._typed(await self._runtime.for_run(run).cancel(run))

    async def map(
        self,
        tasks: Iterable[Task],
        *,
        concurrency: int = 4,
        budget: Budget | None = None,
        until: Until = (),
        progress: Callable[[int, int], object] | None = None,
        key: str | None = None,
        deps: object = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> list[Outcome[Output]]:
        """An outcome for each task, in order. Called again after a crash, it does only the rest.

        Args:
            tasks: Each is text, or a pair of text and attachments.
            budget: For all together, but its `errors` and `attempts` are for each task.
            progress: Given how many tasks have ended, and how many there are.
            key: With one, also a map that has ended is found again, and only failures are retried.
        """
        if isinstance(tasks, str):
            raise SetupError("map takes a list of tasks. For one, use run.")
        live, checks, whole = self._live.current(), as_checks(until), Budget().updated(budget)
        each = Budget(errors=whole.errors, attempts=whole.attempts)
        if whole.usd is not None:
            live.require_prices((*live.checks, *checks))

        def job_of(task: str, attachments: Iterable[Attachment]) -> Job:
            return self._job_of(live, task, checks, each, read_attachments(attachments))

        batch = Batch(list(tasks), job_of, concurrency, progress)
        outcomes = await batch.outcomes(
            self._runtime, batch.job(whole).serving(deps, metadata), key
        )
        for outcome in outcomes:
            self._checks.remember(outcome.run, checks, ())
        return [self._typed(outcome) for outcome in outcomes]

    async def replay(
        self, run: str, *, until: Until = (), deps: object = None, run_tools: bool = False
    ) -> Outcome[Output]:
        """Do a stored run again with no model. An `AssertionError` says where a request differs.

        Tools give their stored results, unless `run_tools`. `until` supplies its Python checks.
        """
        from untildone.agents.replay import replay

        events = await self._runtime.journal.read(await self._runtime.require_whole_id(run))
        lasting, turn = self._checks.of(run)
        known = (*as_checks(until), *lasting, *turn)
        return self._typed(await replay(self._live.current(), events, known, deps, run_tools))

    def as_tool(
        self,
        name: str = "delegate",
        description: str | None = None,
        *,
        input: type | None = None,
        until: Until = (),
        budget: Budget | None = None,
        ask: Ask = False,
    ) -> Tool:
        """A tool that gives this agent a `task`, as a child run on its caller's budget.

        With an `input` type, the tool takes its fields, and the agent's task is their JSON.
        """
        child = ChildAgent(self._part(), as_checks(until))
        return agent_tool(child, name, description, budget, ask, input)

    def mermaid(self) -> str:
        """The agent's loop, in Mermaid."""
        return to_mermaid(self._graph())

    def svg(self) -> str:
        return to_svg(self._graph())

    def _repr_svg_(self) -> str:
        return self.svg()

    def _graph(self) -> Graph:
        return agent_graph(tools=bool(self._live.tools), checks=bool(self._live.checks))

    def _adopt(
        self, live: LiveAgent, journal: Path | None, job_of: Callable[..., Job] = job_for
    ) -> None:
        self._live = live.permitting(private=journal_files(journal))
        self._journal = journal
        self._job_of = job_of
        self._kept: dict[object, list[contextlib.AsyncExitStack]] = {}  # by event loop
        self._checks = LiveChecks()

    def _part(self) -> LiveAgent:
        """As a part of something else: a tool, a workflow or an eval."""
        if self._job_of is not job_for:
            raise SetupError("A created agent runs alone. Call its run method from a function.")
        self._live.require_one_worker()
        return self._live

    async def _start(
        self,
        task: str,
        until: Until,
        budget: Budget | None,
        *,
        deps: object = None,
        metadata: Mapping[str, Any] | None = None,
        attachments: Iterable[Attachment] = (),
        history: Iterable[Mapping[str, Any]] = (),
        key: str | None = None,
        turn_until: Until | None = None,
        turn_budget: Budget | None = None,
    ) -> Handle:
        checks, turn = as_checks(until), as_checks(turn_until or ())
        parts, said = read_attachments(attachments), tuple(write_history(read_history(history)))
        job = self._job_of(self._live.current(), task, checks + turn, budget, parts)
        started = structs.replace(job.started, history=said, turn_checks=len(turn))
        if started.kind != "agent" and (said or turn or turn_budget):
            raise SetupError("history, turn_until and turn_budget need one ordinary worker.")
        if turn_budget and started.lasting:
            limits = started.lasting.for_turn(turn_budget, Usage(), 0)
            started = structs.replace(started, budget=limits)
        job = replace(job, started=started).serving(deps, metadata)
        if key is None:
            handle = await self._runtime.start(job)
        else:
            restorer = self._restorer(None, None, known=(checks, turn))
            handle = await self._runtime.start_once(job, key, restorer)
        self._checks.remember(handle.run, checks, turn)
        return handle

    async def _resume(
        self,
        run: str,
        message: str | None,
        until: Until | None,
        budget: Budget | None,
        *,
        deps: object = None,
        attachments: Iterable[Attachment] = (),
        turn_until: Until | None = None,
        turn_budget: Budget | None = None,
    ) -> Handle:
        return await self._runtime.for_run(run).resume(
            run,
            self._restorer(until, turn_until),
            message,
            budget=budget,
            attachments=read_attachments(attachments),
            turn_budget=turn_budget,
            deps=deps,
        )

    async def _decide(
        self,
        run: str,
        call: str | None,
        allow: bool,
        reason: str = "",
        *,
        whole_id: bool = False,  # only `approve` and `deny` were released with prefixes
        always: bool = False,
        arguments: Mapping[str, Any] | None = None,
        until: Until | None = None,
        budget: Budget | None = None,
        deps: object = None,
        turn_until: Until | None = None,
    ) -> Handle:
        runtime = self._runtime.for_run(run)
        if whole_id or arguments is not None:
            run = await runtime.require_whole_id(run)
        if arguments is not None:
            pending = pending_call(await runtime.state(run), call)
            arguments = checked_edit(function_tools(self._live.current()), pending, arguments)
        return await runtime.decide(
            run,
            self._restorer(until, turn_until),
            call,
            allow=allow,
            reason=reason,
            always=always,
            budget=budget,
            arguments=arguments,
            deps=deps,
        )

    def _restorer(
        self, until: Until | None, turn_until: Until | None, known: Checks = ((), ())
    ) -> Restore:
        def restore_as_mine(state: RunState) -> Restored:
            kinds = ("agent", "best_of") if self._job_of is job_for else ("world.agent",)
            if (kind := state.started.kind) not in kinds:
                raise SetupError(f"Run {state.run} is a {kind} run, not this agent's.")
            if turn_until is not None and kind != "agent":
                raise SetupError("turn_until needs one ordinary worker.")
            new, new_turn = (None if u is None else as_checks(u) for u in (until, turn_until))
            old, old_turn = self._checks.of(state.run, known)
            offers = [Offer(self._live.current())]
            policy = Policy(offers, checks=old + old_turn, until=new, turn_until=new_turn)
            restored = restore(state, policy)
            self._checks.remember(state.run, old if new is None else new, new_turn or old_turn)
            return restored

        return restore_as_mine

    async def _outcome(self, beginning: Awaitable[Handle]) -> Outcome[Output]:
        return self._typed(await outcome_of(self._runtime, await beginning))

    def _events(
        self, begin: Callable[[], Awaitable[Handle]], children: bool, partial: bool
    ) -> AsyncIterator[Event]:
        events = events_of(self._runtime, begin, self._typed, children=children)
        if not partial:
            return events
        from untildone.core.output import with_partials

        return with_partials(events)

    def _typed(self, outcome: Outcome) -> Outcome[Output]:
        self._checks.forget_old(outcome)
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
