"""The world's own run: make a generation, ask for its ideas, score it, and breed the next."""

import asyncio
import contextlib
from collections.abc import Sequence
from pathlib import Path

from msgspec import convert, to_builtins

from untildone.core.ending import Ending, Halt, Suspended
from untildone.core.errors import UntildoneError
from untildone.core.events import Noted
from untildone.core.run import Run
from untildone.evals.case import Case
from untildone.world import folder, prompts
from untildone.world.context import Outage, WorldContext
from untildone.world.creator import Order, make
from untildone.world.messages import Refinement, deliver, envelope_for
from untildone.world.pool import MOST_AT_ONCE, in_parallel, raise_first
from untildone.world.registry import Way, name_of, number_of, registry_of
from untildone.world.results import IDEAS, MADE, WINNER, Idea, Results
from untildone.world.selection import HELD_OUT, TEMPLATE, TRAINING, Exam, ranked, trials

KIND = "world"
_PARENTS = 3
_TASKS_SHOWN = 3
_FAILURES_SHOWN = 5


async def live(world: WorldContext, cases: Sequence[Case], out: Path | None, run: Run) -> Ending:
    """With `out`, each agent and idea is written there as soon as it exists."""
    life = _Life(world, cases, out, run)
    try:
        return await life.ending()
    except asyncio.CancelledError:
        for task in life.head_starts.values():
            task.cancel()
        raise
    finally:
        await asyncio.gather(*life.head_starts.values(), return_exceptions=True)


class _Life:
    def __init__(
        self, world: WorldContext, cases: Sequence[Case], out: Path | None, run: Run
    ) -> None:
        self.head_starts: dict[str, asyncio.Task[None]] = {}  # by the agent's name
        self._world = world
        self._out = out
        self._run = run
        self._brief = run.state.started.task
        self._registry = registry_of(run.journal, run.id)
        scored = cases or world.until
        self._exam = Exam.of(cases, self._brief, world.rules.seed) if scored else None
        shown = self._exam.training[:_TASKS_SHOWN] if self._exam and cases else ()
        self._tasks = tuple(case.task for case in shown)

    async def ending(self) -> Ending:
        run, rules = self._run, self._world.rules
        await self._registry.open()
        for generation in range(1, rules.generations + 1):
            outages = await self._populate(generation)
            await self._registry.call_complete(generation)
            raise_first(outages + await self._gather_ideas(generation))
            if self._exam:
                sources = {n: self._registry.agents[n].source for n in self._born_by(generation)}
                await self._exam.score(self._world, run, TRAINING, sources)
        if self._exam and (best := self._best(rules.generations)):
            sources = {best[0]: self._registry.agents[best[0]].source, TEMPLATE: rules.template}
            await self._exam.score(self._world, run, HELD_OUT, sources)
            await run.record(Noted(WINNER, WINNER, best[0]))
        await self._registry.close()
        return _ending(Results.of(run.state, self._registry, await run.journal.summary(run.id)))

    async def _populate(self, generation: int) -> list[Outage]:
        run, size = self._run, self._world.rules.agents
        await self._registry.refresh()
        parents = self._best(generation - 1)[: min(_PARENTS, (size + 1) // 2)]
        lessons = {parent: self._lessons(parent) for parent in parents}

        async def bring_to_life(number: int) -> None:
            name = name_of(number)
            parent = parents[(number - 1) % size % len(parents)] if parents else None
            order = Order(name, self._brief, generation, parent, tasks=self._tasks)
            told = lessons.get(parent or "")
            problem = await run.once(MADE, name, lambda: make(self._world, run, order, told))
            if problem is None and len(self.head_starts) < MOST_AT_ONCE:
                self.head_starts[name] = asyncio.create_task(self._head_start(name))

        numbers = range((generation - 1) * size + 1, generation * size + 1)
        made = run.state.notes.get(MADE, {})
        return await in_parallel(bring_to_life, (n for n in numbers if name_of(n) not in made))

    async def _head_start(self, name: str) -> None:
        """An idea gets as far as it can without peers. Whatever stops it here is met again."""
        with contextlib.suppress(Suspended, Halt, UntildoneError):
            await self._registry.refresh()
            await self._ask_for_idea(name)
        del self.head_starts[name]

    async def _finish_idea(self, name: str) -> None:
        if name in self.head_starts:
            await self.head_starts[name]
        if name not in self._run.state.notes.get(IDEAS, {}):
            await self._ask_for_idea(name)

    async def _gather_ideas(self, generation: int) -> list[Outage]:
        """Also those of the agents that are created meanwhile."""
        outages: list[Outage] = []
        asked = set(self._run.state.notes.get(IDEAS, {}))
        while True:
            await self._registry.refresh()
            if not (names := [name for name in self._born_by(generation) if name not in asked]):
                return outages
            asked.update(names)
            outages += await in_parallel(self._finish_idea, names)

    async def _ask_for_idea(self, name: str) -> None:
        agent = self._registry.agents[name]
        if self._out:
            folder.write_agent(self._out, agent)
        envelope = envelope_for(agent, name, agent.generation, 0)
        outcome = await deliver(self._world, self._run, f"{name}'s idea", self._brief, envelope)
        refinement = convert(outcome.output or {}, Refinement)
        text = outcome.answer if outcome.answer and outcome.answer.strip() else None
        problem = None if text else outcome.detail or "Its reply was empty."
        idea = Idea(
            name, text, refinement.draft, refinement.helpers, problem, outcome.usage, outcome.run
        )
        await self._run.record(Noted(IDEAS, name, to_builtins(idea)))
        if self._out:
            folder.write_idea(self._out, idea)

    def _born_by(self, generation: int) -> list[str]:
        agents = self._registry.agents.values()
        return sorted((a.name for a in agents if a.generation <= generation), key=number_of)

    def _best(self, generation: int) -> list[str]:
        return ranked(trials(self._run.state, TRAINING), self._born_by(generation))

    def _lessons(self, parent: str) -> dict[Way, str]:
        assert self._exam is not None
        agent, own = self._registry.agents[parent], trials(self._run.state, TRAINING)[parent]
        failures = [
            (self._exam.training[number].task, trial.answer)
            for number, trial in sorted(own.items())
            if not trial.passed
        ]
        score, shown = (
            f"{len(own) - len(failures)} of {len(own)} passed",
            failures[:_FAILURES_SHOWN],
        )
        return {
            "code": prompts.lessons(f"```python\n{agent.source}```", score, shown),
            "spec": prompts.lessons(agent.system_message, score, shown),
        }


def _ending(results: Results) -> Ending:
    if results.unmade:
        name, why = next(iter(results.unmade.items()))
        detail = f"{len(results.unmade)} of the agents could not be made. {name}: {why}"
        return Ending("unmet", detail=detail, answer=results.headline)
    if not results.selection and not any(idea.text for idea in results.ideas):
        detail = f"No agent gave an idea. {results.ideas[0].agent}: {results.ideas[0].problem}"
        return Ending("unmet", detail=detail, answer=results.headline)
    return Ending("answered", answer=results.headline)
