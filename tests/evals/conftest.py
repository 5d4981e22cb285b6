import tempfile

import pytest


@pytest.fixture(autouse=True)
def trials(tmp_path_factory, monkeypatch):
    """Where the trials' workspaces are made."""
    folder = tmp_path_factory.mktemp("trials")
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder
