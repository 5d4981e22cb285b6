"""The tools of MCP servers, from a config in the usual `mcpServers` form or an agent file."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Sequence
from pathlib import Path

from untildone.core.ending import together
from untildone.core.messages import Json
from untildone.core.protocols import Workspace
from untildone.core.run import Run
from untildone.core.tool import Tool
from untildone.tools.configfile import read_config
from untildone.tools.extras import require_extra
from untildone.tools.mcp.config import read_servers


class McpServers:
    """The recipe names the file and holds nothing from it: any setting may be a secret."""

    needs_workspace = False

    def __init__(self, path: Path, sha256: str, config: Json) -> None:
        require_extra("mcp", "An MCP server", "mcp", "dotenv")
        self._servers = read_servers(path, config)
        self.recipe: Json = {
            "mcp": [server.name for server in self._servers],
            "file": str(path),
            "hash": sha256,
            "sources": {k: v for server in self._servers for k, v in server.sources().items()},
        }

    @classmethod
    def from_file(cls, name: str | os.PathLike[str]) -> "McpServers":
        return cls(*read_config(name))

    @classmethod
    def revive(cls, recipe: Json) -> "McpServers":
        return cls.from_file(recipe["file"])

    @contextlib.asynccontextmanager
    async def open(self, run: Run, workspace: Workspace | None) -> AsyncIterator[Sequence[Tool]]:
        from untildone.tools.mcp.adapting import as_tools
        from untildone.tools.mcp.connection import Connection

        connections = [Connection(each, run.state.permissions.workspace) for each in self._servers]
        try:
            await together(connection.start() for connection in connections)
            yield as_tools(connections, run.state.recipe.get("tools", ()))
        finally:
            await asyncio.gather(*(connection.close() for connection in connections))
