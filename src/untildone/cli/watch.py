"""Staying with a run from the command line: its events, Ctrl-C, and a person's decisions."""

import asyncio
import contextlib
import os
import signal
import sys
import threading
import time
from collections.abc import Awaitable, Callable, Iterator
from typing import TextIO, TypeAlias

from untildone.cli.terminal import can_prompt
from untildone.core import codec
from untildone.core.ending import Ending
from untildone.core.errors import JournalError, RunConflict
from untildone.core.events import Event, Outcome
from untildone.runtime import Handle, Runtime
from untildone.runtime.driver import INTERRUPTED, OUT_OF_TIME
from untildone.runtime.runtime import Restore

Show: TypeAlias = Callable[[Event], None]
Begin: TypeAlias = Callable[[], Awaitable[Handle]]

_EXIT_CODES = {
    "passed": 0,
    "answered": 0,
    "failed": 1,
    "waiting": 3,
    "unmet": 4,
    "stopped": 5,
    "interrupted": 130,
}
# How long a run gets to stop by itself, before the process ends without it.
_GRACE_SECONDS = 3.5


def exit_code(outcome: Outcome) -> int:
    return _EXIT_CODES[outcome.status]


def json_lines(stream: TextIO) -> Show:
    def show(event: Event) -> None:
        stream.flush()
        stream.buffer.write(codec.encode(codec.cleaned(event)) + b"\n")
        stream.buffer.flush()

    return show


def watch(
    runtime: Runtime,
    begin: Begin,
    restore: Restore,
    *,
    json: bool,
    show: Show | None = None,
    children: bool = False,
) -> Outcome:
    """Set a run going, and show it until it rests with nothing that a person here can settle."""
    stdout = sys.stdout
    # What users' tools print must not land among the events or in the answer.
    quiet = contextlib.redirect_stdout(sys.stderr) if json or not show else contextlib.nullcontext()
    watcher = Watcher(runtime, restore, json=json, show=show, children=children)

    async def attend() -> Outcome:
        outcome = await watcher.attend(begin)
        # Closing the event loop waits for any thread or task that a tool left blocked.
        leaving.enter_context(_after(_GRACE_SECONDS / 2, lambda: _leave(outcome, stdout)))
        return outcome

    with quiet, contextlib.ExitStack() as leaving:
        return asyncio.run(attend())


class Watcher:
    def __init__(
        self,
        runtime: Runtime,
        restore: Restore,
        *,
        json: bool = False,
        show: Show | None = None,
        children: bool = False,
    ) -> None:
        if json:
            show = json_lines(sys.stdout)
        elif show is None:
            from untildone.cli.progress import ProgressView

            show = ProgressView()
        self._runtime = runtime
        self._restore = restore
        self._show = show
        self._stdout = sys.stdout
        self._children = children and not json
        self._interactive = not json and can_prompt()
        self.terminated = False  # by SIGTERM, which unlike Ctrl-C also ends a chat

    async def attend(self, begin: Begin) -> Outcome:
        handle: Handle | None = await begin()
        while handle:
            outcome = await self._until_rest(handle)
            handle = None
            if self._interactive and outcome.status == "waiting":
                from untildone.cli.prompts import settle

                handle = await settle(self._runtime, self._restore, outcome)
        self._show(outcome)
        return outcome

    async def _until_rest(self, handle: Handle) -> Outcome:
        try:
            with contextlib.ExitStack() as guards:
                guards.enter_context(self._signals(handle.run, guards))
                if (await self._runtime.journal.summary(handle.run)).budget.seconds:
                    deadline = (await self._runtime.state(handle.run)).deadline or 0
                    delay = max(0, deadline - time.time())
                    guards.enter_context(self._last_resort(handle.run, OUT_OF_TIME, delay))
                async for event in handle.events(children=self._children):
                    if isinstance(event, Outcome) and event.run == handle.run:
                        return event
                    self._show(event)
            return await handle.outcome()
        except (JournalError, RunConflict) as error:
            return Outcome("failed", detail=str(error), run=handle.run)

    @contextlib.contextmanager
    def _signals(self, run: str, guards: contextlib.ExitStack) -> Iterator[None]:
        loop = asyncio.get_running_loop()
        cancels: list[object] = []

        # Not the loop's own handlers: an async tool that blocks would keep those from running.
        def interrupt(number: int, _frame: object) -> None:
            self.terminated = self.terminated or number == signal.SIGTERM
            if not cancels:
                cancels.append(asyncio.run_coroutine_threadsafe(self._runtime.cancel(run), loop))
                guards.enter_context(self._last_resort(run, INTERRUPTED, 0))

        before = {each: signal.signal(each, interrupt) for each in (signal.SIGINT, signal.SIGTERM)}
        try:
            yield
        finally:
            for each, handler in before.items():
                signal.signal(each, handler)

    def _last_resort(
        self, run: str, ending: Ending, delay: float
    ) -> contextlib.AbstractContextManager[None]:
        def give_up() -> None:
            outcome = Outcome(ending.status, ending.reason, detail=ending.explanation, run=run)
            try:
                if self._runtime.dispatcher.local:
                    abandon = self._runtime.driver.abandon(run, ending)
                    outcome = asyncio.run(asyncio.wait_for(abandon, 1))
            finally:
                self._show(outcome)
                _leave(outcome, self._stdout)

        return _after(delay + _GRACE_SECONDS, give_up)


@contextlib.contextmanager
def _after(seconds: float, action: Callable[[], None]) -> Iterator[None]:
    timer = threading.Timer(min(seconds, threading.TIMEOUT_MAX), action)
    timer.daemon = True
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


def _leave(outcome: Outcome, stdout: TextIO) -> None:
    for stream in (stdout, sys.stderr):
        with contextlib.suppress(OSError):
            if stream:
                stream.flush()
    os._exit(exit_code(outcome))
