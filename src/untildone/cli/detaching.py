"""Handing a run to the cluster without following it."""

import asyncio
import sys

from untildone.cli.watching import json_lines
from untildone.core.errors import SetupError
from untildone.core.events import Event
from untildone.core.run import Job
from untildone.runtime import Runtime


def submit(runtime: Runtime, job: Job, *, json: bool) -> int:
    if runtime.dispatcher.local:
        raise SetupError(
            "--detach needs workers to do the work. Set UNTILDONE_DATABASE_URL and "
            "UNTILDONE_TEMPORAL_ADDRESS, and start `untildone worker`."
        )

    async def first_event() -> Event:
        handle = await runtime.start(job)
        await handle.dispatched()
        return (await runtime.journal.read(handle.run))[0]

    started = asyncio.run(first_event())
    if json:
        json_lines(sys.stdout)(started)
    else:
        print(started.run)
    return 0
