"""Copies of a workspace, in which commands run as they would in the original."""

import os
import shutil
from pathlib import Path

from msgspec import structs

from untildone.core.permissions import Permissions
from untildone.workspace.rules import Rules
from untildone.workspace.tree import is_debris


def make_copy(permissions: Permissions, folder: Path) -> Permissions:
    """Copy the workspace to a new folder, and give the permissions for working there. Blocks.

    Installed dependencies are large, so they are `shared`: an empty folder stands for each, and
    the sandbox shows the original there.
    """
    rules = Rules(permissions)
    shared = list(permissions.shared)

    def left_out(parent: str, names: list[str]) -> list[str]:
        paths = [Path(parent, name) for name in names]
        installed = [path for path in paths if _is_installed(path)]
        shared.extend(rules.inside(installed))
        special = [p for p in paths if not (p.is_file() or p.is_dir() or p.is_symlink())]
        skipped = [p for p in paths if is_debris(p.name) or p in rules.private or p == folder]
        return [path.name for path in (*installed, *special, *skipped)]

    shutil.copytree(rules.root, folder, symlinks=True, ignore=left_out)
    for path in shared:
        os.makedirs(folder / path, exist_ok=True)
    origin = permissions.origin or str(rules.root)
    return structs.replace(
        permissions,
        workspace=str(folder),
        origin=origin,
        shared=tuple(dict.fromkeys(shared)),
        protect=(),
    )


def _is_installed(path: Path) -> bool:
    named = path.name in (".git", "node_modules")
    return not path.is_symlink() and path.is_dir() and (named or (path / "pyvenv.cfg").exists())
