"""nono: Landlock on Linux and Seatbelt on macOS, applied by the warden."""

import json
import sys
from pathlib import Path

from untildone.core.permissions import journal_files
from untildone.home import data_folder
from untildone.sandbox.choice import nono_works
from untildone.sandbox.grants import Grants

# Landlock can only allow: it cannot except a file from a folder that it has allowed.
_CAN_EXCEPT = sys.platform == "darwin"
_WARDEN = str(Path(__file__).with_name("warden.py"))
_DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/shm")
# nono's profile for macOS denies what Python's multiprocessing and the shell's <(...) need.
_SEATBELT = (
    "(allow ipc-posix-sem*)",
    "(allow signal (target same-sandbox))",
    '(allow file-read* file-write-data (subpath "/dev/fd"))',
)
# One by one, since nono may allow `file-write*` after our rules, and a named operation wins.
_WRITES = "file-write* file-write-data file-write-create file-write-unlink file-write-mode"


def works() -> bool:
    return nono_works()


def command_line(grants: Grants, scratch: Path, program: list[str]) -> list[str]:
    import nono_py

    but = {} if _CAN_EXCEPT else {"read": _unreadable(grants), "write": grants.private}
    policy = {
        "library": str(Path(nono_py.__file__).parents[1]),
        "read": [*grants.readable, *grants.writable, "/proc"],
        "write": [*grants.writable, *_DEVICES],
        "scratch": scratch,
        "but": but,
        "network": grants.network,
        "rules": seatbelt_rules(grants) if _CAN_EXCEPT else [],
    }
    return watched(program, json.dumps(policy, default=str))


def seatbelt_rules(grants: Grants) -> list[str]:
    def below(path: Path) -> str:
        # Seatbelt reads UTF-8, and knows no \u escapes.
        return f"(subpath {json.dumps(str(path), ensure_ascii=False)})"

    rules = [*_SEATBELT, *(f"(deny {_WRITES} {below(path)})" for path in grants.frozen)]
    for path in grants.private:
        granted = [each for each in grants.readable + grants.writable if path in each.parents]
        but = "".join(f" (require-not {below(each)})" for each in granted)  # such as a copy
        rules.append(f"(deny file-read-data {_WRITES} (require-all {below(path)}{but}))")
    return rules


def hint(grants: Grants, output: str) -> str:
    """Why a command may have been refused inside its own workspace."""
    if _CAN_EXCEPT or "Permission denied" not in output:
        return ""
    beside = [path for path in grants.private if grants.root in path.parents]
    what = "list or add files" if set(beside) & set(_unreadable(grants)) else "add a file"
    return "".join(
        f"\n(This sandbox lets no command {what} in the folders that lead to {path}. "
        "Move that out of the workspace, or pass --isolate.)"
        for path in beside[:1]
    )


def watched(program: list[str], policy: str = "null") -> list[str]:
    # Isolated, so that nothing in the workspace is imported before the sandbox is in force.
    return [sys.executable, "-I", "-S", "-B", _WARDEN, policy, *program]


def _unreadable(grants: Grants) -> list[Path]:
    """To hide a path, the folders above it must be closed. For the journal that costs too much."""
    journals = [
        str(path).removesuffix("-wal") for path in grants.private if path.name.endswith("-wal")
    ]
    ours = {data_folder(), *(Path(file) for each in journals for file in journal_files(each))}
    return [path for path in grants.private if path not in ours or grants.root not in path.parents]
