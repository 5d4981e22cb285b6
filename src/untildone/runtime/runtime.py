"""A journal and a dispatcher, and what a person can do with the runs in them."""

import asyncio
import contextlib
import os
import secrets
from collections.abc import AsyncGenerator, Callable, Sequence
from dataclasses import dataclass
from typing import NoReturn, TypeAlias

from msgspec import Struct, structs

from untildone.core import events as ev
from untildone.core.budget import Budget
from untildone.core.codec import cleaned
from untildone.core.errors import JournalError, RunConflict, SetupError, StaleOwner
from untildone.core.messages import File, Image, sorted_parts
from untildone.core.permissions import Permissions
from untildone.core.protocols import Dispatcher, Journal
from untildone.core.run import Job, Program, Run, stamp
from untildone.core.state import RunState
from untildone.core.text import as_data
from untildone.dispatch import dispatcher_for
from untildone.journal import open_journal
from untildone.runtime.driver import INTERRUPTED, Driver, end
from untildone.runtime.handle import Handle, follow
from untildone.tools.pyfile import refuse_while_loading

LONGEST_MESSAGE = 2_000_000
_CANCEL_PATIENCE_SECONDS = 15
_CLUSTER_SECONDS = 2.5


@dataclass(frozen=True)
class Restored:
    """A stored run's program, with whatever the run is to have in place of what it had."""

    program: Program
    spec: Struct | None = None
    checks: tuple[ev.CheckSpec, ...] | None = None
    recheck: bool = False  # the checks may be others, though their specs are the same
    permissions: Permissions | None = None


# Raises `SetupError` to say which model, tool or check it cannot find.
Restore: TypeAlias = Callable[[RunState], Restored]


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
        started = cleaned(
            stamp(self.dispatcher.prepare(job.started), run or secrets.token_hex(8), 1)
        )
        with contextlib.ExitStack() as lock:
            lock.enter_context(self.dispatcher.lock(started.run))
            if not await self.journal.create(started):
                raise RunConflict(f"Run {started.run} exists already.")
            return self._drive(started, job.program, 0, lock.pop_all())

    async def resume(
        self,
        run: str,
        restore: Restore,
        message: str | None = None,
        *,
        budget: Budget | None = None,
        approve_all: bool = False,
        attachments: Sequence[Image | File] = (),
    ) -> Handle:
        def said(state: RunState) -> ev.Event | None:
            return None if message is None else message_event(state, message, attachments)

        return await self._continue(run, restore, said, budget, approve_all)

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
    ) -> Handle:
        def decided(state: RunState) -> ev.Event:
            pending = pending_call(state, call)
            return ev.Decided(pending.id, allow, pending.tool, reason, always)

        return await self._continue(run, restore, decided, budget, approve_all=False)

    async def tell(self, run: str, message: str) -> str:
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
        await self.journal.post(summary.run, cleaned(ev.Told(message)).text)
        return summary.run

    async def cancel(self, run: str) -> ev.Outcome:
        """Interrupt a run, in whichever process it advances. One that has ended stays as it is."""
        run = await self._root(run)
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

    async def _root(self, prefix: str) -> str:
        require_id(prefix, "outcome.run")
        summary = await self.journal.summary(await self.journal.find(prefix))
        if summary.lineage:
            raise RunConflict(f"Run {summary.run} is part of run {summary.lineage[0]}. Use that.")
        return summary.run

    async def _continue(
        self,
        run: str,
        restore: Restore,
        amendment: Callable[[RunState], ev.Event | None],
        budget: Budget | None,
        approve_all: bool,
    ) -> Handle:
        run = await self._root(run)
        with contextlib.ExitStack() as lock:
            lock.enter_context(self.dispatcher.lock(run))
            state = await self.driver.state(run)
            event, restored, after = amendment(state), restore(state), state.seq
            resumed = _changes(state, restored, budget, approve_all)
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
                await writer.record(resumed, *([event] if event else []))
            return self._drive(state.started, restored.program, after, lock.pop_all())

    def _drive(
        self, started: ev.RunStarted, program: Program, after: int, lock: contextlib.ExitStack
    ) -> Handle:
        def release(_: object) -> None:
            self._drives.pop(started.run, None)
            lock.close()

        drive = asyncio.create_task(self.driver.dispatch(started, program))
        drive.add_done_callback(release)
        self._drives[started.run] = drive
        return Handle(self.journal, started.run, after, drive)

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


def _changes(
    state: RunState, restored: Restored, budget: Budget | None, approve_all: bool
) -> ev.Resumed:
    budget, spec = state.budget.updated(budget), restored.spec
    same_checks = restored.checks == state.conversation.checks and not restored.recheck
    permissions = restored.permissions or state.permissions
    if approve_all:
        permissions = structs.replace(permissions, approve_all=True)
    if permissions.protect and not permissions.workspace:
        raise SetupError(f"Run {state.run} has no workspace to protect files in.")
    return ev.Resumed(
        budget=None if budget == state.budget else budget,
        checks=None if same_checks else restored.checks,
        recipe=as_data(spec) if spec and spec != state.spec(type(spec)) else None,
        permissions=None if permissions == state.permissions else permissions,
    )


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
    if state.started.kind not in ("agent", "world.agent"):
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
