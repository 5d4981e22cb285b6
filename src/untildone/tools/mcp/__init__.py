"""The tools of MCP servers, from a config in the usual `mcpServers` form or an agent file."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Sequence
from pathlib import Path

from untildone.core.ending import together
from untildone.core.messages import Json
from untildone.core.protocols import Workspace as Workspace
from untildone.core.run import Run as Run
from untildone.core.tool import Tool, ToolSetContext, ToolSetSpec
from untildone.tools.configfile import read_config
from untildone.tools.extras import require_extra
from untildone.tools.mcp.config import read_servers


class McpServers:
    """Its spec names the file and holds nothing from it: any setting may be a secret."""

    needs_workspace = False

    def __init__(self, path: Path, sha256: str, config: Json) -> None:
        require_extra("mcp", "An MCP server", "mcp", "dotenv")
        self._servers = read_servers(path, config)
        self.spec = ToolSetSpec(
            file=str(path),
            hash=sha256,
            mcp=tuple(server.name for server in self._servers),
            sources={k: v for server in self._servers for k, v in server.sources().items()},
        )

    @classmethod
    def from_file(cls, name: str | os.PathLike[str]) -> "McpServers":
        return cls(*read_config(name))

    @contextlib.asynccontextmanager
    async def open(self, context: ToolSetContext) -> AsyncIterator[Sequence[Tool]]:
        from untildone.tools.mcp.adapter import as_tools
        from untildone.tools.mcp.connection import Connection

        connections = [
            Connection(each, context.run.state.permissions.workspace) for each in self._servers
        ]
        try:
            await together(connection.start() for connection in connections)
            yield as_tools(connections, context.beside)
        finally:
            await asyncio.gather(*(connection.close() for connection in connections))
