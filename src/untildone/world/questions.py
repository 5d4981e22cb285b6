"""`ctx.ask`: a run of the one loop, under the agent's system message and with the world's tools."""

import re
from dataclasses import replace

from msgspec import structs

from untildone.core.budget import DEFAULT_BUDGET, Usage
from untildone.core.ending import Ending
from untildone.core.errors import ContextOverflow, ModelError
from untildone.core.messages import Reply, Request
from untildone.core.protocols import Emit, Model
from untildone.core.run import Run
from untildone.models.draft import CUT_SHORT
from untildone.world.context import WorldContext, WorldSpec, final
from untildone.world.sandboxed import Refusal

KIND = "world.ask"
_CURT_TOKENS = 120
_WHOLE_SENTENCES = re.compile(r".*[^\d\s][.!?](?=\s|\Z)", re.DOTALL)


class QuestionSpec(WorldSpec, frozen=True):
    system: str


async def ask(world: WorldContext, run: Run, key: str, system_message: str, prompt: str) -> str:
    if not prompt.strip():
        raise Refusal("The prompt is empty.")
    budget = structs.replace(DEFAULT_BUDGET, errors=None)  # the world's own holds
    job = world.job(
        run, KIND, prompt, answer, world.spec(QuestionSpec, system_message), budget=budget
    )
    outcome = final(await run.child(key, job))
    if outcome.status != "answered":
        raise Refusal(f"The model gave no answer. {outcome.detail}")
    return outcome.answer or ""


async def answer(world: WorldContext, run: Run) -> Ending:
    """It ends as failed only where a resume could mend that."""
    model = world.agents_model
    if world.is_embedded and not world.agent.tools and not model.settings.max_output:
        model = _Curt(model)
    agent = replace(world.agent, model=model, instructions=run.state.spec(QuestionSpec).system)
    try:
        ending = await agent.job(run.state.started.task).program(run)
    except ModelError as error:
        if not isinstance(error.__context__, ContextOverflow):
            raise
        return Ending("unmet", detail="The prompt does not fit the model's context.")
    return structs.replace(ending, status="unmet") if ending.status == "failed" else ending


class _Curt:
    """A small model ignores "in two sentences", and on a CPU each further one takes seconds."""

    def __init__(self, model: Model) -> None:
        self.settings = model.settings
        self._model = model

    @property
    def context(self) -> int | None:
        return self._model.context

    def cost(self, usage: Usage) -> float | None:
        return self._model.cost(usage)

    async def reply(self, request: Request, emit: Emit) -> Reply:
        reply = await self._model.reply(structs.replace(request, max_output=_CURT_TOKENS), emit)
        if reply.problem != CUT_SHORT or not (kept := _WHOLE_SENTENCES.match(reply.message.text)):
            return reply
        message = structs.replace(reply.message, text=kept[0])
        return structs.replace(reply, message=message, problem=None)
