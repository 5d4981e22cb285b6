"""Which paths a run's tools must leave alone."""

import os
import sys
from collections.abc import Iterable
from pathlib import Path

from untildone.core.errors import SetupError
from untildone.core.permissions import Permissions
from untildone.home import data_folder
from untildone.workspace.globs import normalised

PACKAGE = Path(__file__).resolve().parents[1]
_BESIDE_JOURNAL = ("", "-wal", "-shm", "-journal")


class Rules:
    """A run's permissions, sorted by how each kind of path has to be defended.

    Attributes:
        private: The journal and the snapshots. They change as we work, so no copy could put
            them back, and merely closing one of their files would drop this process's locks.
        installed: The Python that runs us, and our own code.
        frozen: The run's tool and agent files.
        protect: The user's globs.
    """

    def __init__(self, permissions: Permissions) -> None:
        self.root = Path(permissions.workspace or ".").resolve()
        if not self.root.is_dir():
            raise SetupError(f"The workspace {self.root} is gone. Put it back, or start a new run.")
        if self.root == data_folder() or self.root.is_relative_to(data_folder() / "snapshots"):
            raise SetupError(
                f"The workspace {self.root} is where the journal is kept. "
                "Name another with --workspace, or set UNTILDONE_HOME to another folder."
            )
        named = permissions.frozen
        journals = [path.removesuffix("-wal") for path in named if path.endswith("-wal")]
        beside = [path + end for path in journals for end in _BESIDE_JOURNAL]
        locks = [Path(path).with_suffix(".locks") for path in journals]
        self.private = self._apart([data_folder(), *beside, *locks])
        self.installed = self._apart([PACKAGE, sys.prefix, sys.base_prefix])
        self.frozen = [
            path for path in self._apart(named) if not within(path, self.private + self.installed)
        ]
        self.protect = [normalised(glob, self.root) for glob in permissions.protect]

    def inside(self, paths: Iterable[Path]) -> list[str]:
        """Those that lie in the workspace, relative to it."""
        return [str(path.relative_to(self.root)) for path in paths if self.root in path.parents]

    def is_private(self, path: str) -> bool:
        return within(self.root / path, self.private)

    def is_frozen(self, path: str) -> bool:
        own = self.private + self.installed + self.frozen
        return ".git" in path.lower().split("/") or within(self.root / path, own)

    def _apart(self, paths: Iterable[str | Path]) -> list[Path]:
        """A workspace that was chosen inside one of these is still a workspace."""
        resolved = dict.fromkeys(Path(os.path.realpath(path)) for path in paths)
        return [path for path in resolved if not self.root.is_relative_to(path)]


def within(path: Path, folders: Iterable[Path]) -> bool:
    # Without regard to case, as some file systems are.
    text = f"{path}/".lower()
    return any(text.startswith(os.path.join(folder, "").lower()) for folder in folders)
