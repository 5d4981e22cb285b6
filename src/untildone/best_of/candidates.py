"""Several candidates for one task. Only the winner's changes reach the run's workspace."""

import asyncio
import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

from msgspec import structs

from untildone import workspace
from untildone.agents.live import LiveAgent
from untildone.best_of.children import child_job, child_state, run_child
from untildone.checks.tests import evidence_of
from untildone.core import events as ev
from untildone.core.budget import Usage
from untildone.core.checks import Check
from untildone.core.ending import Ending, Halt, Suspended
from untildone.core.errors import RunConflict, RunNotFound
from untildone.core.messages import AssistantMessage, Reply, Request, UserMessage
from untildone.core.protocols import Emit, Model
from untildone.core.run import Job, Run
from untildone.core.state import RunState
from untildone.core.text import digest
from untildone.core.threads import finished
from untildone.runtime.driver import end
from untildone.spec.settings import Strategy
from untildone.workers import is_outside
from untildone.workspace.rules import Rules
from untildone.workspace.tree import statuses, visible

AT_ONCE = 4
OUTRUN = Ending("interrupted", detail="Another candidate won.")
_POLL_SECONDS = 0.3
_VARIATION = 2  # each step of it adds 0.3 to the temperature


@dataclass(frozen=True)
class Candidate:
    key: str
    name: str
    agent: LiveAgent
    repeats: bool  # an earlier candidate has the same worker


@dataclass(frozen=True)
class Result:
    """A candidate that has an outcome."""

    candidate: Candidate
    state: RunState
    outcome: ev.Outcome
    changed_lines: int

    def __str__(self) -> str:
        return f"{self.candidate.name}, run {self.state.run}"

    @property
    def strength(self) -> tuple[int, ...]:
        """The greatest is the best: the least left undone, the most shown, the smallest diff."""
        checks = self.outcome.checks
        shown: tuple[int, ...] = (0,) * 6
        if found := evidence_of(checks):
            faults = len(found.failures) + len(found.hidden_failed) + len(found.problems)
            shown = (-faults, -len(found.findings), found.hidden_passed, len(found.fixed))
            shown += (len(found.new), found.kept)
        checked = (self.outcome.status == "passed", bool(checks), sum(c.passed for c in checks))
        return *checked, *shown, self.changed_lines > 0, -self.changed_lines


