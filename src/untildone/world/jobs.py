"""From what a user asks for to a world's run. What is wrong is said before anything is spent."""

import math
import os
import secrets
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TypeAlias, get_args

from msgspec import convert, structs

from untildone.agents.live import LiveAgent
from untildone.core.budget import Budget
from untildone.core.checks import Check
from untildone.core.errors import SetupError
from untildone.core.run import Job
from untildone.evals.case import Case
from untildone.evals.cases import read_cases
from untildone.runtime import Handle, Runtime
from untildone.runtime.runtime import require_text
from untildone.world import folder, program
from untildone.world.context import Make, RootSpec, Rules, WorldContext, require_built_in_worker
from untildone.world.dry_run import dry_run
from untildone.world.sandboxed import LONGEST_TEXT, Fault
from untildone.world.selection import Exam
from untildone.world.source import read_source, shipped_template
from untildone.world.spec import spec_of

File: TypeAlias = str | os.PathLike[str]

MOST_AGENTS = 10_000
MOST_HOPS = 30
MOST_TRIALS = 100_000
_STEPS_AN_AGENT = 20
_STEPS_A_TRIAL = 5
_ATTEMPTS = 3
_NOT_ABOUT_THE_ANSWER = ("calls", "forbidden", "files", "protect", "mocks", "single_turn")


@dataclass(frozen=True, kw_only=True)
class Plan:
    brief: str
    agents: int = 20
    generations: int = 1
    seed: int | None = None
    template: File | None = None
    cases: File | Iterable[Case] | None = None
    until: Sequence[Check] = ()
    out: File | None = None
    max_agents: int | None = None
    max_hops: int = 4
    max_depth: int = 2
    make: Make = "auto"
    creator_temperature: float | None = None
    model_as_given: bool = False

    def job(self, agent: LiveAgent, budget: Budget | None) -> Job:
        require_text(self.brief, "brief")
        require_built_in_worker(agent)
        if len(self.brief) > LONGEST_TEXT:
            raise SetupError(f"The brief has over {LONGEST_TEXT:,} characters. Shorten it.")
        rules, cases = self._rules(), self._cases()
        world = WorldContext(replace(agent, checks=()), rules, self.until)
        if (world.is_embedded and rules.make == "auto") or rules.make == "spec":
            _require_fields(rules.template)
        scorers = [*self.until, *(check for case in cases for check in case.until)]
        if any(check.spec.runs_commands for check in scorers):
            raise SetupError("A world scores replies, so no command can be among its checks.")
        budget = self._usual_budget(rules, cases).updated(budget)
        started = world.agent.job(self.brief, scorers, budget).started
        self._require_hidden_cases(started.permissions.workspace)
        out = Path(self.out).expanduser().resolve() if self.out else None
        frozen = (*started.permissions.frozen, *([str(out)] if out else []))
        started = structs.replace(
            started,
            kind=program.KIND,
            recipe=world.spec(RootSpec, [case.spec for case in cases], out and str(out)),
            checks=tuple(check.spec for check in self.until),
            permissions=structs.replace(started.permissions, frozen=frozen),
        )
        return Job(started, partial(program.live, world, cases, out))

    def _rules(self) -> Rules:
        _require_whole("The number of agents", self.agents, 1, MOST_AGENTS)
        _require_whole("The number of generations", self.generations, 1, MOST_AGENTS)
        planned = self.agents * self.generations
        _require_whole("Agents times generations", planned, 1, MOST_AGENTS)
        most = max(2 * planned, planned + 10) if self.max_agents is None else self.max_agents
        _require_whole("The limit on agents", most, planned, 2 * MOST_AGENTS)
        _require_whole("The limit on hops", self.max_hops, 0, MOST_HOPS)
        _require_whole("The limit on depth", self.max_depth, 0, MOST_HOPS)
        seed = secrets.randbelow(10**6) if self.seed is None else self.seed
        _require_whole("The seed", seed, -(2**63), 2**63 - 1)
        if self.generations > 1 and self.cases is None and not self.until:
            raise SetupError("More generations need a score to select by. Give --cases or --until.")
        if self.make not in get_args(Make):
            raise SetupError(f"make is {self.make!r}. Make it one of: {', '.join(get_args(Make))}.")
        if not 0 <= (self.creator_temperature or 0) < math.inf:
            raise SetupError("The creator's temperature is a number from 0 up.")
        return Rules(
            read_source(Path(self.template)) if self.template else shipped_template(),
            seed,
            self.agents,
            self.generations,
            most,
            self.max_hops,
            self.max_depth,
            self.make,
            self.creator_temperature,
            self.model_as_given,
        )

    def _cases(self) -> list[Case]:
        if self.cases is None:
            return []
        given = self.cases
        cases = read_cases(given) if isinstance(given, str | os.PathLike) else list(given)
        if not cases:
            raise SetupError("There is no case. Give at least two.")
        for number, case in enumerate(cases, 1):
            place = case.place or f"Case {number}"
            if field := next((f for f in _NOT_ABOUT_THE_ANSWER if getattr(case, f)), None):
                raise SetupError(f"{place}: a world scores only replies, so leave out {field}.")
            if not case.is_graded and not self.until:
                raise SetupError(f"{place}: nothing scores this case. Give it expect or until.")
        return cases

    def _usual_budget(self, rules: Rules, cases: Sequence[Case]) -> Budget:
        trials = 0
        if cases or self.until:
            exam = Exam.of(cases, self.brief, rules.seed)
            trials = rules.planned * len(exam.training) + 2 * len(exam.held_out)
        if trials > MOST_TRIALS:
            raise SetupError(f"That makes over {MOST_TRIALS:,} trials. Use fewer agents or cases.")
        steps = 100 + _STEPS_AN_AGENT * rules.planned + _STEPS_A_TRIAL * trials
        return Budget(steps=steps, attempts=_ATTEMPTS)

    def _require_hidden_cases(self, workspace: str | None) -> None:
        file = self.cases if isinstance(self.cases, str | os.PathLike) else None
        if file and workspace and Path(file).expanduser().resolve().is_relative_to(workspace):
            raise SetupError(
                f"The agents' tools could read the expected answers in {file}. "
                "Move it out of the workspace, or name another with --workspace."
            )


async def start(runtime: Runtime, job: Job) -> Handle:
    spec = convert(job.started.recipe, RootSpec)
    tasks = (case.task for case in spec.cases)
    try:
        await dry_run(spec.rules.template, next(tasks, job.started.task))
    except Fault as fault:
        raise SetupError(f"The template does not work. {fault}") from None
    run, out = secrets.token_hex(8), spec.out
    if out:
        folder.claim(Path(out), run)
    try:
        return await runtime.start(job, run=run)
    except Exception:
        if out:
            folder.release(Path(out))
        raise


def _require_whole(what: str, given: object, least: int, most: int) -> None:
    if not isinstance(given, int) or not least <= given <= most:
        raise SetupError(f"{what} is a whole number from {least:,} to {most:,}, not {given}.")


def _require_fields(template: str) -> None:
    if not spec_of(template).example:
        raise SetupError(
            "A spec fills in the template's class attributes, and this template has none that is "
            'plain text. Add one, such as system_message = "...", or pass --make code.'
        )
