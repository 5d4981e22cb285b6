"""A journal and a dispatcher, and what a person can do with the runs in them."""

import asyncio
import contextlib
import os
import secrets
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn, TypeAlias

from msgspec import Struct, structs

from untildone.core import events as ev
from untildone.core.budget import Budget, Usage
from untildone.core.codec import cleaned
from untildone.core.context import Caller, current_caller
from untildone.core.ending import Halt
from untildone.core.errors import JournalError, RunConflict, RunNotFound, SetupError, StaleOwner
from untildone.core.messages import File, Image, Json, sorted_parts
from untildone.core.permissions import Permissions
from untildone.core.protocols import Dispatcher, Journal
from untildone.core.run import Job, Program, Run, stamp, with_deps
from untildone.core.state import RunState
from untildone.core.text import as_data, digest
from untildone.dispatch import dispatcher_for
from untildone.dispatch.local import LocalDispatcher
from untildone.journal import open_journal
from untildone.runtime import nested
from untildone.runtime.driver import INTERRUPTED, Driver, await_child, end, open_child
from untildone.runtime.handle import Handle, follow
from untildone.tools.pyfile import refuse_while_loading

LONGEST_MESSAGE = 2_000_000
_CANCEL_PATIENCE_SECONDS = 15
_CLUSTER_SECONDS = 2.5
_KEY_POLL_SECONDS = 0.05


@dataclass(frozen=True)
class Restored:
    """A stored run's program, with whatever the run is to have in place of what it had."""

    program: Program
    spec: Struct | None = None
    checks: tuple[ev.CheckSpec, ...] | None = None
    recheck: bool = False  # the checks may be others, though their specs are the same
    permissions: Permissions | None = None
    turn_checks: int = 0  # how many of the last `checks` end with the turn


# Raises `SetupError` to say which model, tool or check it cannot find.
Restore: TypeAlias = Callable[[RunState], Restored]


@dataclass(frozen=True)
class _Given:
    """What a person gives to a run that continues."""

    budget: Budget | None = None
    turn_budget: Budget | None = None
    approve_all: bool = False
    deps: Any = None
    request: str = ""


