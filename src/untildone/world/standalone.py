"""A created agent outside its world: alone, still in the sandbox, and held to checks."""

import os
import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from msgspec import structs

from untildone.agents.live import LiveAgent
from untildone.core.budget import Budget, Usage
from untildone.core.checks import Check
from untildone.core.conversation import Conversation
from untildone.core.ending import Ending, Halt
from untildone.core.errors import SetupError
from untildone.core.events import Replied
from untildone.core.messages import AssistantMessage, UserMessage
from untildone.core.run import Job, Run
from untildone.world.context import Rules, WorldContext, WorldSpec, require_built_in_worker
from untildone.world.messages import Envelope, deliver
from untildone.world.source import read_source

KIND = "world.agent"


class StandaloneSpec(WorldSpec, frozen=True):
    name: str


def created_agent_job(
    path: str,
    task: str,
    agent: LiveAgent,
    checks: Sequence[Check],
    budget: Budget | None,
    *,
    model_as_given: bool = False,
) -> Job:
    require_built_in_worker(agent)
    file = Path(path)
    rules = Rules(read_source(file), secrets.randbelow(10**6), model_as_given=model_as_given)
    world = WorldContext(agent, rules, checks)
    started = agent.job(task, checks, budget).started
    started = structs.replace(
        started,
        kind=KIND,
        recipe=world.spec(StandaloneSpec, file.stem),
        permissions=structs.replace(
            started.permissions, frozen=(*started.permissions.frozen, str(file.resolve()))
        ),
    )
    return Job(started, partial(serve, world))


def jobs_of(path: str | os.PathLike[str]) -> Callable[..., Job]:
    """For `Agent.from_file`: what makes the runs of the agent in this file."""
    file = Path(path).expanduser().resolve()
    read_source(file)  # a wrong file is refused now

    def job(
        agent: LiveAgent, task: str, checks: Sequence[Check], budget: Budget | None, parts: object
    ) -> Job:
        if parts:
            raise SetupError("A created agent reads only text. Leave the attachments out.")
        return created_agent_job(str(file), task, agent, checks, budget, model_as_given=True)

    return job


async def serve(world: WorldContext, run: Run) -> Ending:
    return await world.agent.work(world.until, run, _CreatedWorker(world))


@dataclass(frozen=True)
class _CreatedWorker:
    """The agent's `handle` takes the model's place."""

    world: WorldContext

    async def step(self, run: Run) -> None:
        talk = run.state.conversation
        turn = str(len(talk.history))
        to = Envelope(run.state.spec(StandaloneSpec).name, self.world.rules.template, turn)
        outcome = await deliver(self.world, run, turn, _message(talk), to)
        if outcome.answer is None:
            raise Halt(Ending("failed", detail=f"{to.name} gave no reply. {outcome.detail}"))
        await run.record(Replied(AssistantMessage(outcome.answer), Usage()))

    async def pause(self) -> None:
        """It has no process of its own."""


def _message(talk: Conversation) -> str:
    """The task, and since each instance is fresh, all that has been said about it."""
    return "\n\n".join(
        said.content if isinstance(said, UserMessage) else f"Your reply was: {said.text}"
        for said in talk.history
    )
