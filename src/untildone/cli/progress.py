"""A run's events, for a person to read. Only the answer goes to standard output."""

import os
import re
import sys
from collections.abc import Sequence
from typing import IO

from rich import progress as bars
from rich.table import Table
from rich.text import Text

from untildone.checks.tests.evidence import evidence_of
from untildone.cli.terminal import console, one_line, plain, spent
from untildone.core import events as ev
from untildone.core.messages import Json
from untildone.core.text import as_json

STATUS_STYLES = {
    "passed": "green",
    "answered": "green",
    "failed": "red",
    "unmet": "red",
    "running": "cyan",
}
_PLAN_MARKS = {"todo": "[ ]", "doing": "[>]", "done": "[x]"}
_RULED_LINE = re.compile(r"[-=_]{10,}")  # as test runners draw, which would fill a cell


class ProgressView:
    """With `replay`, it shows a stored run in full, on standard output."""

    def __init__(self, *, replay: bool = False) -> None:
        self._console = console(errors=not replay)
        self._replay = replay
        self._stdout = sys.stdout
        self._streamed = ""  # since the last stored event
        self._last_said = ""
        self._open_line: bool | None = None  # whether it holds a thought; None when there is none
        self._arguments: dict[str, Json] = {}
        self._bars = _Bars()

    def __call__(self, event: ev.Event) -> None:
        if isinstance(event, ev.Progress):
            self._end_line()
            self._bars.show(event)
            return
        self._bars.close()
        if isinstance(event, ev.Delta):
            self._stream(event.text, thought=event.thought)
            return
        if isinstance(event, ev.Replied):
            self._replied(event)
        self._end_line()
        self._streamed = ""
        self._describe(event)

    def _describe(self, event: ev.Event) -> None:
        match event:
            case ev.RunStarted(task=text) | ev.UserSaid(text=text) | ev.Answered(text=text):
                if self._replay:
                    self._say(f"> {text}", "bold")
            case ev.Told() if event.number:
                self._say(f"> {event.text}", "bold")
            case ev.Voided():
                self._say(f"↻ {one_line(event.reason, 200)}", "yellow")
            case ev.Replied(problem=str(problem)):
                self._say(f"↻ {one_line(problem, 200)}", "yellow")
            case ev.ToolStarted():
                self._arguments[event.call] = event.arguments
            case ev.ToolFinished():
                self._tool_line(event)
            case ev.AttemptEnded():
                self._attempt_lines(event)
            case ev.Decided() if self._replay:
                verb = "approved" if event.allow else "denied"
                self._say(f"> {verb} {event.tool} {event.reason}", "bold")
            case ev.Trimmed(summary=str()):
                self._say("· earlier steps were summarised to fit the context", "dim")
            case ev.Noted(topic="candidates"):
                self._say(event.value, "cyan")
            case ev.Noted(topic="plan"):
                for item in event.value:
                    self._say(f"  {_PLAN_MARKS[item['status']]} {one_line(item['text'])}", "cyan")
            case ev.Outcome():
                self._outcome(event)

    def _attempt_lines(self, event: ev.AttemptEnded) -> None:
        when = "so far" if event.early else f"attempt {event.attempt}"
        for check in (check for check in event.checks if check.failed):
            self._say(f"✗ {when}: {one_line(check.name)}  {_gist(check, 150)}", "yellow")

    def _say(self, text: str, style: str = "") -> None:
        self._console.print(Text(plain(text), style), soft_wrap=True)

    def _stream(self, text: str, *, thought: bool) -> None:
        if self._open_line != thought:
            self._end_line()
        if text:
            self._console.out(plain(text), style="dim" if thought else None, end="")
            self._open_line = thought
            self._streamed += "" if thought else text

    def _end_line(self) -> None:
        if self._open_line is not None:
            self._console.out("")
        self._open_line = None

    def _replied(self, event: ev.Replied) -> None:
        message = event.message
        if self._replay and self._open_line is None:
            self._stream(message.thought, thought=True)
            self._stream(message.text, thought=False)
        self._last_said = self._streamed.strip()
        self._arguments.update((call.id, call.arguments) for call in message.calls)

    def _tool_line(self, event: ev.ToolFinished) -> None:
        call = one_line(call_text(event.name, self._arguments.pop(event.call, {})), 80)
        mark, style = ("●", "cyan") if event.status == "ok" else ("✗", "red")
        line = Text.assemble((f"{mark} {call}", style), (f" → {one_line(event.result)}", "dim"))
        self._console.print(line, soft_wrap=True)

    def _outcome(self, outcome: ev.Outcome) -> None:
        if outcome.answer is not None:
            one_place = self._replay or _same_file(self._stdout, self._console.file)
            if not (one_place and self._last_said == outcome.answer.strip()):
                print(plain(outcome.answer), file=self._stdout, flush=True)
        if others := [check for check in outcome.checks if not evidence_of([check])]:
            self._console.print(_checks_table(others))
        if evidence := evidence_of(outcome.checks):
            for line in evidence.lines():
                self._say(line, "yellow")
            self._say(
                f"{evidence.command}: {', '.join(evidence.shown)}",
                "red" if evidence.is_unmet else "green",
            )
        for note in outcome.notes:
            self._say(f"Note: {note}", "yellow")
        if outcome.detail and not (evidence and outcome.reason == "review"):
            self._say(outcome.detail)
        for line in _ways_on(outcome):
            self._say(line)
        status = f"{outcome.status} ({outcome.reason})" if outcome.reason else outcome.status
        figures = f"  {spent(outcome.usage)}, {outcome.seconds:.1f} s, run {outcome.run}"
        style = f"bold {STATUS_STYLES.get(outcome.status, 'yellow')}"
        self._console.print(Text.assemble((status, style), (figures, "dim")), soft_wrap=True)


