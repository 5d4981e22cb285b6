"""A server's tools and results as ours."""

import base64
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import mcp_types

from untildone.core.errors import SetupError, ToolError
from untildone.core.messages import Image
from untildone.core.text import as_json, did_you_mean, digest
from untildone.core.tool import Tool, ToolSetSpec
from untildone.tools.mcp.connection import Connection

Result: TypeAlias = str | list[str | Image]

# Popular servers use some of these names too.
BUILT_IN = {
    "files": (
        *(f"{s}_file" for s in ("read", "write", "append", "edit", "copy")),
        "list_files",
        "search_files",
    ),
    "python": ("run_python",),
    "shell": ("shell",),
    "ask_user": ("ask_user",),
    "web": ("fetch_page", "web_search", "wikipedia"),
    "browser": tuple(
        f"browser_{s}" for s in ("open", "read", "back", "screenshot", "click", "type")
    ),
    "notify": ("notify",),
    "plan": ("update_plan",),
}
_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_LONGEST_NAME = 64


def as_tools(connections: Sequence[Connection], beside: Iterable[ToolSetSpec]) -> list[Tool]:
    """Each keeps its name, unless another server's tool or one `beside` them has it too."""
    offered = [(connection, each) for connection in connections for each in _chosen(connection)]
    uses = Counter(_plain(connection.server.prefix + each.name) for connection, each in offered)
    for spec in beside:
        uses.update(BUILT_IN.get(spec.set or "", [spec.function or ""]))
    tools = []
    for connection, each in offered:
        name = _plain(connection.server.prefix + each.name)
        if uses[name] > 1:
            name = _plain(f"{connection.server.name}_{each.name}")
        tools.append(_tool(connection, each, name))
    return tools


def _chosen(connection: Connection) -> list[mcp_types.Tool]:
    server, names = connection.server, [each.name for each in connection.tools]
    for wanted in server.tools or ():
        if wanted not in names:
            hint = did_you_mean(wanted, names) or f" It has: {', '.join(names)}."
            raise SetupError(f"The MCP server {server.name} has no tool {wanted!r}.{hint}")
    return [each for each in connection.tools if server.tools is None or each.name in server.tools]


def _plain(name: str) -> str:
    """A name that every provider takes."""
    plain = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    return plain if len(plain) <= _LONGEST_NAME else f"{plain[:55]}_{digest(name)[:8]}"


def _tool(connection: Connection, offered: mcp_types.Tool, name: str) -> Tool:
    async def call(**arguments: Any) -> Result:
        return _result(await connection.call(offered.name, arguments))

    def covered(by: bool | tuple[str, ...]) -> bool:
        return by if isinstance(by, bool) else offered.name in by or "*" in by

    # A server's own hints, such as readOnlyHint, are claims. Only the user can waive a guard.
    return Tool(
        name,
        offered.description or offered.title or "",
        {"type": "object", "properties": {}, **offered.input_schema},
        call,
        ask=not covered(connection.server.auto_approve),
        safe_to_repeat=covered(connection.server.safe_to_repeat),
    )


def _result(result: mcp_types.CallToolResult) -> Result:
    parts = list(map(_part, result.content))
    if not parts and result.structured_content is not None:
        parts = [as_json(result.structured_content)]
    text = "\n".join(part for part in parts if isinstance(part, str))
    if result.is_error:
        raise ToolError(text or "The tool failed, and gave no reason.")
    return parts if any(isinstance(part, Image) for part in parts) else text


def _part(block: mcp_types.ContentBlock) -> str | Image:
    match block:
        case mcp_types.TextContent():
            return block.text
        case mcp_types.ImageContent() if block.mime_type in _IMAGE_TYPES:
            return Image(base64.b64decode(block.data), block.mime_type)
        case mcp_types.EmbeddedResource(resource=mcp_types.TextResourceContents() as resource):
            return resource.text
        case mcp_types.ResourceLink():
            return f"{block.name}: {block.uri}"
    return f"[{block.type} content, which cannot be shown]"
