"""Running one shell command, within limits on time, memory and output."""

import asyncio
import contextlib
import os
import shutil
import signal
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from untildone.core.errors import SetupError
from untildone.core.permissions import Permissions
from untildone.core.threads import finished
from untildone.sandbox import bubblewrap, nono, toolchain
from untildone.sandbox.choice import Sandbox, chosen_sandbox
from untildone.sandbox.grants import Grants, grants_for
from untildone.sandbox.guard import Guard
from untildone.workspace.rules import Rules

LONGEST_COMMAND = 100_000  # in bytes; Linux takes no argument over 128 KiB
MOST_OUTPUT = 100_000_000
DEFAULT_MEGABYTES = 4096
_KEPT_AT_EACH_END = 100_000
_DYING_SECONDS = 5.0
# The data limit, since Node, Go and Java reserve far more address space than they use.
_LIMITED = 'ulimit -c 0; ulimit -d "$1" 2>/dev/null; exec "$0" -c "$2"'


@dataclass(frozen=True)
class Ran:
    code: int
    output: str  # standard output and error together, cut in the middle if long
    timed_out: bool = False
    restored: tuple[str, ...] = ()  # frozen paths that it changed, and that were put back


async def run_command(command: str, permissions: Permissions, *, timeout: float) -> Ran:
    """Run a command in the workspace. When this ends or is cancelled, so do its processes."""
    if "\0" in command or len(command.encode(errors="replace")) > LONGEST_COMMAND:
        return Ran(2, f"A command is at most {LONGEST_COMMAND:,} bytes, and holds no NUL.")
    shell = shutil.which("bash", path=os.defpath) or "/bin/sh"
    program = [shell, "-c", _LIMITED, shell, str(_megabytes() * 1024), command]
    folder = tempfile.TemporaryDirectory(prefix="untildone-", ignore_cleanup_errors=True)
    with folder:
        scratch = Path(folder.name).resolve()
        plan = await finished(
            lambda: _plan(program, permissions, scratch), lambda unused: unused.guard.finish()
        )
        try:
            environment = toolchain.environment(permissions, str(scratch)) | plan.grants.environment
            ran = await _run(plan, environment, timeout)
        finally:
            restored = await finished(plan.guard.finish)
            await finished(folder.cleanup)  # off the event loop, as it may hold much
    hint = nono.hint(plan.grants, ran.output) if plan.sandbox == "nono" else ""
    return replace(ran, output=ran.output + hint, restored=tuple(restored))


class _Plan(NamedTuple):
    sandbox: Sandbox
    grants: Grants
    line: list[str]
    guard: Guard


def _plan(program: list[str], permissions: Permissions, scratch: Path) -> _Plan:
    sandbox, rules = chosen_sandbox(), Rules(permissions)
    grants = grants_for(permissions, rules)
    if sandbox == "bubblewrap":
        line = bubblewrap.command_line(grants, scratch, program)
    elif sandbox == "nono":
        line = nono.command_line(grants, scratch, program)
    else:
        line = nono.watched(program)
    return _Plan(sandbox, grants, line, Guard(rules, grants, defends=sandbox == "bubblewrap"))


class _Output(asyncio.SubprocessProtocol):
    """Keeps both ends of the output, and ends a command that floods it."""

    def __init__(self) -> None:
        self.exited = asyncio.Event()
        self.drained = asyncio.Event()
        self.over = asyncio.Event()
        self._head = bytearray()
        self._tail = bytearray()
        self._size = 0

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        self._size += len(data)
        room = _KEPT_AT_EACH_END - len(self._head)
        self._head += data[:room]
        self._tail += data[room:]
        del self._tail[:-_KEPT_AT_EACH_END]
        if self._size > MOST_OUTPUT:
            self.over.set()

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        if fd == 1:
            self.drained.set()

    def process_exited(self) -> None:
        self.exited.set()
        self.over.set()

    def text(self) -> str:
        left_out = self._size - len(self._head) - len(self._tail)
        gap = f"\n[... cut: {left_out:,} bytes left out ...]\n" if left_out else ""
        text = (self._head + gap.encode() + self._tail).decode(errors="replace")
        flooded = f"\n(stopped after {MOST_OUTPUT // 10**6} MB of output)"
        return text + flooded if self._size > MOST_OUTPUT else text


async def _run(plan: _Plan, environment: dict[str, str], timeout: float) -> Ran:
    has_warden = plan.sandbox != "bubblewrap"
    process, output = await asyncio.get_running_loop().subprocess_exec(
        _Output,
        *plan.line,
        stdin=asyncio.subprocess.PIPE if has_warden else asyncio.subprocess.DEVNULL,
        stderr=asyncio.subprocess.STDOUT,
        cwd=plan.grants.root,
        env=environment,
        start_new_session=True,
    )
    try:
        in_time = await _within(timeout, output.over)
    finally:
        try:
            if lifeline := process.get_pipe_transport(0):
                lifeline.close()
            elif not output.exited.is_set():
                with contextlib.suppress(ProcessLookupError):
                    os.kill(process.get_pid(), signal.SIGKILL)
            # The pipe closes with the last of its processes.
            await _within(_DYING_SECONDS, output.exited)
            await _within(_DYING_SECONDS, output.drained)
        finally:
            process.close()
    code = process.get_returncode()
    code = 137 if code is None else code if code >= 0 else 128 - code
    return Ran(code, output.text(), timed_out=not in_time)


async def _within(seconds: float, event: asyncio.Event) -> bool:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    return event.is_set()


def _megabytes() -> int:
    given = os.environ.get("UNTILDONE_COMMAND_MEMORY", "").strip() or str(DEFAULT_MEGABYTES)
    if not given.isdecimal() or not 16 <= int(given) <= 10**9:
        raise SetupError(
            f"UNTILDONE_COMMAND_MEMORY is {given!r}. Give megabytes, 16 or more, such as 8192."
        )
    return int(given)
