"""A script that runs a command under nono, or under no sandbox, and leaves no process behind.

    warden.py POLICY PROGRAM...

It ends the command once its own standard input closes, which even a kill -9 of its parent does.
"""

import contextlib
import ctypes
import fcntl
import json
import os
import signal
import socket
import struct
import sys
import threading
from collections.abc import Iterator
from typing import Any, NoReturn

_LINUX = sys.platform == "linux"
_PR_SET_CHILD_SUBREAPER = 36
_CAPABILITY_VERSION = 0x20080522
_CAP_DAC_OVERRIDE = 1 << 1
_NEW_USERS, _NEW_NETWORK = 0x10000000, 0x40000000
_SET_INTERFACE_FLAGS, _UP = 0x8914, 1
_CANNOT_START = 126


def main() -> NoReturn:
    if _LINUX:  # orphans then become our children, even after a setsid
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    if (child := os.fork()) == 0:
        _become(json.loads(sys.argv[1]), sys.argv[2:])
    threading.Thread(target=_end_with_input, args=(child,), daemon=True).start()
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    with contextlib.suppress(OSError):
        os.killpg(child, signal.SIGKILL)
    with contextlib.suppress(ChildProcessError):
        while orphans := _children():
            for orphan in orphans:
                os.kill(orphan, signal.SIGKILL)
            for orphan in orphans:
                os.waitpid(orphan, 0)
    os._exit(code if code >= 0 else 128 - code)


def _become(policy: dict[str, Any] | None, program: list[str]) -> NoReturn:
    try:
        os.setsid()
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(ignored_by_python, signal.SIG_DFL)
        if policy:
            _confine(policy)
        os.execv(program[0], program)
    except BaseException as error:
        print(f"The sandbox could not start the command: {error}", flush=True)
    os._exit(_CANNOT_START)


def _confine(policy: dict[str, Any]) -> None:
    sys.path.append(policy["library"])
    import nono_py

    allowed = nono_py.CapabilitySet()
    modes = {"read": nono_py.AccessMode.READ, "write": nono_py.AccessMode.READ_WRITE}
    for kind, mode in modes.items():
        but = policy["but"].get(kind, [])
        for path in (part for whole in policy[kind] for part in _around(whole, but)):
            with contextlib.suppress(FileNotFoundError):  # even one that was there when listed
                (allowed.allow_path if os.path.isdir(path) else allowed.allow_file)(path, mode)
    allowed.allow_path(policy["scratch"], modes["write"])
    for rule in policy["rules"]:
        allowed.platform_rule(rule)
    if not policy["network"] and not _own_loopback():
        allowed.block_network()
    if not _LINUX:
        nono_py.apply(allowed)
        return
    nono_py.apply_seccomp(allowed)  # Landlock alone lets UDP through
    if os.geteuid() == 0:  # with its other powers, root could read our keys from /proc
        header = (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION, 0)
        kept = (ctypes.c_uint32 * 6)(_CAP_DAC_OVERRIDE, _CAP_DAC_OVERRIDE)
        libc = ctypes.CDLL(None)
        if libc.capset(header, kept) and libc.capset(header, (ctypes.c_uint32 * 6)()):
            raise PermissionError("root's capabilities cannot be dropped")


def _around(path: str, private: list[str]) -> Iterator[str]:
    """All of a folder but the private paths, and the folders themselves that lead to them.

    It is listed here, since a large folder's names would not fit in an argument.
    """
    if path in private:
        return
    if not any(each.startswith(os.path.join(path, "")) for each in private):
        yield path
        return
    with contextlib.suppress(OSError):
        for entry in list(os.scandir(path)):
            if not entry.is_symlink():
                yield from _around(entry.path, private)


def _own_loopback() -> bool:
    """Leave the machine's network for an empty one, where the command can reach its own servers."""
    if not _LINUX:
        return False
    # Some systems let this fail half-way, so a throwaway process tries it first.
    if (probe := os.fork()) == 0:
        with contextlib.suppress(OSError):
            _leave_network()
            os._exit(0)
        os._exit(1)
    if works := os.waitpid(probe, 0)[1] == 0:
        _leave_network()
    return works


def _leave_network() -> None:
    user, group = os.geteuid(), os.getegid()
    if ctypes.CDLL(None).unshare(_NEW_NETWORK | (_NEW_USERS if user else 0)):
        raise PermissionError("this system forbids namespaces")
    maps = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
    for name, text in maps.items() if user else ():
        with open(f"/proc/self/{name}", "w") as file:
            file.write(text)
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP))


def _end_with_input(child: int) -> None:
    os.read(0, 1)
    with contextlib.suppress(OSError):
        os.kill(child, signal.SIGKILL)


def _children() -> list[int]:
    found = []
    for name in filter(str.isdigit, os.listdir("/proc") if _LINUX else ()):
        with contextlib.suppress(OSError), open(f"/proc/{name}/stat", "rb") as file:
            if file.read().rpartition(b")")[2].split()[1:2] == [b"%d" % os.getpid()]:
                found.append(int(name))
    return found


if __name__ == "__main__":
    main()
