"""The least that any client must do. It validates nothing and stores nothing."""

import contextlib
from collections.abc import AsyncIterator
from typing import Any

import aiohttp
from msgspec import json

from clients import INSTRUCTIONS, Add, Run

NUMBERS = {"type": "object", "properties": {"a": {"type": "integer"}, "b": {"type": "integer"}}}
TOOLS = [{"type": "function", "function": {"name": "add", "parameters": NUMBERS}}]


@contextlib.asynccontextmanager
async def agent(url: str, folder: str, add: Add) -> AsyncIterator[Run]:
    async def reply(messages: list[Any]) -> tuple[str, dict[str, Any]]:
        body = json.encode({"model": "m", "messages": messages, "tools": TOOLS, "stream": True})
        text, call = "", {}
        async with session.post(f"{url}/chat/completions", data=body) as response:
            async for line in response.content:
                for choice in json.decode(line[6:])["choices"] if line[6:7] == b"{" else ():
                    text += choice["delta"].get("content", "")
                    for piece in choice["delta"].get("tool_calls", ()):
                        call = call or {**piece, "function": {"name": "add", "arguments": ""}}
                        call["function"]["arguments"] += piece["function"].get("arguments", "")
        return text, call

    async def run(task: str) -> str:
        messages: list[Any] = [
            {"role": "system", "content": INSTRUCTIONS},
            {"role": "user", "content": task},
        ]
        while True:
            text, call = await reply(messages)
            if not call:
                return text
            result = await add(**json.decode(call["function"]["arguments"]))
            messages.append({"role": "assistant", "tool_calls": [call]})
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": str(result)})

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        yield run
