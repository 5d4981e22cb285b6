"""The commands that read the journal, and the one that prunes it."""

import sys
import time
from typing import Annotated, Literal

from cyclopts import Parameter, validators

from untildone.cli.options import Flag, JsonFlag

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

    from untildone.cli.listing import print_runs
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
        follow: Keep showing it until it comes to rest.
    """
    import asyncio

    from untildone.cli.listing import print_request, print_run
    from untildone.runtime import Runtime

    if request:
        asyncio.run(print_request(Runtime(), run, request))
    else:
        asyncio.run(print_run(Runtime(), run, follow=follow, json=json))
    return 0


def delete(
    *runs: str,
    older_than: Annotated[float | None, Parameter(validator=validators.Number(gte=0))] = None,
) -> int:
    """Delete runs from the journal, with their children and snapshots.

    Args:
        runs: Their ids, or unique starts of them.
        older_than: Instead, every run that ended more than this many days ago.
    """
    import asyncio

    from untildone.core.errors import SetupError
    from untildone.runtime import Runtime
    from untildone.workspace import forget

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
        deleted = []
        try:
            for run in dict.fromkeys(doomed):
                deleted.append(await runtime.delete(run))
        finally:
            forget(*deleted)
        return len(deleted)

    count = asyncio.run(remove())
    print(f"Deleted {count} run{'s' * (count != 1)}.")
    return 0
