"""An eval's results from the journal, finished or not: as data, and as HTML."""

from typing import TYPE_CHECKING

from untildone.core.errors import SetupError
from untildone.core.protocols import Journal
from untildone.core.state import RunState
from untildone.evals.comparison import Comparison
from untildone.evals.results import Results

if TYPE_CHECKING:
    from markupsafe import Markup

MOST_CASES_ON_A_LIVE_PAGE = 500


async def read_results(journal: Journal, run: str) -> Results:
    state = RunState(await journal.read(await journal.find(run)))
    if state.started.kind != "eval":
        raise SetupError(f"Run {state.run} is no eval. Find one with: untildone runs")
    return Results.of(state, (await journal.summary(state.run)).usage)


async def fragment(journal: Journal, run: str) -> "Markup":
    """For the web page, where each trial links to its run."""
    from markupsafe import Markup

    from untildone.html import environment

    template = environment("untildone.evals").get_template("eval-live.html")
    results = await read_results(journal, run)
    return Markup(template.render(results=results, most=MOST_CASES_ON_A_LIVE_PAGE))


async def html_report(
    journal: Journal, results: Results, comparison: Comparison | None = None
) -> str:
    """One file that loads nothing, with the transcript of each trial that did not pass."""
    from untildone.html import Transcript, environment

    failures = (trial.run for case in results.cases for trial in case.failures)
    transcripts = {run: Transcript(await journal.read(run)) for run in failures}
    template = environment("untildone.evals").get_template("eval-report.html")
    return template.render(results=results, transcripts=transcripts, comparison=comparison)
