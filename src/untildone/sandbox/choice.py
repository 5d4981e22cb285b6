"""Finding a sandbox that works on this machine."""

import logging
import os
import shutil
import subprocess
from functools import cache
from typing import Literal, TypeAlias

from untildone.core.errors import SetupError

Sandbox: TypeAlias = Literal["bubblewrap", "nono", "none"]

UNCONFINED = "There is no sandbox, so a command can read and change all that you can."
_APART = ["--unshare-ipc", "--unshare-pid", "--unshare-uts", "--die-with-parent", "--new-session"]


def chosen_sandbox() -> Sandbox:
    """The one that UNTILDONE_SANDBOX names, or else the best that works. The first call blocks."""
    if (sandbox := _choose()) == "none":
        _warn_once()
    return sandbox


@cache
def bubblewrap_launcher() -> tuple[str, ...]:
    """The first way to start it that works here, if any does."""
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


@cache
def nono_works() -> bool:
    try:
        import nono_py
    except ImportError:
        return False
    return bool(nono_py.is_supported())


@cache
def _warn_once() -> None:
    logging.getLogger("untildone").warning("%s On Linux, install bubblewrap.", UNCONFINED)


def _choose() -> Sandbox:
    match os.environ.get("UNTILDONE_SANDBOX", "").strip().lower():
        case "":
            return "bubblewrap" if bubblewrap_launcher() else "nono" if nono_works() else "none"
        case "bubblewrap" if bubblewrap_launcher():
            return "bubblewrap"
        case "nono" if nono_works():
            return "nono"
        case "none":
            return "none"
        case "bubblewrap":
            fault = "it is not installed, or this system forbids user namespaces"
        case "nono":
            fault = "this system has neither Landlock nor Seatbelt"
        case _:
            fault = "the choices are bubblewrap, nono and none"
    raise SetupError(
        f"UNTILDONE_SANDBOX is {os.environ['UNTILDONE_SANDBOX']!r}, but {fault}. "
        "Unset it to get the best sandbox that works here."
    )
