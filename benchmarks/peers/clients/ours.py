"""untildone with its defaults, the SQLite journal among them."""

import contextlib
import os
from collections.abc import AsyncIterator

from clients import MOST_STEPS, Add, Run
from untildone import Agent, Budget, tool


@contextlib.asynccontextmanager
async def agent(url: str, folder: str, add: Add, *, safe: bool = True) -> AsyncIterator[Run]:
    os.environ["UNTILDONE_HOME"] = folder
    worker = Agent("compatible:scripted", [tool(add, safe_to_repeat=safe)], base_url=url)

    async def run(task: str) -> str:
        async for event in worker.stream(task, budget=Budget(steps=MOST_STEPS)):
            last = event
        return last.answer or last.detail

    yield run
