"""bubblewrap: the command gets a file system, a network and processes of its own."""

import os
import shutil
import subprocess
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from untildone.sandbox.grants import Grants

SCRATCH = "/tmp"
# Each mount costs time. Protected files past these are put back afterwards instead.
_MOST_PROTECTED = 300
_APART = ["--unshare-ipc", "--unshare-pid", "--unshare-uts", "--die-with-parent", "--new-session"]


def works() -> bool:
    return bool(_launcher())


def command_line(grants: Grants, scratch: str, program: list[str]) -> list[str]:
    line = [*_launcher(), *([] if grants.network else ["--unshare-net"])]
    line += ["--proc", "/proc", "--dev", "/dev", "--bind", scratch, SCRATCH]
    for path in _outermost(p for p in grants.readable if not _below(p, grants.writable)):
        line += ["--ro-bind-try", str(path), str(path)]
    mounts = dict.fromkeys(grants.writable, "--bind")
    # A mount point cannot be renamed, so nothing frozen can be moved away with its folder.
    for path in (*grants.frozen, *grants.private):
        mounts |= {above: "--bind" for above in path.parents if _below(above, grants.writable)}
    fixed = [*grants.frozen, *grants.protected[:_MOST_PROTECTED]]
    mounts = {path: how for path, how in mounts.items() if not _below(path, fixed)}
    mounts |= dict.fromkeys(_outermost(fixed), "--ro-bind-try")
    for path, how in sorted(mounts.items()):
        line += [how, str(path), str(path)]
    for path in _outermost(grants.private):
        if path.is_dir():
            line += ["--tmpfs", str(path), "--remount-ro", str(path)]
        else:
            line += ["--ro-bind", os.devnull, str(path)]
    if Path("/") not in grants.writable:
        line += ["--remount-ro", "/"]
    return [*line, "--chdir", str(grants.root), "--", *program]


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
