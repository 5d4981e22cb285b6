"""A message is a child run, in which the receiver's `handle` is replayed from its `ctx` calls."""

from typing import Any

from msgspec import Struct, convert, to_builtins

from untildone.core.ending import Ending, Suspended
from untildone.core.events import Outcome
from untildone.core.run import Run
from untildone.core.text import digest
from untildone.world.context import WorldContext, WorldSpec, final
from untildone.world.creator import Order, make
from untildone.world.questions import ask
from untildone.world.registry import CreatedAgent, Message, registry_of
from untildone.world.sandboxed import Call, Fault, Handle, Refusal

KIND = "world.message"
_CALLS = "call"


class Envelope(Struct, frozen=True):
    name: str
    source: str
    route: str  # how the message came about, in terms that are the same in every run of a seed
    generation: int | None = None  # whose agents are its peers; with None the agent is alone
    hops: int = 0


class MessageSpec(WorldSpec, frozen=True):
    to: Envelope


class Served(Struct, frozen=True, omit_defaults=True):
    """A `ctx` call as the journal keeps it."""

    kind: str
    digest: str
    value: Any = None
    refusal: str | None = None


class Refinement(Struct, frozen=True):
    """The output of a message's run."""

    draft: str | None = None  # what the agent had before it first wrote to a peer
    helpers: tuple[str, ...] = ()  # all who replied, directly or not


async def deliver(
    world: WorldContext, run: Run, key: str, text: str, envelope: Envelope
) -> Outcome:
    return final(
        await run.child(key, world.job(run, KIND, text, handle, world.spec(MessageSpec, envelope)))
    )


async def handle(world: WorldContext, run: Run) -> Ending:
    envelope = run.state.spec(MessageSpec).to
    kind = _Alone if envelope.generation is None else _InCompany
    return await kind(world, run, envelope).ending()


def envelope_for(agent: CreatedAgent, route: str, generation: int, hops: int) -> Envelope:
    return Envelope(agent.name, agent.source, route, generation, hops)


class _Alone:
    """An agent that is scored, or used outside its world. It remembers for one message."""

    def __init__(self, world: WorldContext, run: Run, envelope: Envelope) -> None:
        self._world = world
        self._run = run
        self._to = envelope
        self._memory: dict[str, Any] = {}
        self._served: dict[int, Served] = {}
        seed = f"{world.rules.seed}/{envelope.route}"
        self._handle = Handle(envelope.source, envelope.name, seed=seed, now=run.state.started.at)

    async def ending(self) -> Ending:
        try:
            handled = await self._handle.run(self._run.state.started.task, self._serve)
        except Fault as fault:
            refusals = filter(None, (served.refusal for served in self._served.values()))
            # To let the error of a peer or a limit through fails the message, but is no fault.
            if not any(refusal[:200] in str(fault) for refusal in refusals):
                await self._stop(str(fault))
            return Ending("unmet", detail=str(fault))
        return Ending("answered", answer=handled.reply, output=to_builtins(self._refinement()))

    async def _serve(self, call: Call) -> Any:
        self._run.between_steps()
        made = digest(call.kind, call.arguments)

        async def perform() -> Any:
            try:
                return to_builtins(Served(call.kind, made, await self._perform(call)))
            except Refusal as refusal:
                return to_builtins(Served(call.kind, made, refusal=str(refusal)))

        served = convert(await self._run.once(_CALLS, str(call.number), perform), Served)
        if served.digest != made:
            raise Fault("It made other ctx calls when it was replayed.")
        self._served[call.number] = served
        if served.refusal is not None:
            raise Refusal(served.refusal)
        return await self._read(call, served.value)

    async def _perform(self, call: Call) -> Any:
        """Done once for each call. What it returns is journalled."""
        match call.kind:
            case "ask":
                return await ask(self._world, self._run, str(call.number), *call.arguments)
            case "send" | "create":
                raise Refusal(f"This agent is alone, so it cannot {call.kind}.")
        return None

    async def _read(self, call: Call, value: Any) -> Any:
        """From what is journalled to what the agent gets, in every replay."""
        match call.kind, call.arguments:
            case "peers", _:
                return []
            case "remember", [key, remembered]:
                self._memory[key] = remembered
            case "recall", [key]:
                return self._memory.get(key)
        return value

    async def _stop(self, why: str) -> None:
        """There is no world to take it out of."""

    def _refinement(self) -> Refinement:
        draft = None
        helpers: list[str] = []
        for call in self._handle.calls:
            if (served := self._served.get(call.number)) is None or served.refusal is not None:
                continue
            if call.kind == "ask" and not helpers:
                draft = served.value
            elif call.kind == "send":
                draft = draft or call.arguments[1]
                helpers += [call.arguments[0], *served.value["helpers"]]
        return Refinement(draft, tuple(helpers)) if helpers else Refinement()


