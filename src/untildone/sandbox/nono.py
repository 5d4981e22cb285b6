"""nono: Landlock on Linux and Seatbelt on macOS, applied by the warden."""

import json
import os
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from untildone.sandbox.grants import Grants
from untildone.workspace.rules import within

# Landlock can only allow: it cannot except a file from a folder that it has allowed.
_CAN_EXCEPT = sys.platform == "darwin"
_WARDEN = str(Path(__file__).with_name("warden.py"))
_DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/shm")


@cache
def works() -> bool:
    try:
        import nono_py
    except ImportError:
        return False
    return bool(nono_py.is_supported())


def command_line(grants: Grants, scratch: Path, program: list[str]) -> list[str]:
    import nono_py

    writable, rules = grants.writable, []
    if _CAN_EXCEPT:
        for deny, paths in (("file-write*", grants.frozen), ("file*", grants.private)):
            rules += [f"(deny {deny} (subpath {json.dumps(str(p))}))" for p in paths]
    else:
        writable = [part for path in writable for part in _around(path, grants.private)]
    policy = {
        "library": str(Path(nono_py.__file__).parents[1]),
        "read": [*map(str, grants.readable + grants.writable), "/proc"],
        "write": [*map(str, [*writable, scratch]), *_DEVICES],
        "network": grants.network,
        "rules": rules,
    }
    return watched(program, json.dumps(policy))


def hint(grants: Grants, output: str) -> str:
    """Why a command may have been refused inside its own workspace."""
    if _CAN_EXCEPT or "Permission denied" not in output:
        return ""
    beside = [path for path in grants.private if grants.root in path.parents]
    return "".join(
        f"\n(This sandbox lets no command add a file in the folders that lead to {path}. "
        "Work in another folder, or move that out of the workspace.)"
        for path in beside[:1]
    )


def watched(program: list[str], policy: str = "null") -> list[str]:
    # Isolated, so that nothing in the workspace is imported before the sandbox is in force.
    return [sys.executable, "-I", "-S", "-B", _WARDEN, policy, *program]


def _around(path: Path, private: list[Path]) -> Iterator[Path]:
    """All of a folder but the private paths, and the folders themselves that lead to them."""
    if not any(within(each, [path]) for each in private):
        yield path
    elif path not in private:
        for name in os.listdir(path):
            if not (path / name).is_symlink():
                yield from _around(path / name, private)
