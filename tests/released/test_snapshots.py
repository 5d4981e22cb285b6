"""What a release saved of a workspace can still be shown and undone."""

import hashlib
import shutil
from pathlib import Path

import pytest

from tests.support.workspaces import Worked, contents, lay_out
from untildone import workspace

STORED = sorted(Path(__file__).parent.glob("snapshots-*"))
# Each stored run, named RUN, made the first into the second with a file tool and the shell.
BEFORE = {"edited": "old\n", "kept": "same\n", "old/gone": b"\0\xff"}
AFTER = {"edited": "new\n", "kept": "same\n", "new/added": "more\n"}


def folder_of(root, files):
    for path in lay_out(root, files).rglob("*"):
        path.chmod(0o755 if path.is_dir() else 0o644)
    return root.resolve()


@pytest.mark.parametrize("stored", STORED, ids=lambda stored: stored.name)
async def test_stored_run_is_shown_and_undone(stored, home, tmp_path):
    root = folder_of(tmp_path / "work", AFTER)
    # A journal names its workspace by an absolute path, so a new run stands in for the stored one.
    state = await (await Worked(root)).state()
    saved = home / "snapshots" / hashlib.sha256(bytes(root)).hexdigest()[:16]
    shutil.copytree(stored / "objects", saved / "objects", dirs_exist_ok=True)
    shutil.copytree(stored / "runs/RUN", saved / "runs" / state.root, dirs_exist_ok=True)

    assert "-old\n+new\n" in workspace.diff(state)
    assert sorted(workspace.undo(state)) == ["edited", "new/added", "old/gone"]
    assert contents(root) == contents(folder_of(tmp_path / "before", BEFORE))
