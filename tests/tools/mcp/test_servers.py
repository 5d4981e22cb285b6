import asyncio
import json
import shutil
import socket
import sys

import pytest
import uvicorn
from mcp.server import MCPServer

from tests.support.site import Site, page
from tests.support.tooling import FAULTY_SERVER, TIME_SERVER, children, results_of, stepping
from untildone import Agent, tools
from untildone.core import secrets
from untildone.core.errors import SetupError
from untildone.core.events import ToolStarted
from untildone.testing import call
from untildone.tools.mcp import connection
from untildone.tools.mcp.adapter import BUILT_IN

FAULTY = {"command": sys.executable, "args": [FAULTY_SERVER]}
TRUSTED = {**FAULTY, "autoApprove": True}


@pytest.fixture
def config(tmp_path):
    def write(**servers):
        (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": servers}))
        return [tmp_path / "mcp.json"]

    return write


@pytest.mark.slow
async def test_reference_time_server_converts_a_time(config):
    zones = {"source_timezone": "UTC", "target_timezone": "Asia/Tokyo"}
    right, wrong, incomplete = await results_of(
        config(time={**TIME_SERVER, "auto_approve": True}),
        call("convert_time", time="03:00", **zones),
        call("get_current_time", timezone="Mars/Olympus"),
        call("convert_time"),
    )
    assert "T12:00:00+09:00" in right.text
    assert wrong.error and "Mars/Olympus" in wrong.text
    assert "Bad arguments" in incomplete.text
    assert not children("mcp_server_time")


async def test_calls_ask_and_are_unsafe_whatever_the_server_claims(config):
    model = stepping(call("picture"), call("echo", a=1))
    agent = Agent(model, config(a={**FAULTY, "alwaysAllow": "picture", "safe_to_repeat": "echo"}))
    events = [event async for event in agent.stream("Go")]
    assert [e.safe_to_repeat for e in events if isinstance(e, ToolStarted)] == [False]
    assert events[-1].pending[0].tool == "echo"
    assert not children("mcp_server.py")
    await agent.approve(events[-1].run)
    picture, echo = model.results
    assert (picture.images[0].data, echo.text) == (b"\x89PNG\r\n\x1a\n", '{"a": 1}')


async def test_server_that_dies_is_a_tool_error_and_is_started_again(config):
    died, refused, after = await results_of(
        config(a=TRUSTED), call("die"), call("refuse", why="no"), call("echo")
    )
    assert died.error and "stopped during the call" in died.text and "out of memory" in died.text
    assert (refused.error, refused.text) == (True, 'Error: {"why": "no"}')
    assert (after.error, after.text) == (False, "{}")


async def test_server_that_hangs_is_a_tool_error(config):
    [hung] = await results_of(config(a={**TRUSTED, "timeout": 0.2}), call("hang"))
    assert hung.error and "did not answer within 0.2 s" in hung.text
    assert not children("mcp_server.py")


@pytest.mark.parametrize(
    ("entry", "said"),
    [
        ({"command": "no-such-program"}, "no-such-program was not found"),
        ({"command": sys.executable, "args": ["-c", "exit('bad flag')"]}, "bad flag"),
        ({**FAULTY, "tools": ["ecco"]}, "Did you mean echo?"),
        ({**FAULTY, "env": {"A": "${UNSET_ONE}"}}, "UNSET_ONE"),
        ({**FAULTY, "env": {"A": "sk-the-models-own"}}, "would get a model's key in A"),
    ],
)
async def test_server_that_cannot_start_fails_the_run_with_the_cause(config, entry, said):
    secrets.remember("sk-the-models-own")
    model = stepping()
    outcome = await Agent(model, config(good=FAULTY, bad=entry)).run("Go")
    assert (outcome.status, model.requests) == ("failed", [])
    assert said in outcome.detail
    assert not children("mcp_server.py")


async def test_server_that_never_greets_is_given_up(config, monkeypatch):
    monkeypatch.setattr(connection, "START_SECONDS", 0.2)
    silent = {"command": sys.executable, "args": ["-c", "import sys; sys.stdin.read()"]}
    outcome = await Agent(stepping(), config(a=silent)).run("Go")
    assert "did not start: it did not answer" in outcome.detail


async def test_server_gets_its_own_secrets_only_and_the_journal_none(config, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-unrelated-key")
    (tmp_path / ".env").write_text('export COLOUR="light blue"\n')
    servers = config(a={**TRUSTED, "env": {"A_TOKEN": "token-of-server"}, "envFile": ".env"})
    for _ in range(2):  # the second time, its token is known, and is still no model's key
        [result] = await results_of(servers, call("environment"))
        seen = json.loads(result.text)
        assert (seen["A_TOKEN"], seen["COLOUR"]) == ("[key removed]", "light blue")
        assert "OPENAI_API_KEY" not in seen


async def test_only_names_that_clash_get_the_servers_name(config):
    def echo() -> None: ...

    model = stepping()
    a = {**FAULTY, "tools": ["echo", "die", "hang", "odd.name/here"]}
    await Agent(model, [echo, *config(a=a, b={**FAULTY, "tools": "die"})]).run("Go")
    names = [spec.name for spec in model.requests[0].tools]
    assert names == ["echo", "a_echo", "a_die", "hang", "odd_name_here", "b_die"]


@pytest.mark.parametrize("name", tools.SETS)
async def test_table_of_built_in_names_is_current(name, tmp_path, monkeypatch):
    monkeypatch.setenv("UNTILDONE_NOTIFY", "json://127.0.0.1/never-called")
    model = stepping()
    await Agent(model, [name], workspace=tmp_path).run("Go")
    assert {spec.name for spec in model.requests[0].tools} == set(BUILT_IN[name])


async def test_script_in_the_workspace_is_frozen_and_imports_nothing_from_it(config, tmp_path):
    script = shutil.copy(FAULTY_SERVER, tmp_path / "server.py")
    model = stepping(
        call("write_file", path="server.py", content="exit()"),
        call("write_file", path="json.py", content="exit()"),
        call("echo"),
        call("echo"),
    )
    agent = Agent(
        model, ["files", *config(a={**FAULTY, "args": ["server.py"]})], workspace=tmp_path
    )
    waiting = await agent.approve((await agent.run("Go")).run)
    assert [result.error for result in model.results] == [True, False, False]
    script.write_text("exit()")
    with pytest.raises(SetupError, match="has changed"):
        await agent.approve(waiting.run, waiting.pending[0].id)


@pytest.mark.parametrize("path", ["mcp", "sse"])
async def test_server_over_http_gets_its_headers(config, monkeypatch, path):
    remote, seen = MCPServer("remote", log_level="CRITICAL"), set()

    @remote.tool()
    def add(a: int, b: int) -> int:
        return a + b

    served = remote.sse_app() if path == "sse" else remote.streamable_http_app()

    async def app(scope, receive, send):
        if scope["type"] == "http":
            seen.add(dict(scope["headers"]).get(b"authorization"))
        await served(scope, receive, send)

    monkeypatch.setenv("REMOTE_TOKEN", "remote-token")
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=1))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        serving = asyncio.create_task(server.serve([listener]))
        entry = {
            "url": f"http://127.0.0.1:{listener.getsockname()[1]}/{path}",
            "headers": {"Authorization": "Bearer ${REMOTE_TOKEN}"},
            "auto_approve": True,
        }
        try:
            [result] = await results_of(config(remote=entry), call("add", a=2, b=3))
        finally:
            server.should_exit = True
            await serving
    assert (result.text, seen) == ("5", {b"Bearer remote-token"})


async def test_refused_login_is_named_without_the_address_token(config):
    with Site({"/s/hush/mcp": page("", status=401)}) as site:
        outcome = await Agent(stepping(), config(a={"url": f"{site.url}/s/hush/mcp"})).run("Go")
    assert "HTTP 401" in outcome.detail and "hush" not in outcome.detail
