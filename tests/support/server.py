"""A real HTTP server whose model is scripted. It speaks chat completions, Responses and Messages.

    with ScriptedServer([call("add", a=2, b=3), "Five."]) as server:
        Agent(model="compatible:test", base_url=server.url)    # or openai:..., anthropic:...

A line of the script is text, a `call`, a list of calls, a `Say` or a `Raw`. The script may also be
a function, sync or async, of the request: a `Received`, which is the JSON body as a dict.
"""

import asyncio
import inspect
import json
import threading
from dataclasses import dataclass, field, replace

from aiohttp import web

from untildone.core.messages import ToolCall


@dataclass
class Say:
    text: str = ""
    calls: tuple = ()
    thought: str = ""
    tokens: tuple | None = None  # input and output; the server's by default
    finish: str = "stop"  # or "length", "refusal"
    delay: float = 0  # seconds before the first byte
    pace: float = 0  # seconds between events


@dataclass
class Raw:
    """These very bytes, or a list of chunks. Then the server ends the body, hangs or drops it."""

    body: str | bytes | list = ""
    status: int = 200
    headers: dict = field(default_factory=dict)
    then: str = "end"  # or "hang", "drop"
    pace: float = 0


def error(status, message, headers=None, **more):
    return Raw(json.dumps({"error": {"message": message, **more}}), status, headers or {})


class Received(dict):
    path = ""
    headers = {}

    @property
    def wire(self):
        return {"responses": "responses", "messages": "messages"}.get(
            self.path.partition("?")[0].rpartition("/")[2], "chat"
        )

    @property
    def text(self):
        """All that the model is shown, as JSON, to search in."""
        shown = [self.get(name) for name in ("system", "instructions", "messages", "input")]
        return json.dumps(shown, ensure_ascii=False)

    @property
    def tools(self):
        return [tool.get("function", tool)["name"] for tool in self.get("tools", ())]

    @property
    def results(self):
        """The tool results so far, as the protocol has them."""
        if self.wire == "responses":
            return [item["output"] for item in self["input"] if "output" in item]
        if self.wire == "chat":
            return [each["content"] for each in self["messages"] if each["role"] == "tool"]
        blocks = [block for each in self["messages"] for block in each["content"]]
        return [block["content"] for block in blocks if block["type"] == "tool_result"]

    @property
    def is_judge(self):
        formats = [self.get(name) for name in ("response_format", "text", "output_config")]
        return "success_criteria_met" in json.dumps(formats)


class ScriptedServer:
    def __init__(self, script, *, tokens=(100, 10), delay=0, keep=True, ssl=None):
        """`tokens=None` reports no usage. With `keep=False`, requests are only counted."""
        self.requests = []
        self.count = self.in_flight = self.most_in_flight = 0
        self.connections = set()
        self._script, self._tokens, self._delay = script, tokens, delay
        self._keep, self._ssl = keep, ssl
        self.pages = {}  # JSON for GET, by path

    def __enter__(self):
        ready = threading.Event()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._serve(ready)), daemon=True)
        self._thread.start()
        assert ready.wait(60), "the scripted server did not start"
        return self

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join()

    async def _serve(self, ready):
        self._loop, self._stop = asyncio.get_running_loop(), asyncio.Event()
        server = web.Server(self._handle, handler_cancellation=True, access_log=None)
        runner = web.ServerRunner(server, shutdown_timeout=0.01)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0, backlog=4096, ssl_context=self._ssl).start()
        self.port = runner.addresses[0][1]
        self.url = f"{'https' if self._ssl else 'http'}://127.0.0.1:{self.port}/v1"
        ready.set()
        await self._stop.wait()
        transports = [each.transport for each in server.connections if each.transport]
        await runner.cleanup()
        for transport in transports if self._ssl else ():
            transport.abort()  # TLS would wait for the client's goodbye

    async def _handle(self, http):
        if http.method != "POST":
            page = self.pages.get(http.path)
            return web.json_response(page) if page else web.Response(status=404)
        request = Received(json.loads(await http.content.read()))
        request.path, request.headers = http.raw_path, http.headers
        self.count += 1
        self.connections.add(http.transport and http.transport.get_extra_info("peername"))
        if self._keep:
            self.requests.append(request)
        self.in_flight += 1
        self.most_in_flight = max(self.most_in_flight, self.in_flight)
        try:
            return await _send(http, await self._answer(request, self.count))
        finally:
            self.in_flight -= 1

    async def _answer(self, request, number):
        if callable(self._script):
            try:
                line = self._script(request)
                line = await line if inspect.isawaitable(line) else line
            except Exception as failure:
                line = error(400, f"The script raised {failure!r}")
        elif number <= len(self._script):
            line = self._script[number - 1]
        else:
            line = error(400, f"The script's {len(self._script)} replies are used up.")
        if isinstance(line, Raw):
            return line
        if isinstance(line, str):
            line = Say(line)
        elif not isinstance(line, Say):
            line = Say(calls=[line] if isinstance(line, ToolCall) else line)
        if delay := line.delay or self._delay:
            await asyncio.sleep(delay)
        line = replace(line, tokens=line.tokens or self._tokens)
        chunks = stream_of(line, request.wire, number)
        return Raw(chunks if line.pace else "".join(chunks), pace=line.pace)


