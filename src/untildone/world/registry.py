"""What all of a world's runs share: its agents, their messages and what they remember.

It is a run that no program advances and any process may append to. The journal takes only the
first of two appends at the same place, so each decision here is made on all the earlier ones.
"""

import asyncio
import contextlib
from collections import Counter
from collections.abc import Callable
from functools import lru_cache
from typing import Any, Literal, TypeAlias

from msgspec import Struct, convert, to_builtins

from untildone.core import events as ev
from untildone.core.codec import cleaned
from untildone.core.errors import StaleOwner
from untildone.core.protocols import Journal
from untildone.core.run import stamp
from untildone.core.text import digest
from untildone.world.likeness import Likeness
from untildone.world.sandboxed import Refusal

Way: TypeAlias = Literal["code", "spec"]

MOST_MESSAGES_AN_IDEA = 100
MOST_MEMORIES = 100


class CreatedAgent(Struct, frozen=True):
    name: str
    source: str
    system_message: str
    way: Way
    attempts: int
    generation: int
    parent: str | None  # the agent that it was bred from, or that created it
    depth: int  # of `ctx.create`
    run: str  # that made it


class Message(Struct, frozen=True):
    sender: str
    receiver: str
    idea: str  # the agent whose idea set it off


class Registry:
    def __init__(self, journal: Journal, world: str) -> None:
        self.run = digest(world, "registry")
        self.agents: dict[str, CreatedAgent] = {}
        self.stopped: dict[str, str] = {}  # why, by name
        self.messages: dict[str, Message] = {}
        self.memories: dict[str, dict[str, Any]] = {}  # by agent, then key
        self.complete: set[int] = set()  # generations whose agents are all made or given up
        self.seq = 0
        self._journal = journal
        self._world = world
        self._names: dict[str, str] = {}  # given out to `ctx.create` calls
        self._since: dict[tuple[str, str], int] = {}  # the seq of each joining and stop
        self._traffic: Counter[str] = Counter()
        self._likenesses: dict[str, Likeness] = {}
        self._closed = False
        self._turn = asyncio.Lock()

    async def open(self) -> None:
        started = ev.RunStarted("world.registry", "Agents and messages", lineage=(self._world,))
        await self._journal.create(stamp(started, self.run, 1))

    async def close(self) -> None:
        await self._append(lambda: None if self._closed else ev.Outcome("answered"))

    async def refresh(self) -> None:
        await self._append(lambda: None)

    def live(self, seq: int) -> list[str]:
        """The agents that had joined by then, and were not stopped."""

        def happened(topic: str, name: str) -> bool:
            return self._since.get((topic, name), seq + 1) <= seq

        names = (n for n in self.agents if happened("agent", n) and not happened("stopped", n))
        return sorted(names, key=number_of)

    async def join(self, agent: CreatedAgent) -> None:
        likeness = Likeness.of(agent.source)

        def decide() -> ev.Noted | None:
            if agent.name in self.agents:
                return None
            for name, other in self.agents.items():
                if name not in self._likenesses:
                    self._likenesses[name] = Likeness.of(other.source)
                if likeness.is_near(self._likenesses[name]):
                    raise Refusal(name)
            return ev.Noted("agent", agent.name, to_builtins(agent))

        await self._append(decide)

    async def name_for(self, call: str, planned: int, most: int) -> str:
        """A place in the population. The first `planned` ones are the generations' own."""

        def decide() -> ev.Noted | None:
            if call in self._names:
                return None
            if (number := planned + len(self._names) + 1) > most:
                raise Refusal(f"The world is full: it holds at most {most} agents.")
            return ev.Noted("name", call, name_of(number))

        await self._append(decide)
        return self._names[call]

    async def post(self, call: str, message: Message) -> None:
        def decide() -> ev.Noted | None:
            if call in self.messages:
                return None
            if message.receiver not in self.agents or message.receiver in self.stopped:
                raise Refusal(f"No live agent is named {message.receiver:.60}.")
            if self._traffic[message.idea] >= MOST_MESSAGES_AN_IDEA:
                raise Refusal(f"One idea may set off {MOST_MESSAGES_AN_IDEA} messages at most.")
            return ev.Noted("message", call, to_builtins(message))

        await self._append(decide)

    async def remember(self, name: str, key: str, value: Any) -> None:
        def decide() -> ev.Noted:
            if len(self.memories.get(name, {}).keys() | {key}) > MOST_MEMORIES:
                raise Refusal(f"An agent can remember {MOST_MEMORIES} keys at most.")
            return ev.Noted("memory", f"{name}/{key}", value)

        await self._append(decide)

    async def stop(self, name: str, why: str) -> None:
        await self._append(lambda: None if name in self.stopped else ev.Noted("stopped", name, why))

    async def call_complete(self, generation: int) -> None:
        note = ev.Noted("complete", str(generation))
        await self._append(lambda: None if generation in self.complete else note)

    async def _append(self, decide: Callable[[], ev.Event | None]) -> None:
        async with self._turn:
            while True:
                for event in await self._journal.read(self.run, self.seq):
                    self._apply(event)
                if (decided := decide()) is None:
                    return
                with contextlib.suppress(StaleOwner):
                    stamped = cleaned(stamp(decided, self.run, self.seq + 1))
                    await self._journal.append([stamped], epoch=None)
                    return self._apply(stamped)

    def _apply(self, event: ev.Event) -> None:
        self.seq, self._closed = event.seq, isinstance(event, ev.Outcome)
        match event:
            case ev.Noted("agent", name, agent):
                self.agents[name] = convert(agent, CreatedAgent)
                self._since["agent", name] = event.seq
            case ev.Noted("stopped", name, why):
                self.stopped[name] = why
                self._since["stopped", name] = event.seq
            case ev.Noted("name", call, name):
                self._names[call] = name
            case ev.Noted("message", call, message):
                self.messages[call] = convert(message, Message)
                self._traffic[self.messages[call].idea] += 1
            case ev.Noted("memory", place, value):
                name, _, key = place.partition("/")
                self.memories.setdefault(name, {})[key] = value
            case ev.Noted("complete", generation):
                self.complete.add(int(generation))


def registry_of(journal: Journal, world: str) -> Registry:
    """Kept from one use to the next, so that a process reads each event once."""
    return _kept(journal, world, asyncio.get_running_loop())  # type: ignore[arg-type]


@lru_cache(maxsize=8)
def _kept(journal: Journal, world: str, loop: asyncio.AbstractEventLoop) -> Registry:
    return Registry(journal, world)


def name_of(number: int) -> str:
    return f"agent{number}"


def number_of(name: str) -> int:
    return int(name.removeprefix("agent"))