class _InCompany(_Alone):
    def __init__(self, world: WorldContext, run: Run, envelope: Envelope) -> None:
        super().__init__(world, run, envelope)
        self._registry = registry_of(run.journal, run.state.root)
        self._generation = envelope.generation or 1

    async def _perform(self, call: Call) -> Any:
        match call.kind, call.arguments:
            case "peers", _:
                await self._meet_the_generation()
                return self._registry.seq  # far shorter than a thousand names
            case "send", [name, text]:
                return await self._send(call.number, name, text)
            case "create", [brief]:
                return await self._create(call.number, brief)
            case "remember", [key, value]:
                return await self._registry.remember(self._to.name, key, value)
            case "recall", [key]:
                await self._registry.refresh()
                return self._registry.memories.get(self._to.name, {}).get(key)
        return await super()._perform(call)

    async def _read(self, call: Call, value: Any) -> Any:
        if call.kind == "peers":
            await self._registry.refresh()
            return [name for name in self._registry.live(value) if name != self._to.name]
        return value["reply"] if call.kind == "send" else value

    async def _stop(self, why: str) -> None:
        await self._registry.stop(self._to.name, why)

    async def _meet_the_generation(self) -> None:
        """Or the first agent would find no peer, and no seed could repeat a choice of one."""
        await self._registry.refresh()
        if self._generation not in self._registry.complete:
            raise Suspended  # the world asks again when they are all there

    async def _send(self, number: int, name: str, text: str) -> Any:
        to, most = self._to, self._world.rules.max_hops
        if name == to.name:
            raise Refusal("An agent cannot write to itself.")
        if to.hops >= most:
            raise Refusal(f"This message has made its {most} hops, and can go no further.")
        await self._meet_the_generation()
        idea = to.route.partition("/")[0]
        await self._registry.post(f"{self._run.id}/{number}", Message(to.name, name, idea))
        route = f"{to.route}/{number}/{name}"
        envelope = envelope_for(self._registry.agents[name], route, self._generation, to.hops + 1)
        outcome = await deliver(self._world, self._run, str(number), text, envelope)
        if outcome.status != "answered":
            raise Refusal(f"{name} gave no reply: {outcome.detail}")
        return {"reply": outcome.answer, "helpers": convert(outcome.output, Refinement).helpers}

    async def _create(self, number: int, brief: str) -> str:
        rules, parent = self._world.rules, self._to.name
        await self._registry.refresh()
        if (depth := self._registry.agents[parent].depth + 1) > rules.max_depth:
            raise Refusal(f"Agents can create agents only {rules.max_depth} deep.")
        if not brief.strip():
            raise Refusal("The brief is empty.")
        call = f"{self._run.id}/{number}"
        name = await self._registry.name_for(call, rules.planned, rules.max_agents)
        order = Order(name, brief, self._generation, parent, depth)
        if problem := await make(self._world, self._run, order):
            raise Refusal(f"No agent could be made. {problem}")
        return name
