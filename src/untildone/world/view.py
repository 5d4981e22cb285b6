"""A world from the journal, finished or not: as data, as HTML and as files."""

import contextlib
import logging
from pathlib import Path
from typing import TYPE_CHECKING

from untildone.core.errors import RunNotFound, SetupError
from untildone.core.protocols import Journal
from untildone.core.state import RunState
from untildone.tools.extras import require_extra
from untildone.world import folder
from untildone.world.registry import registry_of
from untildone.world.results import Results

if TYPE_CHECKING:
    from markupsafe import Markup

MOST_ROWS_ON_A_LIVE_PAGE = 200


def require_world(state: RunState) -> None:
    if state.started.kind != "world":
        raise SetupError(f"Run {state.run} is no world. Find one with: untildone runs")


async def read_results(journal: Journal, run: str) -> Results:
    state = RunState(await journal.read(await journal.find(run)))
    require_world(state)
    registry = registry_of(journal, state.run)
    with contextlib.suppress(RunNotFound):  # the world has not opened it yet
        await registry.refresh()
    return Results.of(state, registry, await journal.summary(state.run))


async def fragment(journal: Journal, run: str) -> "Markup":
    """For the web page, where each agent and idea links to its run."""
    from markupsafe import Markup

    results = await read_results(journal, run)
    return Markup(_rendered("world-live.html", results, "/runs/", MOST_ROWS_ON_A_LIVE_PAGE))


def html_report(results: Results) -> str:
    """One file that loads nothing."""
    require_extra("reports", "A world's report", "jinja2", "nh3", "numpy")
    return _rendered("world-report.html", results, None, None)


def write_files(out: Path, results: Results) -> None:
    folder.claim(out, results.run)
    if results.agents or results.unmade:
        folder.write_all(out, results)
        try:
            report = html_report(results)
        except SetupError as error:  # the agents and ideas are worth having without it
            logging.getLogger("untildone").warning("%s", error)
        else:
            folder.write_report(out, report)
    else:
        folder.release(out)


def _rendered(template: str, results: Results, runs: str | None, most: int | None) -> str:
    from untildone.html import environment
    from untildone.world.graph import Graph

    page = environment("untildone.world").get_template(template)
    ancestors: dict[str, list[str]] = {}
    for agent in sorted(results.agents, key=lambda agent: (agent.generation, agent.depth)):
        ancestors[agent.name] = [*ancestors[agent.parent], agent.parent] if agent.parent else []
    return page.render(
        results=results,
        graph=Graph.of(results.messages),
        idea_of={idea.agent: idea for idea in results.ideas},
        ancestors=ancestors,
        runs=runs,
        most=most,
    )
