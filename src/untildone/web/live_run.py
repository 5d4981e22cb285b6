"""A run as it stands this instant, with what is live only: the half-written reply, a download."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import AsyncIterator, Sequence

from untildone.core import events as ev
from untildone.core.errors import UntildoneError
from untildone.core.state import RunState
from untildone.html.transcript import Entry, Transcript
from untildone.runtime import Runtime

_POLL_SECONDS = 1.0  # for a run that is not working, which another process may resume


class LiveRun:
    def __init__(self, events: Sequence[ev.Event]) -> None:
        self.state = RunState(events)
        self.transcript = Transcript()
        self.draft = ""
        self.thought = ""
        self.progress: ev.Progress | None = None
        self.trouble: str | None = None  # why it cannot be followed any more
        self.version = 0  # grows with every event, live ones too
        self.interrupted: list[Entry] = []  # the entries that a crash cut off
        self.diffs: tuple[int, dict[str, str]] = (0, {})  # by path, as of that seq
        self._changed_at: dict[str, int] = {}
        for event in events:
            self._transcribe(event)

    def entries_since(self, seq: int) -> list[Entry]:
        return [entry for entry in self.transcript if self._changed_at[entry.id] > seq]

    def crashed(self) -> None:
        """No event says that its process is gone, so whoever notices calls this."""
        self.interrupted += self.transcript.cut_off()

    def apply(self, event: ev.Event) -> None:
        self.version += 1
        match event:
            case ev.Progress():
                # A full bar would hide what the run has gone on to.
                self.progress = None if event.total and event.done == event.total else event
            case ev.Delta(thought=True):
                self.thought, self.progress = self.thought + event.text, None
            case ev.Delta():
                self.draft, self.progress = self.draft + event.text, None
            case ev.Voided():
                self.draft, self.thought, self.progress = "", "", ev.Progress(event.reason)
            case _:
                self.draft, self.thought, self.progress = "", "", None
                self.state.apply(event)
                self._transcribe(event)

    def _transcribe(self, event: ev.Event) -> None:
        for entry in self.transcript.apply(event):
            self._changed_at[entry.id] = event.seq


class LiveRuns:
    """One `LiveRun` a run, kept up to date for as long as anyone has it open."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._open: dict[str, tuple[LiveRun, asyncio.Task[None]]] = {}
        self._users: Counter[str] = Counter()

    @contextlib.asynccontextmanager
    async def open(self, run: str) -> AsyncIterator[LiveRun]:
        if run not in self._open:
            live_run = LiveRun(await self._runtime.journal.read(run))
            if run not in self._open:  # someone else may have been quicker
                self._open[run] = live_run, asyncio.create_task(self._keep_up(live_run))
        live_run, keeper = self._open[run]
        self._users[run] += 1
        try:
            yield live_run
        finally:
            self._users[run] -= 1
            if not self._users[run]:
                keeper.cancel()
                del self._open[run], self._users[run]

    async def _keep_up(self, live_run: LiveRun) -> None:
        run = live_run.state.run
        while True:
            try:
                events = self._runtime.follow(run, live_run.state.seq)
                async with contextlib.aclosing(events):
                    async for event in events:
                        live_run.apply(event)
                live_run.trouble = None
            except UntildoneError as error:
                live_run.trouble = str(error)
            with self._runtime.journal.feed.listen(run) as inbox:
                await inbox.get(_POLL_SECONDS)
