"""The `world` command: a line for each agent, message and idea, and its files at the end."""

import asyncio
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from cyclopts import Parameter
from msgspec import convert
from rich.text import Text

from untildone.cli.options import AgentOptions, Flag, JsonFlag, Limits, ModelOptions, Several
from untildone.cli.progress import ProgressView
from untildone.cli.terminal import console, one_line, plain
from untildone.cli.watch import Begin, exit_code, watch
from untildone.core import events as ev
from untildone.runtime import Handle, Runtime
from untildone.runtime.runtime import Restore
from untildone.world import folder, view
from untildone.world.registry import CreatedAgent, Message
from untildone.world.results import Idea, Results
from untildone.world.selection import HELD_OUT, TRAINING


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
    from untildone.runtime import Runtime
    from untildone.runtime.runtime import Restored
    from untildone.world import folder, jobs

    scoring = scoring or Scoring()
    options = AgentOptions(
        models=models or ModelOptions(),
        judge_model=scoring.judge_model,
        judge_base_url=scoring.judge_base_url,
        **asdict(grants or Grants()),
    )
    plan = jobs.Plan(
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
    agent = options.live(default_tools=False)
    job, runtime = plan.job(agent, (limits or Limits()).budget()), Runtime()
    return watch_world(
        runtime, lambda: jobs.start(runtime, job), lambda _: Restored(job.program), json=json
    )


_MOST_AGENTS_IN_DETAIL = 50


def watch_world(runtime: Runtime, begin: Begin, restore: Restore, *, json: bool) -> int:
    """Like `watch`, and then write the world's files. Returns the exit code."""
    shown = _WorldView()

    async def begin_in_view() -> Handle:
        handle = await begin()
        shown.begin(await view.read_results(runtime.journal, handle.run), quietly=json)
        return handle

    outcome = watch(runtime, begin_in_view, restore, json=json, show=shown, children=True)
    results = asyncio.run(view.read_results(runtime.journal, outcome.run))
    if not json:
        ProgressView()(outcome)
    if results.out:
        view.write_files(Path(results.out), results)
        if results.agents and not json:
            _say(f"The agents and ideas are beside {Path(results.out, folder.REPORT)}", "dim")
    return exit_code(outcome)


class _WorldView:
    def __init__(self) -> None:
        self._bars = ProgressView()
        self._run = ""
        self._planned = self._scored = 0
        self._done: dict[str, set[str]] = {}  # names, by the topic of their notes

    def begin(self, results: Results, *, quietly: bool) -> None:
        self._run, self._planned = results.run, results.planned
        self._done["agent"] = {agent.name for agent in results.agents}
        self._done["idea"] = {idea.agent for idea in results.ideas}
        if not quietly:
            _say(f"World {results.run} on {results.model}, seed {results.seed}", "dim")

    def __call__(self, event: ev.Event) -> None:
        match event:
            case ev.Progress():
                self._bars(event)
            case ev.Noted():
                self._noted(event)
            case ev.AttemptEnded(checks=(failed, *_)) if not event.passed:
                self._detail(f"↻ an agent is sent back: {one_line(failed.feedback)}", "yellow")
            case ev.Outcome() if event.run == self._run:
                self._bars(ev.Resumed())  # any other event takes the bar down

    def _noted(self, note: ev.Noted) -> None:
        match note.topic:
            case "agent":
                agent = convert(note.value, CreatedAgent)
                origin = f", from {agent.parent}" if agent.parent else ""
                said = one_line(agent.system_message, 70)
                self._detail(f"+ {agent.name} ({agent.way}{origin}): {said}", "cyan")
            case "message":
                message = convert(note.value, Message)
                self._detail(f"  {message.sender} → {message.receiver}", "dim")
            case "idea":
                idea = convert(note.value, Idea)
                helped = f" with {', '.join(dict.fromkeys(idea.helpers))}" if idea.refined else ""
                said = one_line(idea.text or f"no idea. {idea.problem}", 80)
                self._detail(f"{'●' if idea.text else '✗'} {idea.agent}{helped}: {said}")
            case "stopped":
                _say(f"✗ {note.key} is stopped. {one_line(note.value, 200)}", "red")
            case "made" if note.value:
                _say(f"✗ {note.key} could not be made. {one_line(note.value, 200)}", "red")
            case topic if topic in (TRAINING, HELD_OUT):
                self._scored += 1
                if self._scored.bit_count() == 1 or self._scored % 100 == 0:  # ever more seldom
                    _say(f"  {self._scored:,} scored so far", "dim")
        if note.topic in self._done:
            self._done[note.topic].add(note.key)
            agents = max(self._planned, len(self._done["agent"]))
            done = sum(map(len, self._done.values()))
            if console().is_terminal or self._planned > _MOST_AGENTS_IN_DETAIL:
                self._bars(ev.Progress("Agents and ideas", done, 2 * agents))

    def _detail(self, line: str, style: str = "") -> None:
        if self._planned <= _MOST_AGENTS_IN_DETAIL:
            _say(line, style)


def _say(line: str, style: str = "") -> None:
    console().print(Text(plain(line), style), soft_wrap=True)
