"""Writing saved files back into the workspace."""

import contextlib
import os
import shutil
import stat
from collections.abc import Iterable, Mapping
from datetime import datetime

from untildone.workspace import disk
from untildone.workspace.store import Entry, Store

_FULL_ACCESS = os.R_OK | os.W_OK | os.X_OK


def put(store: Store, wanted: Mapping[str, Entry | None]) -> None:
    """Make these paths so, whatever stands in their way. None removes one."""
    modes = _open_up(store, {*wanted, *(p for path in wanted for p in disk.parents(path))})
    _set_aside(store, wanted)
    for path, entry in sorted(wanted.items()):
        if entry:
            _place(store, path, entry)
        if entry and entry.is_folder:
            modes[path] = entry.mode
        else:
            modes.pop(path, None)
    for path in sorted((path for path in wanted if wanted[path] is None), reverse=True):
        disk.remove(store.root, path)
    for path in sorted(modes, reverse=True):
        disk.make_folder(store.root, path, modes[path])


def _open_up(store: Store, paths: Iterable[str]) -> dict[str, int]:
    """Make the folders among these ours to change. Returns the modes that they had."""
    modes = {}
    for path in sorted(paths):
        found = disk.status(store.root, path)
        is_folder = found and stat.S_ISDIR(found.st_mode)
        if found and is_folder and not os.access(store.root / path, _FULL_ACCESS):
            modes[path] = found.st_mode
            disk.make_folder(store.root, path, found.st_mode | stat.S_IRWXU)
    return modes


def _place(store: Store, path: str, entry: Entry) -> None:
    for step in (*disk.parents(path), path):
        found = disk.status(store.root, step)
        if found and stat.S_ISDIR(found.st_mode) != (step != path or entry.is_folder):
            disk.remove(store.root, step)
    if entry.is_folder:
        disk.make_folder(store.root, path, entry.mode | stat.S_IRWXU)
    elif entry.is_link:
        disk.write_link(store.root, path, store.content(entry))
    else:
        disk.write(store.root, path, store.content(entry), entry.mode)


def _set_aside(store: Store, paths: Iterable[str]) -> None:
    """What we replace or remove may be the user's after all, so it is never destroyed."""
    aside = store.folder / "set-aside" / datetime.now().strftime("%Y-%m-%d-%H%M%S.%f")
    for path in paths:
        with contextlib.suppress(OSError), disk.open_file(store.root, path) as file:
            (aside / path).parent.mkdir(parents=True, exist_ok=True)
            try:
                os.link(store.root / path, aside / path, follow_symlinks=False)
            except OSError:  # on another file system
                with (aside / path).open("wb") as copy:
                    shutil.copyfileobj(file, copy)
