"""The `eval` command: a progress bar, a line for each failure, and the results at the end."""

import asyncio
import contextlib
import os
import re
import sys
from collections.abc import Mapping
from typing import Annotated

import msgspec
from cyclopts import Parameter
from rich.text import Text

from untildone.cli.options import AgentOptions, Criteria, Flag, JsonFlag, Limits
from untildone.cli.progress import ProgressView
from untildone.cli.terminal import console, one_line, plain
from untildone.cli.watch import Begin, exit_code, watch
from untildone.core import events as ev
from untildone.core.errors import UntildoneError
from untildone.evals.comparison import Comparison, compare
from untildone.evals.outputs import write_outputs
from untildone.evals.results import TRIALS, Results, Trial
from untildone.evals.spec import EvalSpec
from untildone.evals.view import read_results
from untildone.runtime import Handle, Runtime
from untildone.runtime.runtime import Restore

_RUN_ID = re.compile(r"[0-9a-f]{4,16}")


def eval(
    cases: str,
    /,
    *,
    single_turn: Flag = False,
    repeats: int = 1,
    concurrency: int | None = None,
    min_pass: str | None = None,
    junit: str | None = None,
    report: Annotated[str | None, Parameter(alias="--html")] = None,
    compare: str | None = None,
    criteria: Criteria | None = None,
    options: AgentOptions | None = None,
    limits: Limits | None = None,
    json: JsonFlag = False,
) -> int:
    """Give an agent a file of cases, and report how many it passes.

    Each trial works in a temporary folder, which starts as a copy of --workspace if that is given.
    --until and --check grade every case, and the agent never sees them. The limits on steps, errors
    and attempts hold for each trial; those on tokens, cost and time for the whole eval.

    Args:
        cases: A .jsonl, .yaml, .csv or .xlsx file; or an earlier eval's id, to report on it again.
        single_turn: Grade only the first reply in every case, and run no tool.
        repeats: Trials of each case.
        concurrency: Trials at a time (default: 4, or 1 on the embedded model).
        min_pass: Exit with 4 when the pass rate is below this, such as 0.8 or 80%.
        junit: Write JUnit XML to this file.
        report: Write an HTML report, with each failure's transcript, to this file.
        compare: The id of an earlier eval of the same cases, to compare this one with.
    """
    import asyncio

    from untildone.core.errors import SetupError
    from untildone.evals.jobs import eval_job
    from untildone.evals.outputs import output_files
    from untildone.evals.view import read_results
    from untildone.runtime import Runtime
    from untildone.runtime.runtime import Restored

    runtime, options = Runtime(), options or AgentOptions()
    criteria, limits = criteria or Criteria(), limits or Limits()
    baseline = asyncio.run(read_results(runtime.journal, compare)).run if compare else None
    if _RUN_ID.fullmatch(cases) and not os.path.exists(cases):
        given = (single_turn, repeats, concurrency, min_pass, criteria, limits, options)
        if given != (False, 1, None, None, Criteria(), Limits(), AgentOptions()):
            raise SetupError(
                "An earlier eval takes only --junit, --report, --compare and --json. Name the file "
                f"of cases to run them anew, or go on with: untildone resume {cases}"
            )
        files = output_files(junit, report, None)
        return asyncio.run(report_on(runtime, cases, files, baseline, json=json))
    if options.created_agent:
        raise SetupError(
            "eval takes an agent file (.toml). Score created agents with: untildone world --cases"
        )
    job = eval_job(
        options.live(),
        cases,
        until=criteria.checks(),
        single_turn=single_turn,
        repeats=repeats,
        concurrency=concurrency,
        min_pass=None if min_pass is None else _rate(min_pass),
        budget=limits.budget(),
        junit=junit,
        report=report,
        baseline=baseline,
    )
    return watch_eval(
        runtime, lambda: runtime.start(job), lambda _: Restored(job.program), json=json
    )


