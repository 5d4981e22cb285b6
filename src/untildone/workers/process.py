"""An outside agent's process: as free as the user's own, but kept from what judges it."""

import asyncio
import contextlib
import os
import signal
import tempfile
import time
from collections.abc import AsyncIterator
from dataclasses import replace
from pathlib import Path

from msgspec import structs

from untildone.core import secrets
from untildone.core.permissions import Permissions
from untildone.core.threads import finished
from untildone.sandbox import bubblewrap, chosen_sandbox, nono
from untildone.sandbox.grants import Grants, grants_for
from untildone.sandbox.guard import Guard
from untildone.workspace import Folder
from untildone.workspace.rules import Rules, within

LONGEST_LINE = 50_000_000
UNCONFINED = "There was no sandbox, so the worker could reach the journal and any hidden tests."
_LOG_KEPT = 1_500
_DYING_SECONDS = 2.0


class Process:
    def __init__(
        self, process: asyncio.subprocess.Process, stdin: asyncio.WriteTransport, folder: Path
    ) -> None:
        assert process.stdout
        self.stdin, self.stdout = stdin, process.stdout
        self.folder = folder  # the workspace, by the path under which it sees it
        self.heard = time.monotonic()  # when it last showed a sign of life
        self._process = process
        self._log = b""
        self._logging = asyncio.ensure_future(self._read_log())
        self._frozen: set[int] = set()

    @property
    def last_words(self) -> str:
        text = self._log.decode(errors="replace").strip()
        return f" It wrote:\n{text}" if text else ""

    def log(self, data: bytes) -> None:
        self._log = (self._log + data)[-_LOG_KEPT:]

    async def exit_code(self, seconds: float | None = _DYING_SECONDS) -> int | None:
        """None if it is still running after these seconds."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._process.wait()
                await asyncio.shield(self._logging)
        return self._process.returncode

    def freeze(self) -> None:
        """Stop all its processes until `thaw`. One may fork meanwhile, so look again."""
        import psutil

        with contextlib.suppress(psutil.NoSuchProcess):
            top = psutil.Process(self._process.pid)
            while running := {each.pid for each in top.children(recursive=True)} - self._frozen:
                _signal(running, signal.SIGSTOP)
                self._frozen |= running

    def thaw(self) -> None:
        _signal(self._frozen, signal.SIGCONT)
        self._frozen, self.heard = set(), time.monotonic()

    async def end(self, *, has_warden: bool) -> None:
        assert self._process.stdin
        if not self.stdin.is_closing() or self.stdin.get_write_buffer_size():
            self.stdin.abort()
        self._process.stdin.close()
        if not has_warden and self._process.returncode is None:
            _signal({self._process.pid}, signal.SIGKILL)
        self._logging.cancel()
        # Its pipes close with the last of its processes.
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_DYING_SECONDS):
                await asyncio.wait([self._logging])
                await self._process.communicate()

    async def _read_log(self) -> None:
        assert self._process.stderr
        while data := await self._process.stderr.read(1 << 16):
            self.log(data)


@contextlib.asynccontextmanager
async def started(
    command: str, permissions: Permissions, workspace: Folder
) -> AsyncIterator[Process]:
    """None of its processes outlives this block, or a kill -9 of ours."""
    async with contextlib.AsyncExitStack() as stack:
        scratch = tempfile.TemporaryDirectory(prefix="untildone-", ignore_cleanup_errors=True)
        folder = Path(scratch.name).resolve()
        stack.push_async_callback(finished, scratch.cleanup)
        # The warden keeps standard input for itself, to notice our death.
        theirs, ours = os.pipe()
        pipe = stack.enter_context(os.fdopen(ours, "wb", buffering=0))
        with os.fdopen(theirs, "rb"):
            program = ["/bin/sh", "-c", f'exec /bin/sh -c "$0" < /dev/fd/{theirs}', command]
            sandbox = await finished(chosen_sandbox)
            rules = Rules(permissions)
            grants = await finished(lambda: _grants(permissions, rules))
            environment, seen = _environment(), grants.root
            if sandbox == "bubblewrap":
                line = bubblewrap.command_line(_with_tools_frozen(grants), folder, program)
                seen = grants.origin or seen
                if "--cap-add" in line:  # as root, Codex cannot start its own sandbox without this
                    at = line.index("--cap-add")
                    line[at:at] = ["--cap-add", "CAP_SETFCAP"]
            elif sandbox == "nono":
                hidden = [*grants.private, *filter(None, [grants.origin])]
                line = nono.command_line(replace(grants, private=hidden), folder, program)
                environment["TMPDIR"] = str(folder)
            else:
                line = nono.watched(program)
                workspace.caution(UNCONFINED)
            guard = await finished(
                lambda: Guard(rules, grants, defends=sandbox == "bubblewrap"), Guard.finish
            )
            stack.push_async_callback(_put_back, guard, workspace)
            stdin, _ = await asyncio.get_running_loop().connect_write_pipe(asyncio.Protocol, pipe)
            stack.callback(stdin.close)
            child = await asyncio.create_subprocess_exec(
                *line,
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                stderr=asyncio.subprocess.PIPE,
                limit=LONGEST_LINE,
                pass_fds=[theirs],
                cwd=grants.root,
                env=environment | grants.environment | {"PWD": str(seen)},
                start_new_session=True,
            )
        process = Process(child, stdin, seen)
        stack.push_async_callback(process.end, has_warden=sandbox != "bubblewrap")
        yield process


async def _put_back(guard: Guard, workspace: Folder) -> None:
    for path in await finished(guard.finish):
        workspace.caution(f"The worker must not change {path}, so that was undone.")


def _grants(permissions: Permissions, rules: Rules) -> Grants:
    """Its login, settings and caches may lie anywhere."""
    everywhere = (*permissions.writable, "/", os.path.realpath("/tmp"))
    return grants_for(structs.replace(permissions, writable=everywhere, network=True), rules)


def _with_tools_frozen(grants: Grants) -> Grants:
    """The checks run on the same interpreters and test runners afterwards."""
    own = [path for path in grants.writable if path not in (Path("/"), Path("/tmp"))]
    own += [grants.origin] if grants.origin else []
    paths = dict.fromkeys(path.resolve() for path in grants.readable)
    tools = [p for p in paths if not within(p, own) and not any(within(o, [p]) for o in own)]
    return replace(grants, frozen=[*grants.frozen, *tools])


def _environment() -> dict[str, str]:
    """The user's own, less our settings, which say where the journal is."""
    given = {name: value for name, value in os.environ.items() if not name.startswith("UNTILDONE_")}
    for name, value in given.items():
        if name.endswith(("_API_KEY", "_TOKEN")):
            secrets.remember(value)
    # Bytecode is matched by size and whole seconds, so the checks could run a stale file.
    return given | {"PYTHONDONTWRITEBYTECODE": "1"}


def _signal(pids: set[int], number: int) -> None:
    for pid in pids:
        with contextlib.suppress(OSError):
            os.kill(pid, number)