async def _send(http, raw):
    kind = "text/event-stream" if raw.status == 200 else "application/json"
    headers = {"Content-Type": kind, **raw.headers}
    chunks = raw.body if isinstance(raw.body, list) else [raw.body]
    chunks = [chunk.encode() if isinstance(chunk, str) else chunk for chunk in chunks]
    if len(chunks) == 1 and raw.then == "end":
        return web.Response(body=chunks[0], status=raw.status, headers=headers)
    response = web.StreamResponse(status=raw.status, headers=headers)
    await response.prepare(http)
    for chunk in chunks:
        await response.write(chunk)
        await asyncio.sleep(raw.pace)
    if raw.then == "hang":
        await asyncio.Event().wait()
    if raw.then == "drop":
        http.transport.close()
    return response


def stream_of(say, wire, number=1):
    """A reply as server-sent events, one string each."""
    calls = [
        (c.id or f"call_{number}_{n}", c.name, c.malformed or json.dumps(c.arguments))
        for n, c in enumerate(say.calls)
    ]
    if wire == "chat":
        return [*(f"data: {json.dumps(e)}\n\n" for e in _chat(say, calls)), "data: [DONE]\n\n"]
    events = (_responses if wire == "responses" else _messages)(say, calls, number)
    return [f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events]


def _pieces(text):
    size = max(len(text) // 3, 4)
    return [text[start : start + size] for start in range(0, len(text), size)]


def _chat(say, calls):
    def chunk(finish=None, **delta):
        choice = {"index": 0, "delta": delta, "finish_reason": finish}
        return {"id": "chatcmpl-1", "object": "chat.completion.chunk", "choices": [choice]}

    yield chunk(role="assistant", content="")
    yield from (chunk(reasoning_content=piece) for piece in _pieces(say.thought))
    yield from (chunk(content=piece) for piece in _pieces(say.text))
    for index, (id, name, arguments) in enumerate(calls):
        function = {"name": name, "arguments": ""}
        yield chunk(
            tool_calls=[{"index": index, "id": id, "type": "function", "function": function}]
        )
        for piece in _pieces(arguments):
            yield chunk(tool_calls=[{"index": index, "function": {"arguments": piece}}])
    usual = "tool_calls" if calls else "stop"
    yield chunk({"length": "length", "refusal": "content_filter"}.get(say.finish, usual))
    if say.tokens:
        usage = dict(zip(("prompt_tokens", "completion_tokens"), say.tokens, strict=True))
        yield {**chunk(), "choices": [], "usage": {**usage, "total_tokens": sum(say.tokens)}}


def _responses(say, calls, number):
    items, named = [], {"id": f"resp_{number}"}
    if say.thought:
        summary = [{"type": "summary_text", "text": say.thought}]
        item = {"type": "reasoning", "id": f"rs_{number}", "summary": summary}
        items.append(
            (
                {**item, "encrypted_content": f"sealed-{number}"},
                "reasoning_summary_text",
                say.thought,
            )
        )
    if say.text:
        part = {"type": "output_text", "text": say.text, "annotations": []}
        item = {"type": "message", "id": f"msg_{number}", "role": "assistant", "content": [part]}
        items.append(({**item, "status": "completed"}, "output_text", say.text))
    for id, name, arguments in calls:
        item = {"type": "function_call", "id": f"fc_{id}", "call_id": id, "name": name}
        items.append(({**item, "arguments": arguments}, "function_call_arguments", arguments))
    yield {"type": "response.created", "response": {**named, "status": "in_progress", "output": []}}
    for index, (item, kind, text) in enumerate(items):
        empty = {
            name: type(item[name])() for name in ("summary", "content", "arguments") if name in item
        }
        yield {"type": "response.output_item.added", "output_index": index, "item": item | empty}
        for piece in _pieces(text):
            yield {"type": f"response.{kind}.delta", "output_index": index, "delta": piece}
        yield {"type": "response.output_item.done", "output_index": index, "item": item}
    reason = {"length": "max_output_tokens", "refusal": "content_filter"}.get(say.finish)
    status = "incomplete" if reason else "completed"
    counts = say.tokens and (*say.tokens, sum(say.tokens))
    names = ("input_tokens", "output_tokens", "total_tokens")
    response = {
        **named,
        "status": status,
        "output": [item for item, _, _ in items],
        "incomplete_details": reason and {"reason": reason},
        "usage": counts and dict(zip(names, counts, strict=True)),
    }
    yield {"type": f"response.{status}", "response": response}


def _messages(say, calls, number):
    def deltas(kind, name, text):
        return [{"type": f"{kind}_delta", name: piece} for piece in _pieces(text)]

    blocks = []
    if say.thought:
        signed = {"type": "signature_delta", "signature": f"sealed-{number}"}
        start = {"type": "thinking", "thinking": "", "signature": ""}
        blocks.append((start, [*deltas("thinking", "thinking", say.thought), signed]))
    if say.text:
        blocks.append(({"type": "text", "text": ""}, deltas("text", "text", say.text)))
    for id, name, arguments in calls:
        start = {"type": "tool_use", "id": id, "name": name, "input": {}}
        blocks.append((start, deltas("input_json", "partial_json", arguments)))
    read, written = say.tokens or (0, 0)
    usage = {"input_tokens": read, "output_tokens": min(written, 1)}
    yield {"type": "message_start", "message": {"role": "assistant", "content": [], "usage": usage}}
    for index, (start, pieces) in enumerate(blocks):
        yield {"type": "content_block_start", "index": index, "content_block": start}
        yield from ({"type": "content_block_delta", "index": index, "delta": d} for d in pieces)
        yield {"type": "content_block_stop", "index": index}
    usual = "tool_use" if calls else "end_turn"
    reason = {"length": "max_tokens", "refusal": "refusal"}.get(say.finish, usual)
    yield {
        "type": "message_delta",
        "delta": {"stop_reason": reason},
        "usage": {"output_tokens": written},
    }
    yield {"type": "message_stop"}
