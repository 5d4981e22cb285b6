"""bubblewrap: the command gets a file system, a network and processes of its own."""

import os
import shutil
import subprocess
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from untildone.sandbox.grants import Grants

# Each mount costs time. Protected files past these are put back afterwards instead.
_MOST_PROTECTED = 300
_APART = ["--unshare-ipc", "--unshare-pid", "--unshare-uts", "--die-with-parent", "--new-session"]


def works() -> bool:
    return bool(_launcher())


def command_line(grants: Grants, scratch: Path, program: list[str]) -> list[str]:
    (scratch / "tmp").mkdir()
    mounts = {
        Path("/proc"): ["--proc"],
        Path("/dev"): ["--dev"],
        Path("/tmp"): ["--bind", str(scratch / "tmp")],
        scratch: ["--bind", str(scratch)],
    }
    fixed = _outermost([*grants.frozen, *grants.protected[:_MOST_PROTECTED]])
    # A mount point cannot be renamed, so nothing frozen can be moved away with its folder.
    above = {folder for path in (*grants.frozen, *grants.private) for folder in path.parents}
    for path in _outermost(p for p in grants.readable if not _below(p, grants.writable)):
        mounts[path] = ["--ro-bind-try", str(path)]
    for path in (*grants.writable, *above):
        if _below(path, grants.writable) and not _below(path, fixed):
            mounts[path] = ["--bind", str(path)]
    mounts |= {path: ["--ro-bind-try", str(path)] for path in fixed}
    if origin := grants.origin:  # editable installs and scripts name the original's path
        inside = {path: mounts.pop(path) for path in list(mounts) if _below(path, [grants.root])}
        mounts = {path: how for path, how in mounts.items() if not _below(path, [origin])}
        mounts |= {origin / path.relative_to(grants.root): how for path, how in inside.items()}
        mounts |= {origin / path: ["--ro-bind-try", str(origin / path)] for path in grants.shared}
    hidden = _outermost(grants.private)
    mounts |= {path: ["--tmpfs"] if path.is_dir() else ["--ro-bind", os.devnull] for path in hidden}
    line = [*_launcher(), *([] if grants.network else ["--unshare-net"])]
    for path, how in sorted(mounts.items()):
        line += [*how, str(path)]
    for path in (*filter(Path.is_dir, hidden), *({Path("/")} - mounts.keys())):
        line += ["--remount-ro", str(path)]
    return [*line, "--chdir", str(grants.origin or grants.root), "--", *program]


@cache
def _launcher() -> tuple[str, ...]:
    """The first way to start it that works here."""
    if not (bwrap := shutil.which("bwrap", path=os.defpath) or shutil.which("bwrap")):
        return ()
    ways = [["--unshare-user-try", "--cap-drop", "ALL"]]
    if os.geteuid() == 0:  # root often works on files that someone else owns
        ways.insert(0, ["--cap-drop", "ALL", "--cap-add", "CAP_DAC_OVERRIDE"])
    for way in ways:
        probe = ["--unshare-net", "--ro-bind", "/", "/", "--proc", "/proc", "--dev", "/dev"]
        line = [bwrap, *_APART, *way, *probe, "/bin/sh", "-c", ":"]
        if subprocess.run(line, capture_output=True, env={}).returncode == 0:
            return (bwrap, *_APART, *way)
    return ()


def _below(path: Path, folders: Iterable[Path]) -> bool:
    return any(f"{path}/".startswith(f"{str(folder).rstrip('/')}/") for folder in folders)


def _outermost(paths: Iterable[Path]) -> list[Path]:
    kept: list[Path] = []
    for path in sorted(set(paths)):
        if not kept or not path.is_relative_to(kept[-1]):
            kept.append(path)
    return kept
