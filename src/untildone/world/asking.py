"""`ctx.ask`: a run of the one loop, under the agent's system message and with the world's tools."""

from dataclasses import replace

from msgspec import structs

from untildone.core.budget import DEFAULT_BUDGET
from untildone.core.ending import Ending
from untildone.core.errors import ContextOverflow, ModelError
from untildone.core.run import Run
from untildone.world.sandboxed import Refusal
from untildone.world.society import Society, final

KIND = "world.ask"


async def ask(society: Society, run: Run, key: str, system_message: str, prompt: str) -> str:
    if not prompt.strip():
        raise Refusal("The prompt is empty.")
    budget = structs.replace(DEFAULT_BUDGET, errors=None)  # the world's own holds
    job = society.job(run, KIND, prompt, answer, {"system": system_message}, budget=budget)
    outcome = final(await run.child(key, job))
    if outcome.status != "answered":
        raise Refusal(f"The model gave no answer. {outcome.detail}")
    return outcome.answer or ""


async def answer(society: Society, run: Run) -> Ending:
    """It ends as failed only where a resume could mend that."""
    agent = replace(
        society.blueprint,
        model=society.agents_model,
        instructions=run.state.recipe["system"],
        checks=(),
    )
    try:
        ending = await agent.job(run.state.started.task).program(run)
    except ModelError as error:
        if not isinstance(error.__context__, ContextOverflow):
            raise
        return Ending("unmet", detail="The prompt does not fit the model's context.")
    return structs.replace(ending, status="unmet") if ending.status == "failed" else ending
