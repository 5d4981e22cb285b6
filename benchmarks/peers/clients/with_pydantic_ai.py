"""pydantic-ai, which stores nothing."""

import contextlib
from collections.abc import AsyncIterator

from pydantic_ai import Agent, UsageLimits
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from clients import INSTRUCTIONS, MOST_STEPS, Add, Run


@contextlib.asynccontextmanager
async def agent(url: str, folder: str, add: Add) -> AsyncIterator[Run]:
    model = OpenAIChatModel("scripted", provider=OpenAIProvider(base_url=url, api_key="none"))
    worker = Agent(model, tools=[add], instructions=INSTRUCTIONS)

    async def listen(context: object, events: AsyncIterator[object]) -> None:
        async for _ in events:
            pass

    async def run(task: str) -> str:
        limits = UsageLimits(request_limit=MOST_STEPS)
        return (await worker.run(task, usage_limits=limits, event_stream_handler=listen)).output

    yield run
