"""What every run of a world is given: its rules, its models and its tools."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Literal, TypeAlias

from msgspec import Struct, structs

from untildone import models
from untildone.agents.live import LiveAgent
from untildone.core.budget import Budget
from untildone.core.checks import Check
from untildone.core.ending import Ending
from untildone.core.errors import SetupError, UntildoneError
from untildone.core.events import Outcome, RunStarted
from untildone.core.messages import Json
from untildone.core.protocols import Model
from untildone.core.run import Job, Run
from untildone.core.text import as_data
from untildone.evals.case import CaseSpec
from untildone.spec import AgentSpec
from untildone.spec.settings import Strategy

Make: TypeAlias = Literal["auto", "code", "spec"]
Program: TypeAlias = Callable[["WorldContext", Run], Awaitable[Ending]]

CREATOR_TEMPERATURE = 1.0
AGENT_TEMPERATURE = 0.7


class Rules(Struct, frozen=True):
    template: str
    seed: int
    agents: int = 1  # in each generation
    generations: int = 1
    max_agents: int = 1
    max_hops: int = 0
    max_depth: int = 0
    make: Make = "auto"
    creator_temperature: float | None = None
    model_as_given: bool = False  # an object of the user's, which cannot be connected to anew

    @property
    def planned(self) -> int:
        return self.agents * self.generations


class WorldSpec(Struct, frozen=True):
    """What the journal keeps of any run in a world. Each kind of run adds its own fields."""

    agent: AgentSpec
    rules: Rules


class RootSpec(WorldSpec, frozen=True):
    cases: tuple[CaseSpec, ...]
    out: str | None


class Outage(UntildoneError):
    """A child failed through no agent's fault, as when a server is down. A resume tries again."""


@dataclass(frozen=True)
class WorldContext:
    agent: LiveAgent
    rules: Rules
    until: Sequence[Check] = ()

    def spec(self, kind: type[WorldSpec], *more: object) -> Json:
        return dict(as_data(kind(self.agent.spec, self.rules, *more)))

    @cached_property
    def agents_model(self) -> Model:
        return self._at(None, AGENT_TEMPERATURE)

    @cached_property
    def creators_model(self) -> Model:
        return self._at(self.rules.creator_temperature, CREATOR_TEMPERATURE)

    @property
    def is_embedded(self) -> bool:
        return self.agent.model.settings.spec.partition(":")[0] == "local"

    def job(
        self,
        parent: Run,
        kind: str,
        task: str,
        program: Program,
        spec: Json,
        *,
        checks: Sequence[Check] = (),
        budget: Budget | None = None,
    ) -> Job:
        """A child of `parent`. Its program finds all that it needs in the journal."""
        started = RunStarted(
            kind,
            task,
            spec,
            tuple(check.spec for check in checks),
            budget or Budget(),
            parent.state.permissions,
        )
        return Job(started, partial(program, self))

    def _at(self, told: float | None, usual: float) -> Model:
        model = self.agent.model
        if self.rules.model_as_given or (told is None and model.settings.temperature is not None):
            return model
        temperature = usual if told is None else told
        return models.connect(structs.replace(model.settings, temperature=temperature))


def require_built_in_worker(agent: LiveAgent) -> None:
    if agent.strategy != Strategy():
        raise SetupError(
            "A world's agents do their own work. Leave --worker, --best-of and --draft-tests out."
        )


def final(outcome: Outcome) -> Outcome:
    """A child's outcome, if it is one to keep."""
    if outcome.status == "failed":
        raise Outage(outcome.detail)
    return outcome
