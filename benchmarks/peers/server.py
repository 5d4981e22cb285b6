"""A scripted chat-completions server. It prints its port, and `/counts` gives and resets its tally.

The task says what to do: "steps=N" is N - 1 calls of `add` and then an answer, and "tokens=N" is an
answer of N chunks at a steady pace.
"""

import asyncio
import re
import socket
from collections import Counter
from typing import Any

import msgspec
from aiohttp import web

PACE_SECONDS = 0.004
counts: Counter[str] = Counter()


def chunk(delta: dict[str, Any] | None, finish: str | None = None, **more: Any) -> bytes:
    choices = [] if delta is None else [{"index": 0, "delta": delta, "finish_reason": finish}]
    body = {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "scripted"}
    return b"data: %b\n\n" % msgspec.json.encode({**body, "choices": choices, **more})


def call_of_add(number: int) -> list[bytes]:
    opening = {"id": f"call_{number}", "type": "function", "function": {"name": "add"}}
    pieces = [{"function": {"arguments": piece}} for piece in (f'{{"a": {number},', ' "b": 1}')]
    calls = [chunk({"tool_calls": [{"index": 0, **each}]}) for each in (opening, *pieces)]
    return [*calls, chunk({}, "tool_calls")]


async def complete(request: web.Request) -> web.StreamResponse:
    raw = await request.read()
    body = msgspec.json.decode(raw)
    task = next(str(each["content"]) for each in body["messages"] if each["role"] == "user")
    kind, size = re.findall(r"(steps|tokens)=(\d+)", task)[0]
    results = [each["content"] for each in body["messages"] if each["role"] == "tool"]
    if not body.get("stream") or (results and str(results[-1]) != str(len(results))):
        raise web.HTTPBadRequest(text="The request does not stream, or lacks a tool's result.")
    counts.update(requests=1, bytes=len(raw))
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    await response.write(chunk({"role": "assistant"}))
    if kind == "steps" and len(results) + 1 < int(size):
        chunks = call_of_add(len(results))
    else:
        for _ in range(int(size) if kind == "tokens" else 0):
            await response.write(chunk({"content": "word "}))
            await asyncio.sleep(PACE_SECONDS)
        chunks = [chunk({"content": "done"}), chunk({}, "stop")]
    tokens = len(raw) // 4
    usage = {"prompt_tokens": tokens, "completion_tokens": 9, "total_tokens": tokens + 9}
    await response.write_eof(b"".join([*chunks, chunk(None, usage=usage), b"data: [DONE]\n\n"]))
    return response


async def tally(request: web.Request) -> web.Response:
    response = web.json_response(counts)
    counts.clear()
    return response


if __name__ == "__main__":
    app = web.Application(client_max_size=2**26)
    app.add_routes([web.post("/v1/chat/completions", complete), web.get("/counts", tally)])
    listener = socket.create_server(("127.0.0.1", 0), backlog=4096)
    print(listener.getsockname()[1], flush=True)
    web.run_app(app, sock=listener, backlog=4096, print=None, access_log=None)
