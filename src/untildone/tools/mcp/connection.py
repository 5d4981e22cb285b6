"""One server's connection. After a death or a hang, the next call starts it afresh."""

import asyncio
import contextlib
import logging
import os
import re
import tempfile
from collections.abc import Callable
from typing import Any, TextIO

import mcp_types
from mcp import Client, MCPError
from mcp.client.subscriptions import ListenNotSupportedError, SubscriptionLost

from untildone.core.errors import SetupError, ToolError
from untildone.core.messages import Json
from untildone.tools.mcp.config import Server
from untildone.tools.mcp.schemas import adapted
from untildone.tools.mcp.transports import transport

START_SECONDS = 120.0  # npx and uvx may download it first
_MOST_TOOLS = 1_000
_LOG_TAIL = 600
_LISTING_PAUSE = 1.0  # against a server that reports changes without end
_TEXTS = ("name", "title", "description")
_URL_PATH = re.compile(r"(https?://)(?:[^/@\s]*@)?([^/?\s]+)[^\s'\"]*")
_IMPORT_HINT = (
    "\nA server in the workspace cannot import from its own folder, where the worker writes. "
    'If it must, protect those files and set PYTHONSAFEPATH to "" in its env.'
)

# The package logs tracebacks for what we report in a sentence.
for _logger in ("mcp", "client"):
    logging.getLogger(_logger).addHandler(logging.NullHandler())


class Connection:
    def __init__(self, server: Server, workspace: str | None) -> None:
        self.server = server
        self.tools: list[mcp_types.Tool] = []
        self.watchers: list[Callable[[], None]] = []  # called when `tools` has changed
        self._workspace = workspace
        self._stale = asyncio.Event()
        self._listing = asyncio.Lock()
        self._client: Client | None = None
        self._holder: asyncio.Task[None] | None = None
        self._closing = asyncio.Event()
        self._starting = asyncio.Lock()
        self._last_words = ""

    async def start(self) -> Client:
        async with self._starting:
            if self._client is None or self._closing.is_set():
                await self.close()
                self._closing = asyncio.Event()
                ready: asyncio.Future[Client] = asyncio.get_running_loop().create_future()
                self._holder = asyncio.create_task(self._hold(ready))
                return await ready
            return self._client

    async def call(self, tool: str, arguments: Json) -> mcp_types.CallToolResult:
        name, seconds = self.server.name, self.server.timeout
        try:
            client = await self.start()
        except SetupError as error:
            raise ToolError(str(error)) from None
        try:
            async with asyncio.timeout(seconds):
                result = await client.call_tool(tool, arguments)
        except TimeoutError:
            fault = f"did not answer within {seconds:g} s"
        except MCPError as error:
            if error.code != mcp_types.CONNECTION_CLOSED and "Session" not in error.message:
                raise ToolError(f"The MCP server {name} refused: {_cause(error)}") from None
            fault = "stopped during the call"
        else:
            await self._refresh(client)  # a call that adds tools must show them at the next step
            return result
        if self._client in (client, None):  # or another call has restarted it already
            await self.close()
        raise ToolError(
            f"The MCP server {name} {fault}. The call may or may not have taken effect. "
            f"The next call connects afresh.{self._last_words}"
        )

    async def close(self) -> None:
        if holder := self._holder:
            if self._client is None and not self._closing.is_set():
                holder.cancel()  # it is still starting
            self._closing.set()
            await asyncio.wait([holder])

    async def _hold(self, ready: "asyncio.Future[Client]") -> None:
        """The client must be entered and left in one task, and its failures cancel that task."""
        cause = "it was closed"
        with tempfile.TemporaryFile("a+", errors="replace") as log:
            try:
                async with asyncio.timeout(START_SECONDS) as limit:
                    async with self._new_client(log) as client, asyncio.TaskGroup() as group:
                        following = [group.create_task(self._subscribe(client))]
                        self._set_tools(await _all_tools(client))
                        following.append(group.create_task(self._follow(client)))
                        limit.reschedule(None)
                        self._client = client
                        ready.set_result(client)
                        await self._closing.wait()
                        for task in following:
                            task.cancel()
            except TimeoutError:
                cause = f"it did not answer within {START_SECONDS:g} s"
            except Exception as error:
                cause = _cause(error)
            finally:
                self._client, self._last_words = None, _tail(log)
                if not ready.done():
                    message = f"The MCP server {self.server.name} did not start: {cause}"
                    ready.set_exception(SetupError(f"{message.rstrip('.')}.{self._last_words}"))

    def _new_client(self, log: TextIO) -> Client:
        async def on_message(message: object) -> None:
            if isinstance(message, mcp_types.ToolListChangedNotification):
                self._stale.set()

        return Client(
            transport(self.server, self._workspace, log),
            message_handler=on_message,
            middleware=[_adapt_listing],
            validate_tool_results=False,  # the call has had its effect, and a model reads any shape
            cache=None,
        )

    async def _subscribe(self, client: Client) -> None:
        """From the protocol of 2026 on, a server reports changes only to those who ask."""
        if (tools := client.server_capabilities.tools) and tools.list_changed:
            with contextlib.suppress(ListenNotSupportedError, SubscriptionLost, MCPError):
                async with client.listen(tools_list_changed=True) as changes:
                    async for _ in changes:
                        self._stale.set()

    async def _follow(self, client: Client) -> None:
        while await self._stale.wait():
            await self._refresh(client)
            await asyncio.sleep(_LISTING_PAUSE)

    async def _refresh(self, client: Client) -> None:
        async with self._listing:
            if self._stale.is_set():
                self._stale.clear()
                with contextlib.suppress(Exception):  # the old list serves, and calls report faults
                    async with asyncio.timeout(self.server.timeout):
                        self._set_tools(await _all_tools(client))

    def _set_tools(self, tools: list[mcp_types.Tool]) -> None:
        if tools != self.tools:
            self.tools = tools
            for watcher in self.watchers:
                watcher()


