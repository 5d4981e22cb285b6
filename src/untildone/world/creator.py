"""The creator. Making an agent is a run with a check, and passing it registers the agent."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from msgspec import Struct, structs

from untildone.core.checks import Attempt
from untildone.core.ending import Ending
from untildone.core.events import CheckResult, CheckSpec, Outcome
from untildone.core.run import Run
from untildone.core.text import as_json
from untildone.loop import work
from untildone.loop.checks import Checks
from untildone.loop.tool_loop import ToolLoop
from untildone.world import prompts
from untildone.world.context import WorldContext, WorldSpec, final
from untildone.world.dry_run import dry_run
from untildone.world.likeness import Likeness
from untildone.world.registry import CreatedAgent, Way, number_of, registry_of
from untildone.world.sandboxed import Fault, Refusal
from untildone.world.source import BadSource, agent_class, code_in, parsed
from untildone.world.spec import spec_of

KIND = "world.making"
_STAGES = ("parses", "keeps the contract", "survives a dry run", "is no near copy")
_VETTED = CheckSpec("world", f"The agent {', '.join(_STAGES[:-1])} and {_STAGES[-1]}")


class Order(Struct, frozen=True):
    name: str
    brief: str
    generation: int
    parent: str | None = None
    depth: int = 0
    tasks: tuple[str, ...] = ()  # a few of those that it will be scored on
    way: Way = "code"


class CreationSpec(WorldSpec, frozen=True):
    order: Order


async def make(
    world: WorldContext, run: Run, order: Order, lessons: dict[Way, str] | None = None
) -> str | None:
    """Have an agent made and registered. Returns why that could not be done, if so."""
    problem = "The template has no plain attribute for a spec to fill in."
    for way in _ways(world):
        told, number = (lessons or {}).get(way, ""), number_of(order.name)
        task = prompts.commission(order.brief, order.tasks, told, world.rules.seed, number)
        placed = structs.replace(order, way=way)
        checks = [_Vetting(world, placed)]
        job = world.job(run, KIND, task, write, world.spec(CreationSpec, placed), checks=checks)
        outcome = final(await run.child(f"{order.name} by {way}", job))
        if outcome.status == "passed":
            return None
        problem = _problem(outcome)
    return problem


async def write(world: WorldContext, run: Run) -> Ending:
    order, template = run.state.spec(CreationSpec).order, world.rules.template
    if order.way == "spec":
        spec = spec_of(template)
        system, output = prompts.SPEC.format(example=as_json(spec.example)), spec.output
    else:
        system, output = prompts.CODE.format(template=template), None
    model = world.creators_model
    return await work(
        run,
        ToolLoop(model, system, output=output),
        Checks([_Vetting(world, order)], model, output=output),
    )


def _ways(world: WorldContext) -> Iterator[Way]:
    make = world.rules.make
    if make == "code" or (make == "auto" and not world.is_embedded):
        yield "code"
    if make != "code" and spec_of(world.rules.template).example:
        yield "spec"


def _problem(outcome: Outcome) -> str:
    return next((check.feedback for check in outcome.checks if not check.passed), outcome.detail)


@dataclass(frozen=True)
class _Vetting:
    world: WorldContext
    order: Order
    by: Literal["program"] = "program"
    spec: CheckSpec = _VETTED

    async def check(self, attempt: Attempt) -> CheckResult:
        order, template, run = self.order, self.world.rules.template, attempt._run
        if order.way == "spec":
            source = spec_of(template).rendered(attempt.output.model_dump())
        else:
            source = code_in(attempt.answer)
        stages = iter(_STAGES)
        try:
            stage = next(stages)
            parsed(source)
            stage = next(stages)
            agent_class(source)
            stage = next(stages)
            handled = await dry_run(source, next(iter(order.tasks), order.brief))
            stage = next(stages)
            if Likeness.of(source).is_near(Likeness.of(template)):
                raise Refusal("the template")
            agent = CreatedAgent(
                order.name,
                source,
                handled.system_message,
                order.way,
                attempt.number,
                order.generation,
                order.parent,
                order.depth,
                run.id,
            )
            await registry_of(run.journal, run.state.root).join(agent)
        except (BadSource, Fault) as error:
            return CheckResult(f"The agent {stage}", False, feedback=str(error))
        except Refusal as other:
            feedback = prompts.NEAR_COPY.format(other=other)
            return CheckResult(f"The agent {stage}", False, feedback=feedback)
        return CheckResult(self.spec.name, True)
