"""Staying with an eval: a progress bar, a line for each failure, and the results at the end."""

import asyncio
import contextlib
import sys
from collections.abc import Mapping

import msgspec
from rich.text import Text

from untildone.cli.progress import ProgressView
from untildone.cli.terminal import console, one_line, plain
from untildone.cli.watching import Begin, exit_code, watch
from untildone.core import events as ev
from untildone.core.errors import UntildoneError
from untildone.evals.comparison import Comparison, compare
from untildone.evals.outputs import write_outputs
from untildone.evals.results import TRIALS, Results, Trial
from untildone.evals.view import read_results
from untildone.runtime import Handle, Runtime
from untildone.runtime.runtime import Revive


def watch_eval(runtime: Runtime, begin: Begin, revive: Revive, *, json: bool) -> int:
    """Like `watch`, and then write the eval's files and its summary. Returns the exit code."""
    view = _TrialsView()

    async def begin_in_view() -> Handle:
        handle = await begin()
        view.begin(await read_results(runtime.journal, handle.run))
        return handle

    async def conclude(outcome: ev.Outcome) -> int:
        recipe = (await runtime.state(outcome.run)).recipe
        await report_on(runtime, outcome.run, recipe["outputs"], recipe["baseline"], json=json)
        return exit_code(outcome)

    # What users' tools print must not land among the results.
    with contextlib.redirect_stdout(sys.stdout if json else sys.stderr):
        outcome = watch(runtime, begin_in_view, revive, json=json, show=view, children=True)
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