async def _adapt_listing(message: Any, call_next: Any) -> Any:
    """Before the client reads it, as it refuses a whole list for one odd entry."""
    result = await call_next(message)
    if message.method != "tools/list" or not isinstance(result.get("tools"), list):
        return result
    tools = [
        {key: each[key] for key in _TEXTS if isinstance(each.get(key), str)}
        | {"inputSchema": adapted(each.get("inputSchema"))}
        for each in result["tools"][: _MOST_TOOLS + 1]
        if isinstance(each, dict) and isinstance(each.get("name"), str) and each["name"]
    ]
    return result | {"tools": tools}


async def _all_tools(client: Client) -> list[mcp_types.Tool]:
    if client.server_capabilities.tools is None:
        return []
    listing = await client.list_tools()
    tools = list(listing.tools)
    while listing.next_cursor and len(tools) <= _MOST_TOOLS:
        listing = await client.list_tools(cursor=listing.next_cursor)
        tools += listing.tools
    if len(tools) > _MOST_TOOLS:
        raise SetupError(f"It has more than {_MOST_TOOLS:,} tools.")
    return tools


def _cause(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, FileNotFoundError):
        return f"{error.filename} was not found. Install it, or give its full path."
    # Hosted servers carry their token in the address.
    return _URL_PATH.sub(r"\1\2", str(error)) or type(error).__name__


def _tail(log: TextIO) -> str:
    with contextlib.suppress(OSError):
        size = os.fstat(log.fileno()).st_size
        lines = os.pread(log.fileno(), _LOG_TAIL, max(0, size - _LOG_TAIL)).splitlines()
        # A line that is cut could hold the half of a secret, which would not be recognised.
        if tail := b"\n".join(lines[size > _LOG_TAIL :]).decode(errors="replace").strip():
            return f" Its last output:\n{tail}{_IMPORT_HINT if 'No module named' in tail else ''}"
    return ""
