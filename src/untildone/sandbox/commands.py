"""Running one shell command, within limits on time, memory and output."""

import asyncio
import contextlib
import os
import shutil
import signal
import tempfile
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from msgspec import structs

from untildone.core.errors import SetupError
from untildone.core.permissions import Permissions
from untildone.core.threads import finished
from untildone.sandbox import bubblewrap, caches, nono, toolchain
from untildone.sandbox.choice import Sandbox, chosen_sandbox
from untildone.sandbox.grants import Grants, grants_for
from untildone.sandbox.guard import Guard
from untildone.sandbox.proxy import Proxy
from untildone.workspace.rules import Rules

LONGEST_COMMAND = 100_000  # in bytes; Linux takes no argument over 128 KiB
MOST_OUTPUT = 100_000_000
DEFAULT_MEGABYTES = 4096
DYING_SECONDS = 5.0
_KEPT_AT_EACH_END = 100_000
_SEED_SECONDS = 600
# The data limit, since Node, Go and Java reserve far more address space than they use.
_LIMITED = 'ulimit -c 0; ulimit -d "$1" 2>/dev/null; exec "$0" -c "$2"'


@dataclass(frozen=True)
class Ran:
    code: int
    output: str  # standard output and error together, cut in the middle if long
    timed_out: bool = False
    restored: tuple[str, ...] = ()  # frozen paths that it changed, and that were put back
    flooded: bool = False  # it was stopped at `MOST_OUTPUT`


async def run_command(command: str, permissions: Permissions, *, timeout: float) -> Ran:
    """Run a command in the workspace. When this ends or is cancelled, so do its processes."""
    if refused := refusal(command):
        return refused
    async with caches.go_seed(command, permissions) as seed:
        if seed:
            await run_command(caches.BUILD_GO_SEED, seed, timeout=_SEED_SECONDS)
    folder = tempfile.TemporaryDirectory(prefix="untildone-", ignore_cleanup_errors=True)
    output = Output()
    try:
        async with sandboxed(command, permissions, Path(folder.name).resolve(), output) as started:
            in_time = await within(timeout, output.over)
    finally:
        await finished(folder.cleanup)  # off the event loop, as it may hold much
    text = output.text()
    return Ran(
        started.code,
        text + started.hints(text),
        not in_time,
        tuple(started.restored),
        output.is_flooded,
    )


def refusal(command: str) -> Ran | None:
    if "\0" in command or len(command.encode(errors="replace")) > LONGEST_COMMAND:
        return Ran(2, f"A command is at most {LONGEST_COMMAND:,} bytes, and holds no NUL.")
    return None


class Output(asyncio.SubprocessProtocol):
    """Keeps both ends of the output, and ends a command that floods it."""

    def __init__(self) -> None:
        self.exited = asyncio.Event()
        self.drained = asyncio.Event()
        self.over = asyncio.Event()
        self.size = 0
        self._head = bytearray()
        self._tail = bytearray()

    @property
    def is_flooded(self) -> bool:
        return self.size > MOST_OUTPUT

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        self.size += len(data)
        room = _KEPT_AT_EACH_END - len(self._head)
        self._head += data[:room]
        self._tail += data[room:]
        del self._tail[:-_KEPT_AT_EACH_END]
        if self.is_flooded:
            self.over.set()

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        if fd == 1:
            self.drained.set()

    def process_exited(self) -> None:
        self.exited.set()
        self.over.set()

    def text(self) -> str:
        left_out = self.size - len(self._head) - len(self._tail)
        gap = f"\n[... cut: {left_out:,} bytes left out ...]\n" if left_out else ""
        text = (self._head + gap.encode() + self._tail).decode(errors="replace")
        flooded = f"\n(stopped after {MOST_OUTPUT // 10**6} MB of output)"
        return text + flooded if self.is_flooded else text


class _Plan(NamedTuple):
    sandbox: Sandbox
    grants: Grants
    line: list[str]
    environment: dict[str, str]
    guard: Guard


