"""Keeps an open page up to date: it is sent each piece of HTML that has changed."""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncGenerator
from importlib import import_module
from typing import NamedTuple

from markupsafe import Markup

from untildone.checks.tests.evidence import Evidence, evidence_of
from untildone.core.errors import RunNotFound, UntildoneError
from untildone.core.events import CheckResult
from untildone.core.state import RunState
from untildone.html.formats import diff_lines
from untildone.spec import AgentSpec
from untildone.web.history import Listed, listed
from untildone.web.live_run import LiveRun
from untildone.web.responses import macro
from untildone.web.run_view import RunView, latest_checks
from untildone.web.schemas import candidates_of, winner_of
from untildone.web.service import Service

# Each is a macro of run_parts.html, and the id of the element that it makes.
REGIONS = ("standing", "notes", "meters", "plan", "diagram", "now", "actions")
_FRAME_SECONDS = 0.08
_CLOCK_SECONDS = 1.0
_REST_PER_WORK = 5  # a page that is costly to draw is drawn less often
_VIEWS = {"world": "untildone.world.view", "eval": "untildone.evals.view"}
_CHILDREN_LISTED = 200


class Candidate(NamedTuple):
    name: str
    listed: Listed
    won: bool
    worker: str
    checks: tuple[CheckResult, ...]
    evidence: Evidence | None
    files: int
    plus: int
    minus: int


async def _candidates(service: Service, parent: RunState) -> list[Candidate]:
    found = []
    for key, run in candidates_of(parent).items():
        try:
            state = await service.runtime.state(run)
        except RunNotFound:  # it is named a moment before it is stored
            continue
        [it] = listed(service, [await service.runtime.journal.summary(run)])
        spec, attempts = state.spec(AgentSpec), state.conversation.attempts
        checks = latest_checks(state) or (attempts[-1].checks if attempts else ())
        diffs = await service.files.diffs(state) if service.files.are_ours(state) else {}
        kinds = Counter(line.kind for diff in diffs.values() for line in diff_lines(diff))
        name, worker = key.replace("-", " ").capitalize(), spec.worker or spec.model.spec
        size = len(diffs), kinds["plus"], kinds["minus"]
        won = run == winner_of(parent)
        found.append(Candidate(name, it, won, worker, checks, evidence_of(checks), *size))
    return found


async def slow_regions(service: Service, state: RunState) -> dict[str, Markup]:
    """The parts that take more than the run's own events: other runs, and the workspace."""
    journal, kind = service.runtime.journal, state.started.kind
    if kind in _VIEWS:
        inside = await import_module(_VIEWS[kind]).fragment(journal, state.run)
    elif candidates := await _candidates(service, state):
        inside = macro("run_parts.html", "candidates")(candidates)
    elif kind != "agent" and state.children:
        children = await journal.runs(parent=state.run, limit=_CHILDREN_LISTED)
        keys = {run: key for key, run in state.children.items()}
        inside = macro("run_parts.html", "children")(children, keys)
    else:
        inside = ""
    listing = await service.files.listing(state) if service.files.are_ours(state) else None
    return {
        "inside": macro("run_parts.html", "inside")(inside),
        "files": macro("run_parts.html", "files")(state.run, listing and listing.files),
        "result": macro("run_parts.html", "result")(state, listing),
    }


async def patches(
    service: Service, run: str, after: int
) -> AsyncGenerator[tuple[int, list[str], list[str]], None]:
    """The seq that the page has reached, the transcript's entries up to it, and other regions."""
    sent: dict[str, Markup] = {}
    slow: dict[str, Markup] = {}
    interrupted = 0
    async with service.live_runs.open(run) as live_run:
        refreshing = asyncio.create_task(_refresh(service, live_run, slow))
        try:
            while True:
                began = time.monotonic()
                view = await RunView.of(service, live_run)
                version, entries = live_run.version, live_run.entries_since(after)
                entries += live_run.interrupted[interrupted:]
                after, interrupted = live_run.state.seq, len(live_run.interrupted)
                drawn = {name: macro("run_parts.html", name)(view) for name in REGIONS} | slow
                changed = [str(html) for name, html in drawn.items() if html != sent.get(name)]
                sent = drawn
                added = [str(macro("macros.html", "entry")(it, "/runs/")) for it in entries]
                cost = time.monotonic() - began
                if added or changed:
                    yield after, added, changed
                await asyncio.sleep(max(_FRAME_SECONDS, cost * _REST_PER_WORK))
                while live_run.version == version and time.monotonic() < began + _CLOCK_SECONDS:
                    if slow.items() - sent.items():
                        break
                    await asyncio.sleep(_FRAME_SECONDS)
        finally:
            refreshing.cancel()


async def _refresh(service: Service, live_run: LiveRun, regions: dict[str, Markup]) -> None:
    """Apart from the frames, so that a large workspace cannot hold up the tokens."""
    seen = None
    while True:
        began, state = time.monotonic(), live_run.state
        # An agent changes files only through calls and checks. Other runs work through children.
        busy = state.awaited and not state.outcome
        moment = (began if busy else state.seq, service.files.writes)
        if moment != seen:
            try:
                regions |= await slow_regions(service, state)
                seen = moment
            except (UntildoneError, OSError) as error:
                regions["inside"] = macro("run_parts.html", "inside")("", str(error))
        cost = time.monotonic() - began
        await asyncio.sleep(max(_CLOCK_SECONDS / 2, cost * _REST_PER_WORK))