class Runtime:
    """Wherever a method takes a run, a unique prefix of its id will do."""

    def __init__(
        self,
        journal: Journal | str | os.PathLike[str] | None = None,
        dispatcher: Dispatcher | None = None,
    ) -> None:
        is_place = journal is None or isinstance(journal, str | os.PathLike)
        self.journal: Journal = open_journal(journal) if is_place else journal  # type: ignore[arg-type,assignment]
        self.dispatcher = dispatcher or dispatcher_for(self.journal)
        self.driver = Driver(self.journal, self.dispatcher)
        self._drives: dict[str, asyncio.Task[ev.Outcome | None]] = {}
        if os.environ.get("UNTILDONE_TRACE"):
            from untildone.tracing import trace_from_environment

            trace_from_environment()

    async def start(self, job: Job, *, run: str | None = None) -> Handle:
        """Set a new run going. An id that is taken raises `RunConflict`."""
        refuse_while_loading()
        require_text(job.started.task, "task")
        if run is None and (caller := current_caller()):
            return await _runtime_of(caller)._start_child(caller, nested.key_for(caller, job), job)
        self._require_local(job.deps)
        started = cleaned(
            stamp(self.dispatcher.prepare(job.started), run or secrets.token_hex(8), 1)
        )
        with contextlib.ExitStack() as lock:
            lock.enter_context(self.dispatcher.lock(started.run))
            if not await self.journal.create(started):
                raise RunConflict(f"Run {started.run} exists already.")
            return self._drive(started, with_deps(job.program, job.deps), 0, lock.pop_all())

    async def start_once(
        self, job: Job, key: str, restore: Restore, budget: Budget | None = None
    ) -> Handle:
        """The run that this key has started, or else a new one.

        One that was cut off continues, as does any that is given another `budget`.
        """
        require_text(key, "key")
        require_text(job.started.task, "task")
        if caller := current_caller():
            return await _runtime_of(caller)._start_child(caller, f"key/{digest(key)}", job)
        run = digest("idempotency key", key)
        while True:
            with contextlib.suppress(RunConflict):
                return await self.start(job, run=run)
            with contextlib.suppress(
                RunNotFound
            ):  # its starter has the lock, and is about to write
                state = await self.driver.state(run)
                if _request(state.started) != _request(cleaned(job.started)):
                    raise RunConflict(f"This key started run {run} with another request.")
                if state.outcome and state.outcome.status != "interrupted" and budget is None:
                    ended: asyncio.Future[ev.Outcome | None] = asyncio.Future()
                    ended.set_result(state.outcome)
                    return Handle(self.journal, run, state.seq - 1, ended)
                with contextlib.suppress(RunConflict):  # the first request is still at work
                    return await self.resume(run, restore, budget=budget, deps=job.deps)
            await asyncio.sleep(_KEY_POLL_SECONDS)

    async def resume(
        self,
        run: str,
        restore: Restore,
        message: str | None = None,
        *,
        budget: Budget | None = None,
        approve_all: bool = False,
        attachments: Sequence[Image | File] = (),
        turn_budget: Budget | None = None,
        deps: Any = None,
        request: str = "",
    ) -> Handle:
        if attachments and message is None:
            raise SetupError("Attachments go with a message. Say what they are for.")

        def said(state: RunState) -> ev.Event | None:
            return None if message is None else message_event(state, message, attachments)

        return await self._continue(
            run, restore, said, _Given(budget, turn_budget, approve_all, deps, request)
        )

    async def decide(
        self,
        run: str,
        restore: Restore,
        call: str | None,
        *,
        allow: bool,
        reason: str = "",
        always: bool = False,
        budget: Budget | None = None,
        arguments: Mapping[str, Any] | None = None,
        deps: Any = None,
    ) -> Handle:
        def decided(state: RunState) -> ev.Event:
            pending = pending_call(state, call)
            if arguments is None:
                return ev.Decided(pending.id, allow, pending.tool, reason, always)
            if not pending.tool:
                raise SetupError(f"{pending.id} is a {pending.reason}, which has no arguments.")
            edited = {**pending.arguments, **arguments}
            return ev.Decided(pending.id, allow, pending.tool, reason, always, edited)

        return await self._continue(run, restore, decided, _Given(budget, deps=deps))

    async def tell(self, run: str, message: str, *, request: str = "") -> str:
        """Have a working run read a message at its next step. Returns its whole id."""
        require_id(run, "outcome.run")
        require_text(message, "message")
        summary = await self.journal.summary(await self.journal.find(run))
        if summary.kind not in _LISTENING:
            raise RunConflict(f"Run {summary.run} is a {summary.kind} run. Tell one of its agents.")
        if summary.status != "running":
            raise RunConflict(
                f'Run {summary.run} is {summary.status}. Use: untildone resume {summary.run} "..."'
            )
        await self.journal.post(summary.run, cleaned(ev.Told(message)).text, request)
        return summary.run

    async def cancel(self, run: str) -> ev.Outcome:
        """Interrupt a run, in whichever process it advances. One that has ended stays as it is."""
        run = await self._root(run, or_detached=True)
        drive = self._drives.get(run)
        if drive and self.dispatcher.local and drive.get_loop() is asyncio.get_running_loop():
            await asyncio.sleep(0)  # a task that has not begun could not record its interruption
            drive.cancel()
            await asyncio.wait([drive])
        local = self.dispatcher.local
        try:
            async with asyncio.timeout(_CANCEL_PATIENCE_SECONDS if local else _CLUSTER_SECONDS):
                while not (outcome := await self._try_to_cancel(run)):
                    await asyncio.sleep(0.1)
        except TimeoutError:
            if not local:  # no worker has it, or one that does not respond and is now fenced off
                await self.journal.request_cancel(run)
                return await self.driver.abandon(run, INTERRUPTED)
            raise RunConflict(
                f"Run {run} has not stopped yet. It will when its process responds."
            ) from None
        return outcome

    async def delete(self, run: str) -> str:
        """Remove a run that nobody drives, with its children. Returns its whole id."""
        run = await self.journal.find(run)
        with self.dispatcher.lock(run):
            with contextlib.suppress(JournalError):  # a damaged run can still be deleted
                await self._root(run)
                running = (await self.journal.summary(run)).status == "running"
                if running and not self.dispatcher.local:
                    raise RunConflict(f"Run {run} is running. Cancel it first.")
            await self.journal.delete(run)
        return run

    async def state(self, run: str) -> RunState:
        return await self.driver.state(await self.journal.find(run))

    def follow(
        self, run: str, after: int = 0, *, children: bool = False
    ) -> AsyncGenerator[ev.Event, None]:
        return follow(self.journal, run, after, children=children)

    def is_abandoned(self, run: str) -> bool:
        """For a root run that is "running": whether the process that drove it is gone."""
        try:
            with self.dispatcher.lock(run):
                return self.dispatcher.local
        except RunConflict:
            return False

    async def require_whole_id(self, run: str) -> str:
        """For an id from outside, where a prefix must not open someone else's run."""
        require_id(run, "outcome.run")
        if not run.isprintable():
            raise RunNotFound(f"There is no run {run!r}.")
        return (await self.journal.summary(run)).run

    def for_run(self, run: str) -> "Runtime":
        """The runtime for a run: its parent's, if the tool or check that asks has started it."""
        caller = current_caller()
        return _runtime_of(caller) if caller and run in caller.run.state.children.values() else self

    def in_this_process(self) -> "Runtime":
        return self if self.dispatcher.local else Runtime(self.journal, LocalDispatcher(None))

    async def _start_child(self, caller: Caller, key: str, job: Job) -> Handle:
        if caller.state == "cut off":  # its thread runs on, but its run may have ended
            raise Halt(INTERRUPTED)
        parent, job = caller.run, nested.as_child(caller, job)
        with contextlib.ExitStack() as held:
            held.enter_context(self.dispatcher.lock(digest(parent.id, key)))
            opening = open_child(self.driver, parent, key, job)
            started, outcome = await nested.in_parents_loop(caller, opening)
            lock = held.pop_all()
        # To wait for a person, the function has to be called again afterwards.
        drive: asyncio.Task[ev.Outcome | None] = asyncio.create_task(
            await_child(self.driver, parent, started, job, outcome, surface=caller.repeatable)
        )
        drive.add_done_callback(lambda _: lock.close())
        caller.drives.append(drive)
        return Handle(self.journal, started.run, 0, drive, is_child=True)

    def _require_local(self, deps: Any) -> None:
        if deps is not None and not self.dispatcher.local:
            raise SetupError(
                "deps are live objects, so they cannot go to a cluster's workers. Give the run "
                "metadata=, and have its tools look up what they need."
            )

    async def _root(self, prefix: str, *, or_detached: bool = False) -> str:
        require_id(prefix, "outcome.run")
        summary = await self.journal.summary(await self.journal.find(prefix))
        if summary.lineage and not (or_detached and await self._is_detached(summary.run)):
            raise RunConflict(f"Run {summary.run} is part of run {summary.lineage[0]}. Use that.")
        return summary.run

    async def _is_detached(self, run: str) -> bool:
        return self.dispatcher.local and (await self.driver.state(run)).started.detached

    async def _continue(
        self,
        run: str,
        restore: Restore,
        amendment: Callable[[RunState], ev.Event | None],
        given: _Given,
    ) -> Handle:
        if given.deps is not None:  # a run with deps is some customer's
            await self.require_whole_id(run)
        run, caller = await self._root(run, or_detached=True), current_caller()
        self._require_local(given.deps)
        with contextlib.ExitStack() as lock:
            lock.enter_context(self.dispatcher.lock(run))
            state = await self.driver.state(run)
            parent = caller.run if caller and caller.run.id in state.started.lineage else None
            deps = parent.deps if parent and given.deps is None else given.deps
            event, after = amendment(state), state.seq
            checks = state.conversation.checks, state.turn_checks
            if new_turn := isinstance(event, ev.UserSaid):
                state.forget_turn_checks()
            if state.needs_deps and deps is None:
                raise SetupError(
                    f"Run {run} was given deps, which are never stored. Continue it from the "
                    "program that started it, and pass deps= again."
                )
            restored, spent = restore(state), (await self.journal.summary(run)).usage
            resumed = structs.replace(
                _changes(state, checks, restored, given.approve_all),
                needs_deps=deps is not None and not state.needs_deps,
                deadline=parent.state.deadline if parent else None,
                **_limits(state, given, spent, new_turn=new_turn),
            )
            unread = state.outcome and await self.journal.inbox(run, state.told)
            news = event is not None or resumed != ev.Resumed() or unread
            if state.outcome is None and not self.dispatcher.local:
                if news:
                    raise RunConflict(f"Run {run} is running. Wait for it, or cancel it first.")
            elif state.outcome and state.outcome.status in _SETTLED and not news:
                after -= 1  # nothing can change, so listeners get the outcome that it has
            else:
                # Of two commands that read the same state, only the first can append.
                writer = Run(state, self.journal, None, self.driver)
                resumed = structs.replace(resumed, request=given.request)
                notice = None if new_turn else _criteria_notice(checks[0], resumed.checks)
                await writer.record(resumed, *filter(None, (notice, event)))
            program = with_deps(restored.program, deps)
            return self._drive(state.started, program, after, lock.pop_all())

    def _drive(
        self, started: ev.RunStarted, program: Program, after: int, lock: contextlib.ExitStack
    ) -> Handle:
        def release(_: object) -> None:
            self._drives.pop(started.run, None)
            lock.close()

        drive = asyncio.create_task(self.driver.dispatch(started, program))
        drive.add_done_callback(release)
        self._drives[started.run] = drive
        return Handle(self.journal, started.run, after, drive, is_child=bool(started.lineage))

    async def _try_to_cancel(self, run: str) -> ev.Outcome | None:
        try:
            with self.dispatcher.lock(run):
                state = await self.driver.state(run)
                if state.outcome and state.outcome.status != "waiting":
                    return state.outcome
                if state.outcome or self.dispatcher.local:
                    writer = Run(state, self.journal, None, self.driver)
                    if state.outcome is None:
                        await writer.record(ev.Resumed())  # the time since the crash is not work
                    return await end(writer, INTERRUPTED)
        except StaleOwner:
            return None
        except RunConflict:
            await self.journal.request_cancel(run)
            return None
        await self.journal.request_cancel(run)
        return None


