"""Telling a shared workspace from another machine's folder of the same name.

Whoever starts a run leaves an empty file in its workspace. Its folder is frozen, so the model
cannot remove it.
"""

import os
from pathlib import Path

from msgspec import structs

from untildone.core.errors import SetupError
from untildone.core.permissions import Permissions

_FOLDER = ".untildone"


def marked(permissions: Permissions, name: str) -> Permissions:
    if permissions.workspace is None or _is_marked(permissions.workspace, permissions):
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
    frozen = (*permissions.frozen, str(folder))
    return structs.replace(permissions, frozen=frozen, marker=str(folder / name))


def is_shared(workspace: str, permissions: Permissions) -> bool:
    return _is_marked(workspace, permissions) and os.path.isfile(permissions.marker or "")


def _is_marked(workspace: str, permissions: Permissions) -> bool:
    return Path(permissions.marker or "").parent == Path(workspace, _FOLDER)