def _same_file(first: IO[str], second: IO[str]) -> bool:
    """Whether both lead to one terminal or log, as after `2>&1`."""
    try:
        return os.path.sameopenfile(first.fileno(), second.fileno())
    except OSError:  # a stream in memory
        return False


def call_text(name: str, arguments: Json) -> str:
    return f"{name}({', '.join(f'{key}={as_json(value)}' for key, value in arguments.items())})"


def _checks_table(checks: Sequence[ev.CheckResult]) -> Table:
    table = Table("check", "result", "by", "evidence", box=None, pad_edge=False)
    for column in table.columns:
        column.overflow = "fold"
    for check in checks:
        if check.skipped:
            result = Text("not run", "dim")
        else:
            result = Text("passed", "green") if check.passed else Text("failed", "red")
        table.add_row(Text(one_line(check.name, 200)), result, check.by, Text(_gist(check, 250)))
    return table


def _gist(check: ev.CheckResult, room: int) -> str:
    """What a check found, in one line. A program says it last, and a judge first."""
    if evidence := evidence_of([check]):
        failing = (f"{each.test} {each.how}." for each in evidence.failures)
        return one_line(" ".join([*evidence.problems, *failing]) or ", ".join(evidence.shown), room)
    found = " | ".join(check.evidence) if check.passed else check.feedback
    if check.by == "program":
        found = _RULED_LINE.sub(" ", found)[-room:]
    return one_line(found, room)


def _ways_on(outcome: ev.Outcome) -> list[str]:
    run, lines = outcome.run, []
    for pending in outcome.pending:
        if pending.reason != "question":
            lines += [
                f"  {one_line(call_text(pending.tool, pending.arguments), 2000)}"
                if pending.tool
                else f"  untildone diff {run}",
                f"  untildone approve {run} {pending.id}",
                f"  untildone deny {run} {pending.id} --reason WHY",
            ]
    if outcome.reason in ("question", "stuck", "blocked"):
        lines.append(f'  untildone resume {run} "YOUR REPLY"')
    return lines


class _Bars:
    """Progress bars on a terminal, and a line for every tenth elsewhere."""

    def __init__(self) -> None:
        self._bar: bars.Progress | None = None
        self._label = ""
        self._tenth = -1

    def show(self, event: ev.Progress) -> None:
        if event.label != self._label or not event.total:
            self.close()
        self._label, label = event.label, plain(event.label)
        if not event.total:
            console().print(Text(label, "dim"), soft_wrap=True)
        elif console().is_terminal:
            if self._bar is None:
                self._bar = bars.Progress(
                    bars.TextColumn("{task.description}", markup=False),
                    bars.BarColumn(),
                    bars.TaskProgressColumn(),
                    bars.TimeRemainingColumn(),
                    console=console(),
                    redirect_stdout=False,
                )
                self._bar.add_task(label)
                self._bar.start()
            self._bar.update(self._bar.task_ids[0], completed=event.done, total=event.total)
        elif (tenth := event.done * 10 // event.total) != self._tenth:
            self._tenth = tenth
            console().out(f"{label}: {tenth * 10}%")

    def close(self) -> None:
        if self._bar:
            self._bar.stop()
        self._bar, self._label, self._tenth = None, "", -1
