"""Which paths a run's tools must leave alone."""

import os
import sys
import time
from collections.abc import Iterable
from importlib import machinery
from pathlib import Path
from types import FrameType, ModuleType

from untildone.core.errors import SetupError
from untildone.core.permissions import Permissions
from untildone.home import data_folder
from untildone.workspace.globs import normalised

PACKAGE = Path(__file__).resolve().parents[1]


class Rules:
    """A run's permissions, sorted by how each kind of path has to be defended.

    Attributes:
        private: The journal and the snapshots. They change as we work, so no copy could put
            them back, and merely closing one of their files would drop this process's locks.
        installed: The Python that runs us, and our own code.
        frozen: The run's tool and agent files.
        protect: The user's globs.
        home: The user's own folder: the root, or what the root is a copy of.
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
        self.home = Path(permissions.origin) if permissions.origin else self.root
        self.shared = permissions.shared
        self.private = self._apart([data_folder(), *self._also_in_copy(permissions.private)])
        self.installed = self._apart([PACKAGE, sys.prefix, sys.base_prefix])
        self.frozen = [
            path
            for path in self._apart(self._also_in_copy(permissions.frozen))
            if not within(path, self.private + self.installed)
        ]
        self.protect = [normalised(glob, self.home) for glob in permissions.protect]

    def inside(self, paths: Iterable[Path]) -> list[str]:
        """Those that lie in the workspace, relative to it."""
        return [str(path.relative_to(self.root)) for path in paths if self.root in path.parents]

    def is_private(self, path: str) -> bool:
        return within(self.root / path, self.private)

    def is_frozen(self, path: str) -> bool:
        own = self.private + self.installed + self.frozen
        return ".git" in path.lower().split("/") or within(self.root / path, own)

    def _also_in_copy(self, paths: Iterable[str]) -> list[Path]:
        given = list(map(Path, paths))
        return given + [
            self.root / p.relative_to(self.home) for p in given if self.home in p.parents
        ]

    def _apart(self, paths: Iterable[str | Path]) -> list[Path]:
        """A workspace that was chosen inside one of these is still a workspace."""
        resolved = dict.fromkeys(Path(os.path.realpath(path)) for path in paths)
        return [path for path in resolved if not self.root.is_relative_to(path)]


def within(path: Path, folders: Iterable[Path]) -> bool:
    # Without regard to case, as some file systems are.
    text = f"{path}/".lower()
    return any(text.startswith(os.path.join(folder, "").lower()) for folder in folders)


_LOADERS = (
    (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
    (machinery.SourceFileLoader, machinery.SOURCE_SUFFIXES),
    (machinery.SourcelessFileLoader, machinery.BYTECODE_SUFFIXES),
)
# A file's times come from a coarser clock than ours.
_TICK_NANOSECONDS = 20_000_000


def guard_imports(rules: Rules) -> None:
    for entry in sys.path:
        folder = entry or os.getcwd()
        real = Path(os.path.realpath(folder))
        exposed = within(real, [rules.root]) and not within(real, rules.installed)
        if exposed and not isinstance(sys.path_importer_cache.get(folder), _Wary):
            sys.path_importer_cache[folder] = _Wary(folder)


class _Wary(machinery.FileFinder):
    """Hides new modules from libraries. The user's own code may still choose to import them."""

    def __init__(self, folder: str) -> None:
        super().__init__(folder, *_LOADERS)
        self._since = time.time_ns() - _TICK_NANOSECONDS

    def find_spec(
        self, fullname: str, target: ModuleType | None = None
    ) -> machinery.ModuleSpec | None:
        spec = super().find_spec(fullname, target)
        if spec is None or not _is_library(sys._getframe(1)):
            return spec
        paths = [*filter(None, [spec.origin]), *(spec.submodule_search_locations or ())]
        return None if any(os.lstat(path).st_ctime_ns >= self._since for path in paths) else spec


def _is_library(frame: FrameType) -> bool:
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(("importlib", "_frozen")):
        frame = frame.f_back
    file = Path(frame.f_code.co_filename)
    standard = frame.f_globals.get("__name__", "").partition(".")[0] in sys.stdlib_module_names
    installed = not {"site-packages", "dist-packages"}.isdisjoint(file.parts)
    return standard or installed or within(file, [PACKAGE])
