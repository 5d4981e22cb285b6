"""Stored runs on standard output."""

import json as jsonlib
import sys
from collections.abc import Sequence
from datetime import datetime

import msgspec
from rich.text import Text

from untildone import models
from untildone.cli.progress import STATUS_STYLES, ProgressView
from untildone.cli.terminal import console, one_line, spent
from untildone.cli.watching import json_lines
from untildone.core import events as ev
from untildone.core.errors import SetupError
from untildone.core.ledger import RunSummary
from untildone.core.state import RunState
from untildone.runtime import Runtime


def print_runs(runtime: Runtime, summaries: Sequence[RunSummary], *, json: bool) -> None:
    if not summaries and not json:
        console().print('No runs. Start one with: untildone run "TASK"')
    for summary in summaries:
        if json:
            row = msgspec.to_builtins(summary)
            fields = ("run", "kind", "task", "status", "reason", "usage", "started", "updated")
            print(jsonlib.dumps({"type": "run", **{name: row[name] for name in fields}}))
            continue
        status = f"{summary.status} ({summary.reason})" if summary.reason else summary.status
        if summary.status == "running" and runtime.is_abandoned(summary.run):
            status = "crashed (resume)"
        line = Text.assemble(
            f"{summary.run}  ",
            (f"{datetime.fromtimestamp(summary.started):%Y-%m-%d %H:%M}  ", "dim"),
            (f"{status:<18}  ", STATUS_STYLES.get(summary.status, "yellow")),
            f"{one_line(summary.task, 50):<50}  ",
            (spent(summary.usage), "dim"),
        )
        console(errors=False).print(line, soft_wrap=True)


async def print_run(runtime: Runtime, prefix: str, *, follow: bool, json: bool) -> None:
    run = await runtime.journal.find(prefix)
    show = json_lines(sys.stdout) if json else ProgressView(replay=True)
    events = await runtime.journal.read(run)
    for event in events:
        show(event)
        if isinstance(event, ev.ChildStarted) and not json:
            console(errors=False).out(f"· child run {event.child}", style="dim")
    if isinstance(events[-1], ev.Outcome):
        return
    if runtime.is_abandoned(RunState(events[:1]).root):
        console().print(f"Its process is gone. Go on with: untildone resume {run}")
    elif follow:
        async for event in runtime.follow(run, events[-1].seq):
            show(event)
    else:
        console().print("It is still running. Add --follow to stay with it.")


async def print_request(runtime: Runtime, prefix: str, step: int) -> None:
    """Requests are not stored: each is a function of the events before its reply."""
    events = await runtime.journal.read(await runtime.journal.find(prefix))
    replies = [event for event in events if isinstance(event, ev.Replied)]
    if step > len(replies):
        raise SetupError(f"There is no step {step}: the run has made {len(replies)} of its own.")
    reply = replies[step - 1]
    talk = RunState(events[: reply.seq - 1]).conversation
    assert talk.setup is not None
    body = models.exact_request(talk.setup.model, talk.request(), reply.protocol)
    print(jsonlib.dumps(body, indent=2))
