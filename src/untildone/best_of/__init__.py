"""An agent's strategy as a run: one worker, the best of several, and tests drafted first."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from msgspec import structs

from untildone.agents.live import LiveAgent
from untildone.core.budget import DEFAULT_BUDGET, Budget
from untildone.core.checks import Check
from untildone.core.ending import Ending, Halt
from untildone.core.errors import SetupError
from untildone.core.messages import File, Image, sorted_parts
from untildone.core.run import Job, Run
from untildone.core.state import RunState
from untildone.core.text import as_data
from untildone.restore import Policy
from untildone.restore import agent as agent_runs
from untildone.runtime.runtime import Restored
from untildone.spec import AgentSpec
from untildone.spec.settings import Strategy, workspace_path

MOST_CANDIDATES = 100


class StrategySpec(AgentSpec, frozen=True):
    strategy: Strategy = Strategy()


def job_for(
    agent: LiveAgent,
    task: str,
    checks: Sequence[Check] = (),
    budget: Budget | None = None,
    attachments: Sequence[Image | File] = (),
) -> Job:
    strategy, all_checks = agent.strategy, (*agent.checks, *checks)
    workers, (images, files) = _workers(strategy), sorted_parts(attachments)
    _require_sense(strategy, len(workers), all_checks)
    runs = len(workers) + strategy.draft_tests
    if runs > 1:
        agent = agent.permitting(workspace=workspace_path(agent.permissions.workspace or "."))
        steps = Budget(steps=runs * (DEFAULT_BUDGET.steps or 0))
        budget = steps.updated(agent.budget).updated(budget)
    # A job for each worker, so that one which cannot keep the limits is refused now.
    job, *_ = (_alone(agent, worker).job(task, checks, budget) for worker in dict.fromkeys(workers))
    started = structs.replace(job.started, images=images, files=files)
    if runs == 1:
        return Job(started, job.program)
    started = structs.replace(started, kind="best_of", recipe=as_data(_spec(agent.spec, strategy)))
    return Job(started, partial(_work, agent, all_checks))


def restore(state: RunState, policy: Policy) -> Restored:
    if state.started.kind != "best_of":
        from untildone.best_of import drafts

        return drafts.restore(state, policy)
    spec = state.spec(StrategySpec)
    for worker in spec.strategy.worker if policy.ceiling else ():
        policy.grant(state, structs.replace(spec, worker=worker), ())
    restored = agent_runs.restore(state, policy, _work)
    assert isinstance(restored.spec, AgentSpec)
    return replace(restored, spec=_spec(restored.spec, spec.strategy))


async def _work(agent: LiveAgent, checks: Sequence[Check], run: Run) -> Ending:
    from untildone.best_of.candidates import Contest
    from untildone.best_of.drafts import with_drafted_tests
    from untildone.workspace import open_workspace

    strategy = run.state.spec(StrategySpec).strategy
    agents = [_alone(agent, worker) for worker in _workers(strategy)]
    async with open_workspace(run):
        pass  # an isolated run makes its copy here, and its children copy that
    notes: tuple[str, ...] = ()
    if strategy.draft_tests:
        checks, notes = await with_drafted_tests(run, agents[0], checks)
    chosen = agents[0]
    if len(agents) > 1:
        contest = Contest(run, agents, checks, strategy)
        try:
            chosen, note = await contest.winner()
        except Halt as halt:
            return structs.replace(halt.ending, notes=(*notes, *halt.ending.notes))
        notes = (*notes, note)
    ending = await chosen.work(checks, run)
    return structs.replace(ending, notes=(*notes, *ending.notes))


def _spec(spec: AgentSpec, strategy: Strategy) -> StrategySpec:
    return StrategySpec(**structs.asdict(spec), strategy=strategy)


def _workers(strategy: Strategy) -> list[str | None]:
    """One for each candidate, in turn. None is the built-in worker on the agent's model."""
    for flag, number in (("--best-of", strategy.best_of), ("--at-once", strategy.at_once)):
        if number is not None and not (type(number) is int and 0 < number <= MOST_CANDIDATES):
            raise SetupError(f"{flag} takes a number from 1 to {MOST_CANDIDATES}, not {number!r}.")
    given: Sequence[str | None] = strategy.worker or [None]
    return [given[n % len(given)] for n in range(strategy.best_of or len(given))]


def _require_sense(strategy: Strategy, candidates: int, checks: Sequence[Check]) -> None:
    if candidates < (named := len(strategy.worker)):
        raise SetupError(f"{named} workers need --best-of {named} or more. Or leave that out.")
    if candidates > 1 and not checks:
        raise SetupError("--best-of needs a check to choose by. Add --tests, --check or --until.")
    if candidates == 1 and not strategy.best_of and (strategy.at_once or strategy.finish_all):
        raise SetupError("--at-once and --finish-all need --best-of N. Add that.")
    if strategy.draft_tests and not any(check.spec.proves_work for check in checks):
        raise SetupError("--draft-tests needs --tests COMMAND, to run them with. Add that.")


def _alone(agent: LiveAgent, worker: str | None) -> LiveAgent:
    return replace(agent, strategy=Strategy(worker=(worker,) if worker else ()))
