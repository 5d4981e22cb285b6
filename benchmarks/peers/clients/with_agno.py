"""agno, with no database and no telemetry."""

import contextlib
from collections.abc import AsyncIterator

from agno.agent import Agent
from agno.models.openai.like import OpenAILike

from clients import INSTRUCTIONS, Add, Run


@contextlib.asynccontextmanager
async def agent(url: str, folder: str, add: Add) -> AsyncIterator[Run]:
    model = OpenAILike(id="scripted", base_url=url, api_key="none")
    worker = Agent(model=model, tools=[add], instructions=INSTRUCTIONS, telemetry=False)

    async def run(task: str) -> str:
        return "".join([event.content or "" async for event in worker.arun(task, stream=True)])

    yield run
