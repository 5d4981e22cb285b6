"""Running an eval from Python."""

from typing import Any, TypedDict, Unpack

from msgspec import convert

from untildone.agent import Agent
from untildone.checks import Until, as_checks
from untildone.core.budget import Budget
from untildone.core.errors import SetupError
from untildone.core.run import Job
from untildone.core.state import RunState
from untildone.evals.jobs import Cases, eval_job
from untildone.evals.outputs import File, write_outputs
from untildone.evals.results import Results
from untildone.evals.spec import EvalSpec
from untildone.evals.view import read_results
from untildone.runtime.runtime import Restored
from untildone.runtime.waits import outcome_of, run_blocking


async def evaluate(
    agent: Agent[Any],
    cases: Cases,
    *,
    until: Until = (),
    single_turn: bool = False,
    repeats: int = 1,
    concurrency: int | None = None,
    min_pass: float | None = None,
    budget: Budget | None = None,
    junit: File | None = None,
    report: File | None = None,
    resume: str | None = None,
) -> Results:
    """Give each case to the agent, and grade what it does.

    Args:
        cases: `Case`s, or the path of a file of them.
        until: Checks that grade every case, besides its own.
        single_turn: Grade only the first reply in every case, and run no tool.
        repeats: Trials of each case.
        concurrency: Trials at a time. The default is 4, or 1 on the embedded or a scripted model.
        min_pass: The pass rate, from 0 to 1, below which the status is "unmet".
        budget: Its steps, errors and attempts hold for each trial; its tokens, usd and seconds
            for the whole eval.
        junit: Where to write JUnit XML.
        report: Where to write the HTML report.
        resume: The id of an unfinished eval of the same cases, to continue.
    """
    job = eval_job(
        agent._part().current(),
        cases,
        until=as_checks(until),
        single_turn=single_turn,
        repeats=repeats,
        concurrency=concurrency,
        min_pass=min_pass,
        budget=budget,
        junit=junit,
        report=report,
    )
    runtime = agent._runtime
    if resume is None:
        handle = await runtime.start(job)
    else:
        handle = await runtime.resume(resume, lambda s: _as_job(s, job), budget=job.started.budget)
    await outcome_of(runtime, handle)
    results = await read_results(handle.journal, handle.run)
    await write_outputs(handle.journal, results, convert(job.started.recipe, EvalSpec).outputs)
    return results


class _Options(TypedDict, total=False):
    until: Until
    single_turn: bool
    repeats: int
    concurrency: int | None
    min_pass: float | None
    budget: Budget | None
    junit: File | None
    report: File | None
    resume: str | None


def evaluate_sync(agent: Agent[Any], cases: Cases, **options: Unpack[_Options]) -> Results:
    """`evaluate`, for code that is not async."""
    return run_blocking(evaluate(agent, cases, **options))


def _as_job(state: RunState, job: Job) -> Restored:
    """The cases at hand take the place of the stored ones, whose Python checks are only names."""
    spec, stored = convert(job.started.recipe, EvalSpec), state.spec(EvalSpec)
    if (stored.cases, stored.until, stored.repeats) != (spec.cases, spec.until, spec.repeats):
        raise SetupError(
            f"Run {state.run} is no eval with these cases, checks and repeats. "
            "Pass the same ones, or start a new eval."
        )
    return Restored(job.program, spec)
