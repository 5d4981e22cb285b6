"""A server's tools and results as ours."""

import base64
import contextlib
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import mcp_types
import msgspec

from untildone.core.errors import SetupError, ToolError
from untildone.core.media import as_part
from untildone.core.messages import Json, Part
from untildone.core.text import as_json, did_you_mean, digest
from untildone.core.tool import Tool, ToolSetSpec
from untildone.tools.mcp.connection import Connection

Result: TypeAlias = str | list[Part]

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
_LONGEST_NAME = 64
_UNSHOWN = "[{} content, which cannot be shown]"


class Toolbox:
    """The servers' tools for one run. `update` changes `tools` in place."""

    def __init__(self, connections: Sequence[Connection], beside: Iterable[ToolSetSpec]) -> None:
        self.tools: list[Tool] = []
        self._connections = connections
        self._beside = {n for s in beside for n in BUILT_IN.get(s.set or "", [s.function or ""])}
        # A name stays with its tool for the whole run, since approvals and past calls go by it.
        self._names: dict[tuple[Connection, str], str] = {}
        for connection in connections:
            _require_chosen(connection)
        self.update()

    def update(self) -> None:
        offered = {
            (connection, each.name): each
            for connection in self._connections
            for each in connection.tools
            if connection.server.tools is None or each.name in connection.server.tools
        }
        self._name([key for key in offered if key not in self._names])
        self.tools[:] = [_tool(key[0], each, self._names[key]) for key, each in offered.items()]

    def _name(self, new: list[tuple[Connection, str]]) -> None:
        """Each keeps its name, unless another server's tool or one beside them has it too."""
        plain = {key: _plain(key[0].server.prefix + key[1]) for key in (*self._names, *new)}
        servers = Counter(name for _, name in {(key[0], name) for key, name in plain.items()})
        for key, name in plain.items():
            if servers[name] > 1 or name in self._beside:
                plain[key] = _plain(f"{key[0].server.name}_{key[1]}")
        taken = {*self._beside, *self._names.values()}
        # Of `notes.list` and `notes_list`, the one that needed no change keeps the name.
        for key in sorted(new, key=lambda key: plain[key] != key[0].server.prefix + key[1]):
            name = plain[key]
            if name in taken:
                name = f"{name[:55]}_{digest(key[0].server.name, key[1])[:4]}"
            self._names[key] = name
            taken.add(name)


def _require_chosen(connection: Connection) -> None:
    server, names = connection.server, [each.name for each in connection.tools]
    for wanted in server.tools or ():
        if wanted not in names:
            hint = did_you_mean(wanted, names) or f" It has: {', '.join(names)}."
            raise SetupError(f"The MCP server {server.name} has no tool {wanted!r}.{hint}")


def _plain(name: str) -> str:
    """A name that every provider takes."""
    plain = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    return plain if len(plain) <= _LONGEST_NAME else f"{plain[:55]}_{digest(name)[:8]}"


def _tool(connection: Connection, offered: mcp_types.Tool, name: str) -> Tool:
    async def call(**arguments: Any) -> Result:
        return _result(await connection.call(offered.name, arguments))

    def validate(arguments: Json) -> Json:
        """The rest is left to the server, as validators differ, above all in their patterns."""
        if missing := [n for n in offered.input_schema.get("required", ()) if n not in arguments]:
            raise ToolError(f"Bad arguments. Add {', '.join(missing)}, and call it again.")
        return arguments

    def covered(by: bool | tuple[str, ...]) -> bool:
        return by if isinstance(by, bool) else offered.name in by or "*" in by

    # A server's own hints, such as readOnlyHint, are claims. Only the user can waive a guard.
    return Tool(
        name,
        offered.description or offered.title or "",
        offered.input_schema,
        call,
        ask=not covered(connection.server.auto_approve),
        safe_to_repeat=covered(connection.server.safe_to_repeat),
        _validate=validate,
    )


def _result(result: mcp_types.CallToolResult) -> Result:
    parts = list(map(_part, result.content))
    data = result.structured_content
    if data is not None and not (parts and _is_repeated(data, parts)):
        parts.append(as_json(data))
    text = "\n".join(part for part in parts if isinstance(part, str))
    if result.is_error:
        raise ToolError(text or "The tool failed, and gave no reason.")
    return text if all(isinstance(part, str) for part in parts) else parts


def _is_repeated(data: object, parts: list[Part]) -> bool:
    """Most servers also give their data as text: whole, or one block for each item of a list."""
    texts = [part for part in parts if isinstance(part, str)]
    values: list[object] = list(texts)
    for place, text in enumerate(texts):
        with contextlib.suppress(ValueError, RecursionError):
            values[place] = msgspec.json.decode(text)
    # What is no object comes wrapped in one.
    inner = [data[k] for k in ("result", "content") if isinstance(data, dict) and [*data] == [k]]
    return any(each in (*values, *texts, values, texts) for each in (data, *inner))


def _part(block: mcp_types.ContentBlock) -> Part:
    match block:
        case mcp_types.TextContent():
            return block.text
        case mcp_types.ImageContent():
            return _decoded(block.data, block.mime_type, "document.pdf")
        case mcp_types.EmbeddedResource(resource=mcp_types.TextResourceContents() as resource):
            return resource.text
        case mcp_types.EmbeddedResource(resource=mcp_types.BlobResourceContents() as blob):
            return _decoded(blob.blob, blob.mime_type or "binary", blob.uri.rpartition("/")[2])
        case mcp_types.ResourceLink():
            return f"{block.name}: {block.uri}"
    return _UNSHOWN.format(block.type)


def _decoded(encoded: str, label: str, name: str) -> Part:
    """By its bytes, whatever its label says. Some servers send a whole data URL."""
    with contextlib.suppress(ValueError):
        data = base64.b64decode(encoded.rpartition(",")[2])
        if part := as_part(data, name):
            return part
        if label.startswith("text/"):
            return data.decode(errors="replace")
    return _UNSHOWN.format(label)
