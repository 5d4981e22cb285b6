import contextlib
import uuid

import pytest

from tests.support.workspaces import SANDBOXES, lay_out, use_sandbox
from untildone.core.permissions import Permissions
from untildone.sandbox import run_command
from untildone.sandbox.session import Session


@pytest.fixture(params=SANDBOXES)
def sandbox(request, monkeypatch):
    return use_sandbox(request.param, monkeypatch)


@pytest.fixture
def root(tmp_path):
    return lay_out(tmp_path / "work", {})


@pytest.fixture
def check(root):
    def command(text, timeout=60, **allowed):
        return run_command(text, Permissions(workspace=str(root), **allowed), timeout=timeout)

    return command


@pytest.fixture
async def new_session(root, tmp_path_factory):
    async with contextlib.AsyncExitStack() as stack:

        def session(**allowed):
            folder = tmp_path_factory.mktemp(uuid.uuid4().hex)
            made = Session(
                Permissions(str(root), **allowed), folder, lambda: contextlib.nullcontext([])
            )
            stack.push_async_callback(made.stop)
            return made

        yield session


@pytest.fixture(params=["check", pytest.param("lasting shell", marks=pytest.mark.slow)])
def run(request, check, new_session):
    """Runs a command as a check does, or in a lasting shell with a process in the background."""

    async def in_session(text, timeout=60, **allowed):
        session = new_session(**allowed)
        try:
            return (await session.run(f"sleep 90 & {text}", timeout)).ran
        finally:
            await session.stop()

    return check if request.param == "check" else in_session
