"""Keeping a file that the worker wrote from being imported by this process.

A script's own folder is first on `sys.path`, and is often the workspace. A `yaml.py` written
there would run as soon as we, or a library, next imported `yaml`.
"""

import os
import sys
import time
from importlib import machinery
from pathlib import Path
from types import FrameType, ModuleType

from untildone.workspace.rules import PACKAGE, Rules, within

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