class Contest:
    def __init__(
        self, run: Run, agents: Sequence[LiveAgent], checks: Sequence[Check], strategy: Strategy
    ) -> None:
        self._run = run
        self._checks = checks
        self._strategy = strategy
        self._candidates = [
            Candidate(
                f"candidate-{number}",
                f"candidate {number} ({_worker_name(agent)})",
                agent,
                agent.strategy in (earlier.strategy for earlier in agents[: number - 1]),
            )
            for number, agent in enumerate(agents, 1)
        ]
        self._stops: dict[str, Halt | Suspended] = {}  # by candidate
        self._reading = asyncio.Lock()

    async def winner(self) -> tuple[LiveAgent, str]:
        """The agent whose work is now in the workspace, and a note on it. Halts if none passes."""
        run = self._run
        if "winner" not in run.state.notes.get("best_of", {}):
            await run.once("best_of", "files", self._files)
            await self._adopt(await self._best())
        key = run.state.notes["best_of"]["winner"]
        won = next(each for each in self._candidates if each.key == key)
        note = f"The best of {len(self._candidates)} is {won.name}, run {run.state.children[key]}."
        return won.agent, note

    async def _best(self) -> Result:
        while True:
            await self._race()
            results = sorted(await self._results(), key=lambda each: each.strength, reverse=True)
            won = results and results[0].outcome.status == "passed"
            elsewhere = any(isinstance(stop, Suspended) for stop in self._stops.values())
            if elsewhere and (self._strategy.finish_all or not won):
                raise Suspended
            if not won:
                raise Halt(self._without_winner(results))
            await self._pass_on_messages()
            best = results[0].state
            if not await self._run.journal.inbox(best.run, best.told):
                return results[0]

    async def _race(self) -> None:
        """Until one passes, or with `finish_all`, until all have an outcome."""
        self._stops = {}
        passed = [e.candidate for e in await self._results() if e.outcome.status == "passed"]
        # After a crash, one that has passed already comes first, and then no other starts.
        waiting = iter(
            self._candidates if self._strategy.finish_all else passed or self._candidates
        )
        await self._pass_on_messages()
        count = min(self._strategy.at_once or AT_ONCE, len(self._candidates))
        tasks = {asyncio.ensure_future(self._run_in_turn(waiting)) for _ in range(count)}
        try:
            while tasks:
                done, _ = await asyncio.wait(
                    tasks, timeout=_POLL_SECONDS, return_when=asyncio.FIRST_COMPLETED
                )
                tasks -= done
                if any([task.result() for task in done]):  # noqa: C419 - each may hold an error
                    return
                await self._pass_on_messages()
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _run_in_turn(self, waiting: Iterator[Candidate]) -> bool:
        """Run candidates one after another. True when one has won."""
        for candidate in waiting:
            if candidate.key not in self._run.state.children:
                await self._say(candidate, "working")
                await self._read_messages()  # so that it starts with all that was said
            try:
                outcome = await run_child(self._run, candidate.key, self._job(candidate))
            except Suspended as elsewhere:
                self._stops[candidate.key] = elsewhere
                return False
            except Halt as halt:
                self._stops[candidate.key] = halt
                await self._say(candidate, _status(halt.ending))
                if halt.ending.status != "waiting":
                    return False
                continue
            await self._say(candidate, _status(outcome))
            if outcome.status == "passed" and not self._strategy.finish_all:
                return True
        return False

    def _job(self, candidate: Candidate) -> Job:
        job = child_job(self._run, candidate.agent, self._checks, self._run.state.started.task)

        async def program(child: Run) -> Ending:
            await self._post(child.id)
            agent = _varied(candidate.agent) if candidate.repeats else candidate.agent
            return await agent.work(self._checks, child)

        return replace(job, program=program)

    async def _say(self, candidate: Candidate, status: str) -> None:
        line = f"{candidate.name}: {status}"
        if self._run.state.notes.get("candidates", {}).get(candidate.key) != line:
            await self._run.record(ev.Noted("candidates", candidate.key, line))

    async def _read_messages(self) -> None:
        async with self._reading:
            run = self._run
            for text in await run.journal.inbox(run.id, run.state.told):
                await run.record(ev.Told(text, run.state.told + 1))

    async def _pass_on_messages(self) -> None:
        run = self._run
        await self._read_messages()
        for candidate in self._candidates:
            if child := run.state.children.get(candidate.key):
                with contextlib.suppress(RunNotFound):  # it gets them when it starts
                    await self._post(child)

    async def _post(self, child: str) -> None:
        journal, later = self._run.journal, self._run.state.conversation.history[1:]
        said = [m.text for m in later if isinstance(m, UserMessage) and m.origin == "user"]
        posted = await journal.posted(child) if said else ()
        for number, text in enumerate(said):
            if (request := f"parent-{number}") not in posted:
                await journal.post(child, text, request)

    async def _results(self) -> list[Result]:
        results = []
        for candidate in self._candidates:
            if (state := await child_state(self._run, candidate.key)) and state.outcome:
                results.append(Result(candidate, state, state.outcome, await _changed_lines(state)))
        return results

    def _without_winner(self, results: Sequence[Result]) -> Ending:
        stops = (self._stops.get(each.key) for each in self._candidates)
        halts = [stop.ending for stop in stops if isinstance(stop, Halt)]
        closest = results[0]
        notes = tuple(f"{each}: {_status(each.outcome)}. {each.outcome.cause}" for each in results)
        detail = (
            f"No candidate has passed, so nothing was changed. The closest is {closest}. "
            f"To take its changes anyway: untildone apply {closest.state.run}"
        )
        if limits := [each for each in halts if each.status != "waiting"]:
            return structs.replace(limits[0], notes=(*notes, detail))
        if halts:
            pending = tuple(each for halt in halts for each in halt.pending)
            return structs.replace(halts[0], pending=pending, notes=notes)
        if all(each.outcome.status == "failed" for each in results):
            return Ending("failed", detail=closest.outcome.detail, notes=notes[1:])
        for each in (each for each in results if each.outcome.reason == "blocked"):
            detail = f"{each.outcome.cause} That is {each}. {detail}"
            return Ending("waiting", "blocked", detail, answer=each.outcome.answer, notes=notes)
        answer, checks = closest.outcome.answer, closest.outcome.checks
        return Ending("unmet", detail=detail, answer=answer, checks=checks, notes=notes)

    async def _adopt(self, best: Result) -> None:
        """Bring the winner's work over, and record it as the run's own answer."""
        run = self._run
        for candidate in self._candidates:
            if (state := await child_state(run, candidate.key)) is None:
                continue
            if _is_unfinished(state):
                epoch = await run.journal.claim(state.run)  # which stops it on any other node
                state = RunState(await run.journal.read(state.run))
                if _is_unfinished(state):  # it may have ended just before the claim
                    await end(Run(state, run.journal, epoch, run._host), OUTRUN)
            if state.outcome and state.outcome.status == "interrupted":
                await self._say(candidate, "stopped, since another won")
        untouched = await self._files() == run.state.notes["best_of"]["files"]
        try:
            await finished(lambda: workspace.apply(best.state))
        except RunConflict as conflict:
            detail = f"The winner is {best}, but its changes could not be brought over. {conflict}"
            raise Halt(Ending("failed", detail=detail, advice="Then resume this run.")) from None
        talk = best.state.conversation
        # A pass in the copy says nothing of files that the user has changed since.
        verdict = [structs.replace(talk.attempts[-1], attempt=1)] if untouched else []
        await run.record(
            *(ev.Prepared(check, findings) for check, findings in talk.prepared.items()),
            ev.Replied(AssistantMessage(best.outcome.answer or ""), Usage()),
            *verdict,
            ev.Noted("best_of", "winner", best.candidate.key),
        )

    async def _files(self) -> str:
        """Changes whenever a file in the workspace does."""

        def stamp(rules: Rules) -> str:
            found = statuses(visible(rules.root, rules.inside(rules.private)))
            return digest(sorted((path, s.st_size, s.st_ctime_ns) for path, s in found))

        return await finished(lambda: stamp(Rules(self._run.state.permissions)))


