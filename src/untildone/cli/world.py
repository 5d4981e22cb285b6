"""The command that brings a world of agents to life."""

from dataclasses import dataclass, field
from typing import Literal

from cyclopts import Parameter

from untildone.cli.options import AgentOptions, Flag, JsonFlag, Limits, ModelOptions, Several


@Parameter(name="*", group="Selection")
@dataclass(kw_only=True)
class Scoring:
    cases: str | None = None
    "A file of tasks with what to expect (.jsonl, .yaml, .csv, .xlsx). A third is held out."
    until: Several = field(default_factory=list)
    "A criterion that a judge scores each reply by. The agents never see it."
    generations: int = 1
    "Generations of --agents each. A later one is written from the best so far."
    judge_model: str | None = None
    "The model that judges (default: the agents')."
    judge_base_url: str | None = None
    "The judge's server."


@Parameter(name="*", group="Bounds")
@dataclass(kw_only=True)
class Bounds:
    max_agents: int | None = None
    "The population, with the agents that agents create (default: twice the planned, or 10 more)."
    max_hops: int = 4
    "How often a message may be passed on."
    max_depth: int = 2
    "How deep agents may create agents."


@Parameter(name="*", group="Tools")
@dataclass(kw_only=True)
class Grants:
    tools: Several = field(default_factory=list)
    "What the model may use in ctx.ask, as for run (default: none)."
    workspace: str | None = None
    "The folder for file tools and commands (default: the current one)."
    ask: Several = field(default_factory=list)
    "A tool whose calls need approval."
    yes: Flag = False
    "Approve every call that asks."


def world(
    brief: str,
    /,
    *,
    agents: int = 20,
    out: str | None = None,
    template: str | None = None,
    seed: int | None = None,
    make: Literal["auto", "code", "spec"] = "auto",
    creator_temperature: float | None = None,
    scoring: Scoring | None = None,
    bounds: Bounds | None = None,
    grants: Grants | None = None,
    models: ModelOptions | None = None,
    limits: Limits | None = None,
    json: JsonFlag = False,
) -> int:
    """Have a model write agents, which come up with ideas and refine each other's.

    The limits hold for the whole world. By default it has 100 steps, 20 more for each agent and 5
    for each scored reply, and 3 attempts at each agent.

    Args:
        brief: What the agents are for. It is also each one's first message.
        agents: How many to make.
        out: The folder for agents, ideas and the report (default: world, world-2, ...).
        template: A Python file with a class Agent, in place of the entrepreneur.
        seed: Makes each agent's random choices repeat.
        make: As free code, or as a spec that fills in the template. With auto, the embedded model
            fills in a spec, and any other writes code, with the spec as its last resort.
        creator_temperature: The creator's (default: --temperature, or 1.0; its agents' is 0.7).
    """
    from dataclasses import asdict

    from untildone.checks import as_checks
    from untildone.cli.world_progress import watch_world
    from untildone.runtime import Runtime
    from untildone.runtime.runtime import Revival
    from untildone.world import folder, planning

    scoring = scoring or Scoring()
    options = AgentOptions(
        models=models or ModelOptions(),
        judge_model=scoring.judge_model,
        judge_base_url=scoring.judge_base_url,
        **asdict(grants or Grants()),
    )
    plan = planning.Plan(
        brief=brief,
        agents=agents,
        generations=scoring.generations,
        seed=seed,
        template=template,
        cases=scoring.cases,
        until=as_checks(scoring.until),
        out=out or folder.unused_folder(),
        make=make,
        creator_temperature=creator_temperature,
        **asdict(bounds or Bounds()),
    )
    blueprint = options.blueprint(default_tools=(), ask_user=False)
    job, runtime = plan.job(blueprint, (limits or Limits()).budget()), Runtime()
    return watch_world(
        runtime, lambda: planning.start(runtime, job), lambda _: Revival(job.program), json=json
    )
