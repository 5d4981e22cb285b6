"""Telling a shared workspace from another machine's folder of the same name.

Whoever starts a run leaves an empty file in its workspace. The file is among the run's frozen
paths, so children inherit it and the model cannot remove it.
"""

import os
from pathlib import Path

from msgspec import structs

from untildone.core.errors import SetupError
from untildone.core.permissions import Permissions

_FOLDER = ".untildone"


def marked(permissions: Permissions, name: str) -> Permissions:
    if permissions.workspace is None or _marks(permissions.workspace, permissions):
        return permissions
    folder = Path(permissions.workspace, _FOLDER)
    try:
        folder.mkdir(exist_ok=True)
        if folder.is_symlink():
            raise OSError(f"{folder} is a link")
        if not os.path.lexists(folder / ".gitignore"):
            (folder / ".gitignore").write_text("*\n")
        (folder / name).touch()
    except OSError as error:
        raise SetupError(
            f"The workspace cannot be marked for the workers ({error}). "
            "Name a writable folder that they share, with --workspace."
        ) from None
    frozen = (*permissions.frozen, str(folder), str(folder / name))
    return structs.replace(permissions, frozen=frozen)


def is_shared(workspace: str, permissions: Permissions) -> bool:
    marks = _marks(workspace, permissions)
    return bool(marks) and all(map(os.path.isfile, marks))


def _marks(workspace: str, permissions: Permissions) -> list[Path]:
    folder = Path(workspace, _FOLDER)
    return [path for path in map(Path, permissions.frozen) if path.parent == folder]