def _rate(text: str) -> float:
    from untildone.core.errors import SetupError
    from untildone.evals.words import as_number

    number = as_number(text.strip().removesuffix("%"))
    if number is None or not 0 <= (rate := number / (100 if "%" in text else 1)) <= 1:
        raise SetupError(f"--min-pass {text} is no rate. Write it like 0.8 or 80%.")
    return float(rate)


def watch_eval(runtime: Runtime, begin: Begin, restore: Restore, *, json: bool) -> int:
    """Like `watch`, and then write the eval's files and its summary. Returns the exit code."""
    view = _TrialsView()

    async def begin_in_view() -> Handle:
        handle = await begin()
        view.begin(await read_results(runtime.journal, handle.run))
        return handle

    async def conclude(outcome: ev.Outcome) -> int:
        spec = (await runtime.state(outcome.run)).spec(EvalSpec)
        await report_on(runtime, outcome.run, spec.outputs, spec.baseline, json=json)
        return exit_code(outcome)

    # What users' tools print must not land among the results.
    with contextlib.redirect_stdout(sys.stdout if json else sys.stderr):
        outcome = watch(runtime, begin_in_view, restore, json=json, show=view, children=True)
    return asyncio.run(conclude(outcome))


async def report_on(
    runtime: Runtime, run: str, files: Mapping[str, str], baseline: str | None, *, json: bool
) -> int:
    results = await read_results(runtime.journal, run)
    comparison = await _compared(runtime, results, baseline) if baseline else None
    outcome = (await runtime.state(run)).outcome
    if json:
        for line in filter(None, (comparison, results.summary)):
            sys.stdout.flush()
            sys.stdout.buffer.write(msgspec.json.encode(line) + b"\n")
    else:
        print(results.headline, *filter(None, [comparison]), sep="\n", flush=True)
        for label in comparison.worse if comparison else ():
            print(f"  worse: {plain(label)}", flush=True)
        if outcome:
            ProgressView()(msgspec.structs.replace(outcome, answer=None, checks=()))
    await write_outputs(runtime.journal, results, files, comparison)
    for file in files.values() if not json else ():
        console().print(Text(f"Wrote {plain(file)}", "dim"), soft_wrap=True)
    return exit_code(outcome) if outcome else 0


async def _compared(runtime: Runtime, results: Results, baseline: str) -> Comparison | None:
    try:
        return compare(await read_results(runtime.journal, baseline), results)
    except UntildoneError as error:  # the results are worth having without it
        console().print(Text(f"No comparison: {plain(str(error))}", "yellow"), soft_wrap=True)
        return None


class _TrialsView:
    def __init__(self) -> None:
        self._bars = ProgressView()
        self._run = ""
        self._labels: list[str] = []
        self._ended: set[tuple[int, int]] = set()
        self._total = 0

    def begin(self, results: Results) -> None:
        trials = [trial for case in results.cases for trial in case.trials]
        self._run, self._total = results.run, results.summary.trials
        self._labels = [case.label for case in results.cases]
        self._ended = {(trial.case, trial.repeat) for trial in trials if trial.verdict != "error"}

    def __call__(self, event: ev.Event) -> None:
        match event:
            case ev.Progress():  # such as the model's download
                self._bars(event)
            case ev.Noted() if event.topic == TRIALS and event.run == self._run:
                self._trial_ended(msgspec.convert(event.value, Trial))
            case ev.ChildStarted() | ev.Replied():
                self._show_bar()
            case ev.Outcome() if event.run == self._run:
                self._bars(ev.Resumed())  # any other event takes the bar down

    def _trial_ended(self, trial: Trial) -> None:
        self._ended.add((trial.case, trial.repeat))
        if trial.verdict != "passed":
            style = "red" if trial.verdict == "failed" else "yellow"
            label = (f"✗ {one_line(self._labels[trial.case - 1])}", style)
            line = Text.assemble(label, f"  {one_line(trial.why, 200)}", (f"  {trial.run}", "dim"))
            console().print(line, soft_wrap=True)
        self._show_bar()

    def _show_bar(self) -> None:
        self._bars(ev.Progress("Trials", len(self._ended), self._total))
