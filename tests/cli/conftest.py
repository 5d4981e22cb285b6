import contextlib

import pytest

from tests.support.server import ScriptedServer

TOOLS = """
import asyncio, pathlib, time
from untildone import FatalToolError, tool

HERE = pathlib.Path(__file__).parent

@tool(safe_to_repeat=True)
def add(a: int, b: int) -> int:
    print("noise from a tool")
    return a + b

@tool(ask=True)
def pay(amount: int) -> str:
    with (HERE / "paid").open("a") as file:
        file.write(f"{amount} ")
    return "paid"

@tool
def block_thread() -> None:
    (HERE / "blocked").touch()
    time.sleep(600)

@tool
async def block_loop() -> None:
    (HERE / "blocked").touch()
    time.sleep(600)

@tool
def explode() -> None:
    raise FatalToolError("no licence")
"""


@pytest.fixture
def scripted(tmp_path, monkeypatch):
    """Makes a server from a script, and gives the flags of an agent that uses it."""
    (tmp_path / "tools.py").write_text(TOOLS)
    monkeypatch.chdir(tmp_path)
    with contextlib.ExitStack() as stack:

        def flags(*script, **options):
            flags.server = stack.enter_context(ScriptedServer(script, **options))
            model = ["--model", "compatible:test", "--base-url", flags.server.url]
            return [*model, "--tools", "tools.py"]

        yield flags
