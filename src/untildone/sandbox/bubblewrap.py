"""bubblewrap: the command gets a file system, a network and processes of its own."""

import contextlib
import os
import subprocess
import tempfile
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import TypeAlias

from untildone.core.errors import SetupError
from untildone.sandbox.choice import bubblewrap_launcher
from untildone.sandbox.grants import MOST_MOUNTED, Grants

_Mounts: TypeAlias = dict[Path, list[str]]  # the arguments before each place


def works() -> bool:
    return bool(bubblewrap_launcher())


def command_line(grants: Grants, scratch: Path, program: list[str]) -> list[str]:
    (scratch / "tmp").mkdir(exist_ok=True)
    mounts = {
        Path("/proc"): ["--proc"],
        Path("/dev"): ["--dev"],
        Path("/tmp"): ["--bind", str(scratch / "tmp")],
        scratch: ["--bind", str(scratch)],
    }
    fixed = _outermost([*grants.frozen, *grants.protected[:MOST_MOUNTED]])
    # A mount point cannot be renamed, so nothing frozen can be moved away with its folder.
    above = {folder for path in (*grants.frozen, *grants.private) for folder in path.parents}
    above = {f for f in above if _below(f, [grants.root]) or not _below(f, grants.private)}
    for path in _outermost(p for p in grants.readable if not _below(p, grants.writable)):
        mounts[path] = ["--ro-bind-try", str(path)]
    for path in (*grants.writable, *above):
        if _below(path, grants.writable) and not _below(path, fixed):
            mounts[path] = ["--bind", str(path)]
    mounts |= {path: ["--ro-bind-try", str(path)] for path in fixed}
    hidden = _outermost(grants.private)
    if origin := grants.origin:
        mounts = _at_origin(grants, origin, mounts)
        shared = [origin / path for path in grants.shared]
        hidden = [path for path in hidden if not _below(path, [origin]) or _below(path, shared)]
    if repository := grants.outer_repository:  # or git would take all other files for deleted
        with contextlib.suppress(SetupError, FileNotFoundError):
            index = Path(tempfile.mkdtemp(dir=scratch), "index")
            repository.write_index_of(grants.root, index)
            mounts[repository.own / "index"] = ["--ro-bind", str(index)]
    mounts |= {path: ["--tmpfs"] if path.is_dir() else ["--ro-bind", os.devnull] for path in hidden}
    line = [*bubblewrap_launcher(), *([] if grants.network else ["--unshare-net"])]
    for path, how in sorted(mounts.items()):
        line += [*how, str(path)]
    for path in (*filter(Path.is_dir, hidden), *({Path("/")} - mounts.keys())):
        line += ["--remount-ro", str(path)]
    return [*line, "--chdir", str(grants.origin or grants.root), "--", *program]


def _at_origin(grants: Grants, origin: Path, mounts: _Mounts) -> _Mounts:
    """Editable installs and scripts name the original's path, so the copy is mounted there."""
    root = grants.root
    moved = {path: how for path, how in mounts.items() if not _below(path, [origin, root])}
    moved |= {origin / p.relative_to(root): how for p, how in mounts.items() if _below(p, [root])}
    for path in grants.shared:
        folder = origin / path
        # Tools keep caches among the dependencies, as in node_modules/.vite.
        if ".git" not in path.split("/") and _can_overlay(folder):
            moved[folder] = ["--overlay-src", str(folder), "--tmp-overlay"]
        else:
            moved[folder] = ["--ro-bind-try", str(folder)]
    return moved


def _can_overlay(folder: Path) -> bool:
    return folder.is_dir() and _overlay_works(folder)


@cache
def _overlay_works(folder: Path) -> bool:
    """It takes bubblewrap 0.10, Linux 5.11, and a file system that allows it."""
    overlay = ["--overlay-src", str(folder), "--tmp-overlay", str(folder)]
    line = [*bubblewrap_launcher(), "--ro-bind", "/", "/", *overlay, "/bin/sh", "-c", ":"]
    return subprocess.run(line, capture_output=True, env={}).returncode == 0


def _below(path: Path, folders: Iterable[Path]) -> bool:
    return any(f"{path}/".startswith(f"{str(folder).rstrip('/')}/") for folder in folders)


def _outermost(paths: Iterable[Path]) -> list[Path]:
    kept: list[Path] = []
    for path in sorted(set(paths)):
        if not kept or not path.is_relative_to(kept[-1]):
            kept.append(path)
    return kept
