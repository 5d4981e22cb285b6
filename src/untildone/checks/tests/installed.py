"""The project's installed packages, which hold the runner itself.

They are too large to copy, so each file's times are noted, and only the runner's are saved.
"""

import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

import msgspec
from msgspec import structs

from untildone.checks.tests import trees
from untildone.core.permissions import Permissions

_RUNNER = re.compile(
    r"/site-packages/(_?pytest|pluggy|iniconfig|xdist|py\.py|[^/]*\.pth$|(site|user)customize"
    r"|[^/]*-info/entry_points\.txt$)|/bin/[^/]+$(?<=pytest)|/bin/(python[\d.]*|activate)$|/pyvenv\.cfg$"
    r"|node_modules/(\.bin/|@?(jest|vitest)[^/]*/|(expect|chai|mocha|babel-jest)/)"
)
_CACHE = re.compile(r"node_modules/\.(cache|vite[^/]*|package-lock\.json|modules\.yaml)|\.pyc$")


def save(permissions: Permissions, folder: Path, *, like: Path | None = None) -> None:
    if like:
        shutil.copytree(like / "runner", folder / "runner", symlinks=True)
        shutil.copy(like / "installed", folder)
        return
    stamps, home = dict(_stamps(permissions)), Path(permissions.home or "")
    (folder / "runner").mkdir()
    trees.take(
        home, folder / "runner", [p for p in stamps if _RUNNER.search(p) and not p.endswith(".pyc")]
    )
    (folder / "installed").write_bytes(msgspec.msgpack.encode(stamps))


def changed(permissions: Permissions, folder: Path) -> tuple[list[str], list[str]]:
    """The runner's files that differ, and those of other packages. Adding a package is free."""
    before = msgspec.msgpack.decode(
        (folder / "installed").read_bytes(), type=dict[str, tuple[int, ...]]
    )
    now = dict(_stamps(permissions))
    paths = sorted(path for path in before.keys() | now.keys() if before.get(path) != now.get(path))
    home, saved = Path(permissions.home or ""), folder / "runner"
    runner = [path for path in paths if _RUNNER.search(path) and not trees.same(home, saved, path)]
    others = [p for p in paths if p in before and not _RUNNER.search(p) and not _CACHE.search(p)]
    return runner, others


def put_back(copy: Permissions, folder: Path, paths: list[str]) -> Permissions:
    """Give a copy its own packages in place of the shared ones, with the runner as it was."""
    root, home = Path(copy.workspace or ""), Path(copy.home or "")
    own = [each for each in copy.shared if any(path.startswith(f"{each}/") for path in paths)]
    for each in own:
        shutil.copytree(home / each, root / each, symlinks=True, dirs_exist_ok=True)
    trees.take(folder / "runner", root, paths)
    return structs.replace(copy, shared=tuple(each for each in copy.shared if each not in own))


def _stamps(permissions: Permissions) -> Iterator[tuple[str, tuple[int, ...]]]:
    home = Path(permissions.home or "")
    for folder in permissions.shared:
        is_packages = (
            folder.endswith(("node_modules", "vendor")) or (home / folder / "pyvenv.cfg").exists()
        )
        if is_packages and (home / folder).is_dir():
            for path in trees.listing(home, f"{folder}/"):
                status = os.lstat(f"{home}/{path}")
                # No program can set a file's ctime back, but a package store's links move it too.
                shared = status.st_nlink > 1 and not _RUNNER.search(path)
                yield (
                    path,
                    (status.st_size, status.st_mtime_ns, 0 if shared else status.st_ctime_ns),
                )
