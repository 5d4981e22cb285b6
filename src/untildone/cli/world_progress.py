"""Staying with a world: a line for each agent, message and idea, and its files at the end."""

import asyncio
from pathlib import Path

from msgspec import convert
from rich.text import Text

from untildone.cli.progress import ProgressView
from untildone.cli.terminal import console, one_line, plain
from untildone.cli.watching import Begin, exit_code, watch
from untildone.core import events as ev
from untildone.runtime import Handle, Runtime
from untildone.runtime.runtime import Revive
from untildone.world import folder, view
from untildone.world.registry import CreatedAgent, Message
from untildone.world.results import Idea, Results
from untildone.world.selection import HELD_OUT, TRAINING

_MOST_AGENTS_IN_DETAIL = 50


def watch_world(runtime: Runtime, begin: Begin, revive: Revive, *, json: bool) -> int:
    """Like `watch`, and then write the world's files. Returns the exit code."""
    shown = _WorldView()

    async def begin_in_view() -> Handle:
        handle = await begin()
        shown.begin(await view.read_results(runtime.journal, handle.run), quietly=json)
        return handle

    outcome = watch(runtime, begin_in_view, revive, json=json, show=shown, children=True)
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
