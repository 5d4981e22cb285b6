"""A created agent outside its world: alone, still in the sandbox, and held to checks."""

import contextlib
import secrets
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from msgspec import structs

from untildone.blueprint import Blueprint
from untildone.core.budget import Budget, Usage
from untildone.core.conversation import Conversation
from untildone.core.ending import Ending
from untildone.core.events import Replied
from untildone.core.messages import AssistantMessage, UserMessage
from untildone.core.protocols import Check
from untildone.core.run import Job, Run
from untildone.loop.checking import check_answer
from untildone.loop.steps import CheckAnswer, next_step
from untildone.loop.worker import Worker
from untildone.world.messaging import Envelope, deliver
from untildone.world.society import Rules, Society
from untildone.world.source import read_source

KIND = "world.agent"


def created_agent_job(
    path: str, task: str, blueprint: Blueprint, checks: Sequence[Check], budget: Budget | None
) -> Job:
    file = Path(path)
    society = Society(blueprint, Rules(read_source(file), secrets.randbelow(10**6)), checks)
    started = blueprint.job(task, checks, budget).started
    started = structs.replace(
        started,
        kind=KIND,
        recipe={**society.recipe, "name": file.stem},
        permissions=structs.replace(
            started.permissions, frozen=(*started.permissions.frozen, str(file.resolve()))
        ),
    )
    return Job(started, partial(serve, society))


async def serve(society: Society, run: Run) -> Ending:
    """The usual loop, with the agent's `handle` in the model's place."""
    blueprint, talk = society.blueprint, run.state.conversation
    async with contextlib.AsyncExitStack() as stack:
        workspace = None
        if run.state.permissions.workspace:
            from untildone.workspace import open_workspace

            workspace = await stack.enter_async_context(open_workspace(run))
        judge = blueprint.judge or blueprint.model
        worker = Worker(blueprint.model, judge, "", {}, society.until, workspace)
        while not isinstance(step := next_step(run.state), Ending):
            if isinstance(step, CheckAnswer):
                await check_answer(run, worker, step.answer)
                continue
            turn = str(len(talk.history))
            to = Envelope(run.state.recipe["name"], society.rules.template, turn)
            outcome = await deliver(society, run, turn, _message(talk), to)
            if outcome.answer is None:
                return Ending("failed", detail=f"{to.name} gave no reply. {outcome.detail}")
            await run.record(Replied(AssistantMessage(outcome.answer), Usage()))
        return step


def _message(talk: Conversation) -> str:
    """The task, and since each instance is fresh, all that has been said about it."""
    return "\n\n".join(
        said.content if isinstance(said, UserMessage) else f"Your reply was: {said.text}"
        for said in talk.history
    )