@dataclass
class Started:
    """A sandbox with a command in it."""

    plan: _Plan
    process: asyncio.SubprocessTransport
    proxy: Proxy
    restored: list[str] = field(default_factory=list)  # known once it has ended

    @property
    def code(self) -> int:
        code = self.process.get_returncode()
        return 137 if code is None else code if code >= 0 else 128 - code

    def hints(self, output: str) -> str:
        """What the sandbox has refused, where a command's own error would not say."""
        hint = nono.hint(self.plan.grants, output) if self.plan.sandbox == "nono" else ""
        return hint + self.proxy.refusals()


@contextlib.asynccontextmanager
async def sandboxed(
    command: str, permissions: Permissions, scratch: Path, output: Output
) -> AsyncIterator[Started]:
    """Start a command, with `scratch` as its home. On leaving, all its processes have ended."""
    needs_proxy = permissions.domains and not permissions.network
    confined = needs_proxy and await finished(chosen_sandbox) != "none"
    restored: list[str] = []
    async with Proxy(permissions.domains if confined else ()) as proxy:
        plan = await finished(
            lambda: _plan(command, permissions, scratch, proxy), lambda late: late.guard.finish()
        )
        try:
            has_warden = plan.sandbox != "bubblewrap"
            process, _ = await asyncio.get_running_loop().subprocess_exec(
                lambda: output,
                *plan.line,
                stdin=asyncio.subprocess.PIPE if has_warden else asyncio.subprocess.DEVNULL,
                stderr=asyncio.subprocess.STDOUT,
                cwd=plan.grants.root,
                env=plan.environment,
                start_new_session=True,
                pass_fds=proxy.descriptors,
            )
            try:
                yield Started(plan, process, proxy, restored)
            finally:
                await _end(process, output)
        finally:
            restored += await finished(plan.guard.finish)


def _plan(command: str, permissions: Permissions, scratch: Path, proxy: Proxy) -> _Plan:
    shell = shutil.which("bash", path=os.defpath) or "/bin/sh"
    program = [shell, "-c", proxy.prelude + _LIMITED, shell, str(_megabytes() * 1024), command]
    cached = caches.prepare(permissions, scratch)
    permissions = structs.replace(permissions, readable=(*permissions.readable, *cached.readable))
    sandbox, rules = chosen_sandbox(), Rules(permissions)
    grants = grants_for(permissions, rules)
    if sandbox == "bubblewrap":
        _remove_links(scratch, [Path("/tmp/.any")])
        line = bubblewrap.command_line(grants, scratch, program)
        _remove_links(scratch, [Path(word) for word in line if word.startswith("/tmp/")])
    elif sandbox == "nono":
        line = nono.command_line(grants, scratch, program)
    else:
        line = nono.watched(program)
    environment = cached.environment | toolchain.environment(permissions, str(scratch))
    environment |= grants.environment | proxy.environment
    guard = Guard(rules, grants, defends=sandbox == "bubblewrap")
    return _Plan(sandbox, grants, line, environment, guard)


def _remove_links(scratch: Path, mounts: list[Path]) -> None:
    """bubblewrap's /tmp is `scratch/tmp`, where an earlier command may have redirected a mount."""
    for step in sorted({step for path in mounts for step in (path, *path.parents)}):
        path = scratch / step.relative_to("/")
        if ".." not in step.parts and (
            os.path.islink(path) or (step not in mounts and os.path.isfile(path))
        ):
            path.unlink()


async def _end(process: asyncio.SubprocessTransport, output: Output) -> None:
    try:
        if lifeline := process.get_pipe_transport(0):
            lifeline.close()
        elif not output.exited.is_set():
            with contextlib.suppress(ProcessLookupError):
                os.kill(process.get_pid(), signal.SIGKILL)
        # The pipe closes with the last of its processes.
        await within(DYING_SECONDS, output.exited)
        await within(DYING_SECONDS, output.drained)
    finally:
        process.close()


async def within(seconds: float, event: asyncio.Event) -> bool:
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
