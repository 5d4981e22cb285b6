"""Freeing the space that deleted runs' snapshots take."""

import re
import shutil
from collections.abc import Collection
from pathlib import Path

from untildone.workspace.store import Store, snapshots_folder

_DIGEST = re.compile(rb'"([0-9a-f]{40})"')


def forget(*runs: str) -> None:
    """Drop the snapshots of these root runs. Several at once are quicker than one by one."""
    for folder in snapshots_folder().glob("*"):
        if any((folder / "runs" / run).is_dir() for run in runs):
            with Store(folder, folder).locked():
                _drop(folder, runs)


def _drop(folder: Path, runs: Collection[str]) -> None:
    for each in list(folder.glob("runs/*")):
        if each.name in runs:
            shutil.rmtree(each)
    if not any(folder.glob("runs/*")):
        shutil.rmtree(folder, ignore_errors=True)
        return
    # First the indexes, which promise that their objects exist.
    shutil.rmtree(folder / "indexes", ignore_errors=True)
    records = [*folder.glob("runs/**/*.json"), *folder.glob("pins/*.json")]
    needed = {digest.decode() for file in records for digest in _DIGEST.findall(file.read_bytes())}
    for file in folder.glob("objects/??/*"):
        if file.parent.name + file.name not in needed:
            file.unlink()
