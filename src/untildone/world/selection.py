"""Scoring agents. Each works alone on a task, and is graded only once it has replied."""

import random
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial

from msgspec import Struct, convert, structs, to_builtins

from untildone.core.checks import Attempt
from untildone.core.ending import Ending
from untildone.core.errors import SetupError
from untildone.core.messages import AssistantMessage, UserMessage
from untildone.core.run import Run
from untildone.core.state import RunState
from untildone.core.text import cut
from untildone.evals.case import Case, CaseSpec
from untildone.evals.grades import grade
from untildone.world import messages
from untildone.world.context import WorldContext, final
from untildone.world.pool import in_parallel, raise_first

KIND = "world.trial"
TEMPLATE = "template"  # its name among the agents
TRAINING, HELD_OUT = "training", "held out"
_FRESH_ANSWERS = 3
_KEPT_OF_AN_ANSWER = 600


class TrialSpec(messages.MessageSpec, frozen=True):
    case: CaseSpec


class Trial(Struct, frozen=True):
    passed: bool
    share: float  # of its checks that passed
    answer: str


@dataclass(frozen=True)
class Exam:
    training: Sequence[Case]
    held_out: Sequence[Case]

    @classmethod
    def of(cls, cases: Sequence[Case], brief: str, seed: int) -> "Exam":
        """A third of the tasks is held out. With no cases, fresh answers to the brief stand in."""
        if not cases:
            return cls([Case(brief)], [Case(brief)] * _FRESH_ANSWERS)
        tasks = list(dict.fromkeys(map(_task, cases)))  # a task given twice stays on one side
        if len(tasks) < 2:
            raise SetupError("Give at least two cases with different tasks: some are held out.")
        hidden = set(random.Random(seed).sample(tasks, max(1, len(tasks) // 3)))
        return cls(
            [case for case in cases if _task(case) not in hidden],
            [case for case in cases if _task(case) in hidden],
        )

    async def score(
        self, world: WorldContext, run: Run, part: str, sources: dict[str, str]
    ) -> None:
        """Note a trial of each of these agents on each case of this part."""
        cases = self.training if part == TRAINING else self.held_out

        async def sit(turn: tuple[str, int]) -> None:
            name, number = turn
            key, case = f"{name}/{number}", cases[number]
            to = messages.Envelope(name, sources[name], f"{key}/{part}")
            spec, program = world.spec(TrialSpec, to, case.spec), partial(try_case, case=case)
            job = world.job(run, KIND, case.task, program, spec, checks=world.until)

            async def tried() -> object:
                outcome = final(await run.child(f"{part} {key}", job))
                share = sum(check.passed for check in outcome.checks) / (len(outcome.checks) or 1)
                answer = cut(outcome.answer or f"(nothing: {outcome.detail})", _KEPT_OF_AN_ANSWER)
                return to_builtins(Trial(outcome.status == "passed", share, answer))

            await run.once(part, key, tried)

        done = run.state.notes.get(part, {})
        turns = ((n, i) for n in sources for i in range(len(cases)) if f"{n}/{i}" not in done)
        raise_first(await in_parallel(sit, turns))


async def try_case(world: WorldContext, run: Run, case: Case) -> Ending:
    ending = await messages.handle(world, run)
    if ending.answer is None:
        return ending
    attempt = Attempt(
        task=case.task,
        answer=ending.answer,
        messages=(UserMessage(case.task), AssistantMessage(ending.answer)),
        _run=run,
        _judge=world.agent.judge or world.agent.model,
        _permissions=run.state.permissions,
        _workspace=None,
    )
    checks = tuple(await grade(case, attempt, world.until))
    passed = all(check.passed for check in checks)
    return structs.replace(ending, status="passed" if passed else "unmet", checks=checks)


def trials(state: RunState, part: str) -> dict[str, dict[int, Trial]]:
    """By the agent's name, then the case's place in its part."""
    found: dict[str, dict[int, Trial]] = {}
    for key, trial in state.notes.get(part, {}).items():
        name, _, number = key.partition("/")
        found.setdefault(name, {})[int(number)] = convert(trial, Trial)
    return found


def ranked(scored: dict[str, dict[int, Trial]], names: Iterable[str]) -> list[str]:
    """The best first. Of two that tie, the one that comes first in `names` stays ahead."""

    def merit(name: str) -> tuple[int, float]:
        own = scored[name].values()
        return -sum(trial.passed for trial in own), -round(sum(trial.share for trial in own), 6)

    return sorted((name for name in names if name in scored), key=merit)


def _task(case: Case) -> str:
    return " ".join(case.task.casefold().split())
