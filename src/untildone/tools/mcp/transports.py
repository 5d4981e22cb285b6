"""Reaching a server: as a child process that gets no model key, or over HTTP."""

import contextlib
import os
import re
from collections.abc import AsyncIterator, Mapping
from pathlib import Path
from typing import Any, TextIO

import httpx2
from dotenv import dotenv_values
from mcp.client.sse import sse_client
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client

from untildone.core.errors import SetupError
from untildone.tools.credentials import hide, holds_model_key
from untildone.tools.mcp.config import SECRET_NAME, Server

_SECRET_IN_TEXT = re.compile(r"://[^/:@]*:([^/@]+)@|(?:key|token|secret|password)=([^&\s]+)", re.I)
# Besides the few that the mcp package passes on, what npx and uvx need on a company's network.
_INHERITED = (
    *("LANG", "TMPDIR", "TZ", "SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS"),
    *("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy"),
)


@contextlib.asynccontextmanager
async def transport(server: Server, workspace: str | None, log: TextIO) -> AsyncIterator[Any]:
    server = server.expanded()
    async with contextlib.AsyncExitStack() as stack:
        if server.command:
            env = _environment(server, workspace)
            _guard_secrets(server, env)
            process = StdioServerParameters(
                command=server.command, args=list(server.args), env=env, cwd=server.cwd
            )
            yield await stack.enter_async_context(stdio_client(process, log))
            return
        _guard_secrets(server, server.headers)
        if server.type == "sse" or (not server.type and server.url.endswith("/sse")):
            yield await stack.enter_async_context(sse_client(server.url, server.headers))
            return

        async def note_refusal(response: httpx2.Response) -> None:
            if response.status_code in (401, 403):
                print(f"HTTP {response.status_code}. Check its headers.", file=log, flush=True)

        http = httpx2.AsyncClient(
            headers=server.headers,
            timeout=httpx2.Timeout(30, read=None),  # each call has its own limit
            event_hooks={"response": [note_refusal]},
        )
        await stack.enter_async_context(http)
        yield await stack.enter_async_context(streamable_http_client(server.url, http_client=http))


def _environment(server: Server, workspace: str | None) -> dict[str, str]:
    env = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    places = [os.path.realpath(server.cwd), *server.sources()]
    if workspace and any(Path(place).is_relative_to(workspace) for place in places):
        # Python would import a json.py that the worker left there, outside any sandbox.
        env["PYTHONSAFEPATH"] = "1"
    if server.env_file:
        if not os.path.isfile(server.env_file):
            raise SetupError(f"The MCP server {server.name} needs the file {server.env_file}.")
        filed = dotenv_values(server.env_file, encoding="utf-8-sig")
        env |= {name: value for name, value in filed.items() if value is not None}
    return env | server.env


def _guard_secrets(server: Server, named: Mapping[str, str]) -> None:
    for name, value in [*named.items(), ("url", server.url), *(("args", a) for a in server.args)]:
        if holds_model_key(value):
            raise SetupError(
                f"The MCP server {server.name} would get a model's key in {name}. "
                "Give it a key of its own."
            )
        if SECRET_NAME.search(name) and not os.path.exists(value):
            hide(value.rpartition(" ")[2])  # without a scheme such as Bearer
        for match in _SECRET_IN_TEXT.finditer(value):
            hide(match[1] or match[2])
