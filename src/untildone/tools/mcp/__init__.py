"""The tools of MCP servers, from a config in the usual `mcpServers` form or an agent file."""

import asyncio
import contextlib
import json
import os
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from untildone.core.ending import together
from untildone.core.errors import SetupError
from untildone.core.messages import Json
from untildone.core.tool import Tool, ToolSetContext, ToolSetSpec
from untildone.tools.configfile import config_hash, read_config
from untildone.tools.extras import require_extra
from untildone.tools.mcp.config import read_servers

if TYPE_CHECKING:
    from untildone.tools.mcp.connection import Connection


@dataclass
class _Kept:
    users: int = 0
    # By workspace, since a server that lies in one is started differently.
    connections: "dict[str | None, list[Connection]]" = field(default_factory=dict)


class McpServers:
    """Its spec names the file and holds nothing from it: any setting may be a secret."""

    needs_workspace = False

    def __init__(self, path: Path | None, sha256: str, config: Json) -> None:
        require_extra("mcp", "An MCP server", "mcp", "dotenv")
        self._servers = read_servers(path, config)
        self._kept: dict[asyncio.AbstractEventLoop, _Kept] = {}
        self.spec = ToolSetSpec(
            file=str(path) if path else None,
            hash=sha256 or config_hash({each.name: each.identity() for each in self._servers}),
            mcp=tuple(server.name for server in self._servers),
            sources={k: v for server in self._servers for k, v in server.sources().items()},
        )

    @classmethod
    def from_file(cls, name: str | os.PathLike[str]) -> "McpServers":
        return cls(*read_config(name))

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> "McpServers":
        """As a file would hold it. Its paths start from the current folder."""
        try:
            copy = json.loads(json.dumps(dict(config), default=os.fspath))
        except (TypeError, ValueError, RecursionError):
            raise SetupError("An MCP config must hold only what JSON can, and paths.") from None
        return cls(None, "", copy)

    @contextlib.asynccontextmanager
    async def kept(self) -> AsyncIterator[None]:
        """Meanwhile the runs of this event loop share the servers, which start at the first."""
        loop = asyncio.get_running_loop()
        kept = self._kept.setdefault(loop, _Kept())
        kept.users += 1
        try:
            yield
        finally:
            kept.users -= 1
            if not kept.users:
                del self._kept[loop]
                await _close(each for group in kept.connections.values() for each in group)

    @contextlib.asynccontextmanager
    async def open(self, context: ToolSetContext) -> AsyncIterator[Sequence[Tool]]:
        """The list changes in place when a server's tools do."""
        from untildone.tools.mcp.adapter import Toolbox
        from untildone.tools.mcp.connection import Connection

        workspace = context.run.state.permissions.workspace
        connections = [Connection(each, workspace) for each in self._servers]
        async with contextlib.AsyncExitStack() as stack:
            if kept := self._kept.get(asyncio.get_running_loop()):
                await stack.enter_async_context(self.kept())  # the run may outlive the keeper
                connections = kept.connections.setdefault(workspace, connections)
            else:
                stack.push_async_callback(_close, connections)
            await together(connection.start() for connection in connections)
            toolbox = Toolbox(connections, context.beside)
            for connection in connections:
                connection.watchers.append(toolbox.update)
                stack.callback(connection.watchers.remove, toolbox.update)
            yield toolbox.tools


async def _close(connections: "Iterable[Connection]") -> None:
    await asyncio.gather(*(connection.close() for connection in connections))