def _worker_name(agent: LiveAgent) -> str:
    name = agent.spec.worker or agent.model.settings.spec
    return name if len(name) <= 40 else f"{name[:37]}..."


def _is_unfinished(state: RunState) -> bool:
    return state.outcome is None or state.outcome.status == "waiting"


def _status(ended: Ending | ev.Outcome) -> str:
    return f"{ended.status} ({ended.reason})" if ended.reason else ended.status


async def _changed_lines(state: RunState) -> int:
    patch = await finished(lambda: workspace.diff(state)) if state.copy else ""
    return sum(line.startswith(("+", "-", "Binary", "Large")) for line in patch.split("\n"))


def _varied(agent: LiveAgent) -> LiveAgent:
    if agent.spec.worker and is_outside(agent.spec.worker):
        return agent
    own = agent.with_worker(agent.spec.worker)
    return replace(own, model=cast(Model, _VariedModel(own.model)), judge=own.judge or own.model)


class _VariedModel:
    """At temperature 0, every candidate on one model would do the very same."""

    def __init__(self, model: Model) -> None:
        self._model = model

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)

    async def reply(self, request: Request, emit: Emit) -> Reply:
        if self._model.settings.temperature == 0 or self._model.settings.spec.startswith("local"):
            request = structs.replace(request, variation=request.variation + _VARIATION)
        return await self._model.reply(request, emit)