_LISTENING = ("agent", "world.agent", "best_of")
_SETTLED = ("passed", "answered", "waiting")


async def elsewhere(*_: object) -> NoReturn:
    """Stands in for a program that only the workers have. A remote dispatcher never calls it."""
    raise RunConflict("This run advances on the cluster's workers.")


def _runtime_of(caller: Caller) -> Runtime:
    """The function's code is in this process alone, so its children advance here too."""
    driver = caller.run._host
    assert isinstance(driver, Driver)
    return Runtime(driver.journal, driver.dispatcher).in_this_process()


def _request(started: ev.RunStarted) -> object:
    """What two requests with one key must share. Their limits may differ."""
    attached = started.images, started.files
    return started.kind, started.task, started.checks, started.metadata, started.history, attached


def _limits(state: RunState, given: _Given, spent: Usage, *, new_turn: bool) -> Json:
    """The fields of `Resumed` for the limits that change."""
    lasting = (state.lasting or state.budget).updated(given.budget)
    budget = state.budget.updated(given.budget)
    if new_turn or given.turn_budget:
        budget = lasting.for_turn(given.turn_budget, spent, state.seconds)
    return {
        "budget": None if budget == state.budget else budget,
        "lasting": None if lasting == (state.lasting or budget) else lasting,
    }


