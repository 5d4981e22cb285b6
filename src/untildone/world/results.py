"""What a world has come to, finished or not, read from the journal."""

from collections import Counter
from fractions import Fraction

from msgspec import Struct, convert

from untildone.core.budget import Usage
from untildone.core.ledger import RunSummary
from untildone.core.state import RunState
from untildone.core.text import counted
from untildone.evals.statistics import sign_flip_test
from untildone.world.context import RootSpec
from untildone.world.registry import CreatedAgent, Message, Registry, number_of
from untildone.world.selection import HELD_OUT, TEMPLATE, TRAINING, Trial, ranked, trials

# The topics of the notes in a world's own run.
MADE, IDEAS, WINNER = "made", "idea", "winner"


class Idea(Struct, frozen=True):
    agent: str
    text: str | None
    draft: str | None  # before its agent wrote to a peer
    helpers: tuple[str, ...]
    problem: str | None  # why there is no text
    usage: Usage
    run: str

    @property
    def refined(self) -> bool:
        return bool(self.helpers and self.text and self.text != self.draft)


class Score(Struct, frozen=True):
    agent: str
    passed: int
    of: int

    @classmethod
    def from_trials(cls, agent: str, own: dict[int, Trial]) -> "Score":
        return cls(agent, sum(trial.passed for trial in own.values()), len(own))


class Selection(Struct, frozen=True):
    ranking: tuple[Score, ...]  # on the training cases, the best first
    by_cases: bool  # and not by criteria alone
    winner: Score | None = None  # this and the template's are on the held-out cases
    template: Score | None = None
    p_value: float | None = None

    @property
    def verdict(self) -> str:
        if self.winner is None or self.template is None:
            return ""
        lead = self.winner.passed - self.template.passed
        word = "better" if lead > 0 else "worse" if lead < 0 else "no better"
        chance = ", which may be chance" if lead and (self.p_value or 0) >= 0.05 else ""
        tried = "held-out cases" if self.by_cases else "fresh answers to the brief"
        return (
            f"The winner, {self.winner.agent}, passed {self.winner.passed} of {self.winner.of} "
            f"{tried}, and the template {self.template.passed}: it did {word}{chance}."
        )


class Results(Struct, frozen=True):
    run: str
    brief: str
    status: str
    detail: str
    model: str
    seed: int
    planned: int
    out: str | None
    usage: Usage
    seconds: float
    agents: tuple[CreatedAgent, ...]
    ideas: tuple[Idea, ...]
    messages: tuple[Message, ...]
    stopped: dict[str, str]  # why, by name
    unmade: dict[str, str]
    selection: Selection | None

    @classmethod
    def of(cls, state: RunState, registry: Registry, summary: RunSummary) -> "Results":
        spec, notes = state.spec(RootSpec), state.notes
        names = sorted(registry.agents, key=number_of)
        ideas = notes.get(IDEAS, {})
        made = sorted(notes.get(MADE, {}).items(), key=lambda item: number_of(item[0]))
        return cls(
            state.run,
            state.started.task,
            summary.status,
            state.outcome.detail if state.outcome else "",
            spec.agent.model.spec,
            spec.rules.seed,
            spec.rules.planned,
            spec.out,
            summary.usage,
            state.seconds,
            tuple(registry.agents[name] for name in names),
            tuple(convert(ideas[name], Idea) for name in names if name in ideas),
            tuple(registry.messages.values()),
            dict(registry.stopped),
            {name: why for name, why in made if why},
            _selection(state, names),
        )

    @property
    def ways(self) -> str:
        ways = Counter(agent.way for agent in self.agents)
        return " and ".join(f"{count:,} as {_WAYS[way]}" for way, count in sorted(ways.items()))

    @property
    def headline(self) -> str:
        ideas = sum(idea.text is not None for idea in self.ideas)
        refined = sum(idea.refined for idea in self.ideas)
        parts = [
            counted(len(self.agents), "agent") + (f" ({self.ways})" if self.agents else ""),
            f"{counted(ideas, 'idea')} ({refined} refined by peers)",
            counted(len(self.messages), "message"),
            *([f"{counted(len(self.stopped), 'agent')} stopped"] if self.stopped else []),
        ]
        verdict = self.selection.verdict if self.selection else ""
        return f"{', '.join(parts)}.\n{verdict}".strip()


_WAYS = {"code": "free code", "spec": "a spec"}


def _selection(state: RunState, names: list[str]) -> Selection | None:
    if not (scored := trials(state, TRAINING)):
        return None
    ranking = tuple(Score.from_trials(name, scored[name]) for name in ranked(scored, names))
    by_cases = bool(state.spec(RootSpec).cases)
    if (winner := state.notes.get(WINNER, {}).get(WINNER)) is None:
        return Selection(ranking, by_cases)
    finals = trials(state, HELD_OUT)
    own, templates = finals[winner], finals[TEMPLATE]
    return Selection(
        ranking,
        by_cases,
        Score.from_trials(winner, own),
        Score.from_trials(TEMPLATE, templates),
        sign_flip_test(Fraction(own[n].passed - templates[n].passed) for n in own),
    )
