"""A run in the hands of its owner: all that a program may do to it."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias, TypeVar

import msgspec
from msgspec import structs

from untildone.core import events as ev
from untildone.core.budget import Usage
from untildone.core.codec import cleaned
from untildone.core.ending import Ending, Halt, Suspended
from untildone.core.errors import SetupError
from untildone.core.messages import Json
from untildone.core.protocols import Journal
from untildone.core.state import RunState

_E = TypeVar("_E", bound=ev.Event)
MOST_METADATA_BYTES = 65_536

# It may be called any number of times for one run, and goes on from `run.state` each time.
Program: TypeAlias = Callable[["Run"], Awaitable[Ending]]
# Called with each event that a run in this process records, and the state that it led to.
taps: list[Callable[[ev.Event, RunState], None]] = []


class Worker(Protocol):
    """Whatever does the work: our own tool loop, a created agent, or another program."""

    async def step(self, run: "Run") -> None:
        """Take the next step and record it. A reply without calls is the answer."""

    async def pause(self) -> None:
        """Leave no process running, since the checks are next."""


@dataclass(frozen=True)
class Job:
    """A run that is yet to start: its first event, and the program that advances it."""

    started: ev.RunStarted
    program: Program
    deps: Any = None  # the application's live objects, which are never stored

    def serving(self, deps: Any, metadata: Mapping[str, Any] | None) -> "Job":
        """With an application's objects and data."""
        started = structs.replace(
            self.started, metadata=as_metadata(metadata), needs_deps=deps is not None
        )
        return Job(started, self.program, deps)


def as_metadata(given: Mapping[str, Any] | None) -> Json:
    """As the journal will give it back."""
    try:
        stored = msgspec.json.encode(msgspec.convert({} if given is None else given, Json))
    except (TypeError, ValueError, RecursionError) as error:
        raise SetupError(
            f"metadata is stored, so it must be a dict of JSON values ({error}). "
            "Give live objects as deps=."
        ) from None
    if len(stored) > MOST_METADATA_BYTES:
        raise SetupError(f"metadata is over {MOST_METADATA_BYTES:,} bytes. Store only ids.")
    return msgspec.json.decode(stored, type=Json)


def with_deps(program: Program, deps: Any) -> Program:
    async def provided(run: "Run") -> Ending:
        run.deps = deps
        return await program(run)

    return program if deps is None else provided


class Host(Protocol):
    async def child(self, parent: "Run", key: str, job: Job, *, surface: bool) -> ev.Outcome: ...


class Run:
    def __init__(self, state: RunState, journal: Journal, epoch: int | None, host: Host) -> None:
        self.id = state.run
        self.state = state
        self.journal = journal
        self.deps: Any = None
        self.leaving = False  # set by a cluster node that is handing the run to another
        self._epoch = epoch
        self._host = host
        self._writing = asyncio.Lock()
        self._unsure = False

    async def record(self, *events: ev.Event, durable: bool = False) -> None:
        """Store events, all or none, and only then let them change the state."""
        async with self._writing:
            if self._unsure:
                for event in await self.journal.read(self.id, self.state.seq):
                    self.state.apply(event)
            numbered = enumerate(events, self.state.seq + 1)
            stamped = [cleaned(stamp(event, self.id, seq)) for seq, event in numbered]
            # An append that is cancelled half-way may or may not have been committed.
            self._unsure = True
            await self.journal.append(stamped, epoch=self._epoch, durable=durable)
            self._unsure = False
            for event in stamped:
                self.state.apply(event)
                for tap in taps:
                    tap(event, self.state)

    async def spent(self) -> Usage:
        """By this run and its children."""
        state = self.state
        return (await self.journal.summary(self.id)).usage if state.children else state.usage

    def between_steps(self) -> None:
        """Nothing is in flight here, so this is where a cluster node gives the run up."""
        if self.leaving:
            raise Suspended

    def emit(self, event: ev.Live) -> None:
        """Tell the listeners, and store nothing. Any thread may call this."""
        live = stamp(event, self.id, self.state.seq)
        self.journal.feed.live(live, self.state.started.lineage)

    async def once(self, topic: str, key: str, work: Callable[[], Awaitable[Any]]) -> Any:
        """The JSON data that `work` gave, the first time that it finished for this key."""
        if key not in self.state.notes.get(topic, {}):
            await self.record(ev.Noted(topic, key, await work()))
        return self.state.notes[topic][key]

    def ask(self, key: str, question: str) -> str:
        """A person's reply. Until there is one, this ends the run as waiting."""
        if answered := self.state.answers.get(key):
            return answered.text
        raise Halt(Ending.waiting_for(ev.Pending(key, "question", question=question)))

    def decision(self, pending: ev.Pending) -> ev.Decided:
        """A person's decision. Until there is one, this ends the run as waiting."""
        if decided := self.state.decisions.get(pending.id):
            return decided
        raise Halt(Ending.waiting_for(pending))

    async def child(self, key: str, job: Job, *, surface: bool = True) -> ev.Outcome:
        """The outcome of a child run. The same key always means the same child.

        This halts when a limit of ours stopped the child, or, with `surface`, when the child
        needs a person. It raises `Suspended` while the child advances on another machine. After a
        resume, a child that failed or stopped is tried again; `once` makes its result final.
        """
        return await self._host.child(self, key, job, surface=surface)


def stamp(event: _E, run: str, seq: int) -> _E:
    return structs.replace(event, run=run, seq=seq, at=round(time.time(), 4))