def _changes(state: RunState, checks: object, restored: Restored, approve_all: bool) -> ev.Resumed:
    spec, now = restored.spec, restored.checks
    if now is None:
        now = state.conversation.checks
    same_checks = (now, restored.turn_checks) == checks and not restored.recheck
    permissions = restored.permissions or state.permissions
    if approve_all:
        permissions = structs.replace(permissions, approve_all=True)
    if permissions.protect and not permissions.workspace:
        raise SetupError(f"Run {state.run} has no workspace to protect files in.")
    return ev.Resumed(
        checks=None if same_checks else now,
        turn_checks=0 if same_checks else restored.turn_checks,
        recipe=as_data(spec) if spec and spec != state.spec(type(spec)) else None,
        permissions=None if permissions == state.permissions else permissions,
    )


def _criteria_notice(
    before: Sequence[ev.CheckSpec], after: Sequence[ev.CheckSpec] | None
) -> ev.Told | None:
    """A new message would state the criteria itself."""
    old, new = (
        "".join(f"\n- {check.criterion}" for check in checks if check.criterion)
        for checks in (before, before if after is None else after)
    )
    now = f"They are now:{new}" if new else "There are none now."
    return None if old == new else ev.Told(f"The user changed the success criteria. {now}")


def require_text(text: str, what: str) -> None:
    if not isinstance(text, str) or not text.strip():
        raise SetupError(f"The {what} is empty. Say in words what you want.")
    if len(text) > LONGEST_MESSAGE:
        raise SetupError(
            f"The {what} has {len(text):,} characters, and the limit is {LONGEST_MESSAGE:,}. "
            "Put the material in a file, and name the file."
        )


