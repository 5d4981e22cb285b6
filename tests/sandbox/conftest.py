import pytest

from tests.support.workspaces import SANDBOXES, lay_out, use_sandbox
from untildone.core.permissions import Permissions
from untildone.sandbox import run_command


@pytest.fixture(params=SANDBOXES)
def sandbox(request, monkeypatch):
    return use_sandbox(request.param, monkeypatch)


@pytest.fixture
def root(tmp_path):
    return lay_out(tmp_path / "work", {})


@pytest.fixture
def run(root):
    def command(text, timeout=60, **allowed):
        return run_command(text, Permissions(workspace=str(root), **allowed), timeout=timeout)

    return command
