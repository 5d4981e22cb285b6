"""LangGraph's prebuilt agent, with its SQLite checkpointer."""

import contextlib
import uuid
from collections.abc import AsyncIterator

from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

from clients import INSTRUCTIONS, MOST_STEPS, Add, Run


@contextlib.asynccontextmanager
async def agent(url: str, folder: str, add: Add) -> AsyncIterator[Run]:
    async def run(task: str) -> str:
        config = {"configurable": {"thread_id": uuid.uuid4().hex}, "recursion_limit": MOST_STEPS}
        events = graph.astream({"messages": [("user", task)]}, config, stream_mode="messages")
        return "".join([message.content async for message, _ in events if message.type != "tool"])

    async with AsyncSqliteSaver.from_conn_string(f"{folder}/checkpoints.sqlite") as saver:
        model = ChatOpenAI(model="scripted", base_url=url, api_key="none", streaming=True)
        graph = create_agent(model, [add], system_prompt=INSTRUCTIONS, checkpointer=saver)
        yield run