def require_id(given: object, example: str) -> None:
    if not isinstance(given, str):
        raise SetupError(f"Give an id, such as {example}, and not a {type(given).__name__}.")


def message_event(state: RunState, message: str, attachments: Sequence[Image | File]) -> ev.Event:
    """The reply to the run's question if it has one, and otherwise a new turn."""
    require_text(message, "message")
    for pending in state.outcome.pending if state.outcome else ():
        if pending.reason == "question" and not attachments:
            return ev.Answered(pending.id, message)
    if state.started.kind not in _LISTENING:
        raise RunConflict(f"Run {state.run} has asked no question. Resume it without a message.")
    return ev.UserSaid(message, *sorted_parts(attachments))


def pending_call(state: RunState, call: str | None) -> ev.Pending:
    """The call that a decision is for. It must be one that the run's outcome has shown."""
    require_id(call or "", "outcome.pending[0].id")
    shown = state.outcome.pending if state.outcome else ()
    calls = {pending.id: pending for pending in shown if pending.reason != "question"}
    listed = ", ".join(
        f"{pending.id} ({pending.tool or pending.reason})" for pending in calls.values()
    )
    if call in calls:
        return calls[call]
    if call in state.decisions:
        waits = f" The run now waits for: {listed}." if calls else ""
        raise RunConflict(f"Call {call} has already been decided.{waits}")
    if not calls:
        where = f"is {state.outcome.status}" if state.outcome else "has to be resumed first"
        raise RunConflict(f"Run {state.run} waits for no decision: it {where}.")
    if call is not None:
        raise RunConflict(
            f"Run {state.run} has no call {call!r} to decide. It waits for: {listed}."
        )
    if state.decisions or len(calls) > 1:
        raise RunConflict(f"Name the call that you mean. Run {state.run} waits for: {listed}.")
    return next(iter(calls.values()))
