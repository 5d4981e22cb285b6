"""A run's events as server-sent events.

FastAPI's own stream passes each item through three tasks. With many listeners, that takes the
time that the runs need.
"""

import asyncio
import contextlib
from collections.abc import AsyncGenerator

from starlette.responses import StreamingResponse
from starlette.types import Send

from untildone.core import codec
from untildone.core.errors import UntildoneError
from untildone.core.events import Event, Live

PING_SECONDS = 15.0  # a proxy closes a connection that stays silent


class EventStream(StreamingResponse):
    media_type = "text/event-stream"

    def __init__(self, events: AsyncGenerator[Event, None]) -> None:
        super().__init__((), headers={"X-Accel-Buffering": "no"})
        self._events = events

    async def stream_response(self, send: Send) -> None:
        async def write(body: bytes) -> None:
            await send({"type": "http.response.body", "body": body, "more_body": bool(body)})

        async def ping() -> None:
            while True:
                await asyncio.sleep(PING_SECONDS)
                await write(b": ping\n\n")

        status, headers = self.status_code, self.raw_headers
        await send({"type": "http.response.start", "status": status, "headers": headers})
        pinging = asyncio.create_task(ping())
        try:
            with contextlib.suppress(UntildoneError):  # a listener that comes again is told why
                async for event in self._events:
                    await write(_frame(event))
        finally:
            pinging.cancel()
            await self._events.aclose()
        await write(b"")


def _frame(event: Event) -> bytes:
    data = b"data: %b\n" % codec.encode(codec.cleaned(event))
    return data + (b"\n" if isinstance(event, Live) else b"id: %d\n\n" % event.seq)
