"""The commands that read the journal, and the one that prunes it."""

import json as jsonlib
import sys
import time
from collections.abc import Sequence
from datetime import datetime
from typing import Annotated, Literal

import msgspec
from cyclopts import Parameter, validators
from rich.text import Text

from untildone import models
from untildone.cli.options import Flag, JsonFlag
from untildone.cli.progress import STATUS_STYLES, ProgressView
from untildone.cli.terminal import console, one_line, spent
from untildone.cli.watch import json_lines
from untildone.core import events as ev
from untildone.core.errors import SetupError
from untildone.core.ledger import RunSummary
from untildone.core.state import RunState
from untildone.core.text import counted
from untildone.runtime import Runtime

Count = Annotated[int, Parameter(validator=validators.Number(gte=1, lte=10**9))]
Shown = Literal[
    "running", "passed", "answered", "failed", "waiting", "unmet", "stopped", "interrupted"
]


def runs(
    *,
    status: Shown | None = None,
    search: str | None = None,
    limit: Count = 20,
    json: JsonFlag = False,
) -> int:
    """List runs, the newest first.

    Args:
        status: Only those with this status.
        search: Only those with this text in the start of their task.
        limit: How many.
    """
    import asyncio

    from untildone.runtime import Runtime

    runtime = Runtime()
    found = asyncio.run(runtime.journal.runs(status=status, search=search, limit=limit))
    print_runs(runtime, found, json=json)
    return 0


def show(
    run: str, /, *, request: Count | None = None, follow: Flag = False, json: JsonFlag = False
) -> int:
    """Show what happened in a run.

    Args:
        run: Its id, or a unique start of it.
        request: Print the exact request of this step instead, as JSON.
        follow: Keep showing it until it ends or waits.
    """
    import asyncio

    from untildone.runtime import Runtime

    if request:
        asyncio.run(print_request(Runtime(), run, request))
    else:
        asyncio.run(print_run(Runtime(), run, follow=follow, json=json))
    return 0


def delete(
    *runs: str,
    older_than: Annotated[float | None, Parameter(validator=validators.Number(gte=0))] = None,
    force: Flag = False,
) -> int:
    """Delete runs from the journal, with their children, snapshots and copies.

    Args:
        runs: Their ids, or unique starts of them.
        older_than: Instead, every run that ended more than this many days ago.
        force: Also those whose copy has changes that were never applied.
    """
    import asyncio

    from untildone.core.errors import RunConflict, SetupError
    from untildone.runtime import Runtime
    from untildone.workspace import forget, is_unapplied

    if bool(runs) == (older_than is not None):
        raise SetupError("Name the runs to delete, or pass --older-than DAYS.")
    runtime = Runtime()

    async def remove() -> int:
        doomed = [await runtime.journal.find(run) for run in runs]
        if older_than is not None:
            cutoff = time.time() - older_than * 86_400
            old = await runtime.journal.runs(before=cutoff, limit=sys.maxsize)
            ended = (each for each in old if each.status not in ("running", "waiting"))
            doomed = [each.run for each in ended if each.updated < cutoff]
        for run in [] if force else list(doomed):
            if is_unapplied(await runtime.state(run)):
                warning = (
                    f"Run {run} has changes that were never applied. "
                    f"Take them with `untildone apply {run}`, or pass --force to lose them."
                )
                if runs:
                    raise RunConflict(f"Nothing was deleted. {warning}")
                print(f"Kept: {warning}", file=sys.stderr)
                doomed.remove(run)
        deleted = []
        try:
            for run in dict.fromkeys(doomed):
                deleted.append(await runtime.delete(run))
        finally:
            for folder in forget(*deleted):
                print(f"Kept the files that were set aside in {folder}", file=sys.stderr)
        return len(deleted)

    count = asyncio.run(remove())
    print(f"Deleted {counted(count, 'run')}.")
    return 0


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
        console().print(f"Its process is gone. Continue with: untildone resume {run}")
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
