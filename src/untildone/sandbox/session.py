"""A shell whose folder, variables, temporary files and background processes last between commands.

Each command gets a shell of its own, which starts from the state that the last one saved, so that
`exit`, `set -e` or a time-out ends only that command. A loop inside the sandbox starts them. The
sandbox is kept while a background process lives in it, and is otherwise made anew for each command.
"""

import asyncio
import contextlib
import os
import re
import shlex
import time
import uuid
from collections.abc import Callable, Iterable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, replace
from pathlib import Path

import psutil
from msgspec import structs

from untildone.core.permissions import Permissions
from untildone.core.threads import finished
from untildone.sandbox.commands import DYING_SECONDS, Output, Ran, Started, sandboxed, within
from untildone.workspace import disk

_START_SECONDS = 60
# It reads the command from a file, so that `pkill -f` finds only the process that was meant.
_LOOP = """trap : HUP INT TERM; echo "[ended 0]"
while read -r pipe
do "$0" -c 'eval "$(cat "$1")"' "${{0##*/}}" {script} </dev/null >{home}/"$pipe" 2>&1
echo "[ended $?]"; done <{requests}"""
_ENDED = re.compile(rb"\[ended (\d+)\]\n")
# It is joined into one line, so that the line numbers in an error are the command's own. Of our own
# variables it saves only those that a command has changed, since a resume may give others.
_SCRIPT = r"""set --; _command=$(cat {command}); for _n in {names}; do eval "_was_$_n=\$$_n"; done
[ -s {state} ] && . {state} 2>/dev/null
cd -- {folder} 2>/dev/null || {{ pwd >{cwd}; echo {gone}; exit 1; }}
_keep() {{ eval "[ \"\${{$1+x}}\" ] || echo unset $1; [ \"\$$1\" != \"\$_was_$1\" ] || unset $1"; }}
_save() ( set +eux; pwd >|{cwd}; exec >|{state}; for _n in {names}; do _keep "$_n"; done
unset SHLVL; export -p; typeset -f )
trap '{{ _save || :; }} 2>/dev/null' EXIT; eval "$_command"
{{ _code=$?; _save || :; exit $_code; }} 2>/dev/null""".replace("\n", "; ")


@dataclass(frozen=True)
class Result:
    ran: Ran
    log: Path  # all of the output, and what its background processes print later
    size: int
    lines: int
    left_running: bool


class Session:
    """`folder` holds the commands' home, and their output, which they can only read.

    `watch` is entered around each command, and for as long as a background process lives. When it
    is left, its list holds the protected files that it has put back.
    """

    def __init__(
        self,
        permissions: Permissions,
        folder: Path,
        watch: Callable[[], AbstractAsyncContextManager[list[str]]],
    ) -> None:
        self._home, self._outputs = folder / "home", folder / "output"
        for each in (self._home, self._outputs):
            each.mkdir(exist_ok=True)
        self._permissions = structs.replace(
            permissions, readable=(*permissions.readable, str(self._outputs))
        )
        self._watch = watch
        self._stack = contextlib.AsyncExitStack()
        self._watching = contextlib.AsyncExitStack()  # between commands
        self._sandbox: _Sandbox | None = None
        self._logs: list[_Log] = []
        self.cwd = ""  # as commands see it; empty until one has run

    async def run(self, command: str, timeout: float) -> Result:
        if self._sandbox and self._sandbox.loop.exited.is_set():
            await self.stop()
        async with self._watch() as restored:
            try:
                result = await self._run(command, timeout)
            except BaseException:
                await self.stop()
                raise
        return replace(result, ran=replace(result.ran, restored=(*restored, *result.ran.restored)))

    async def stop(self) -> bool:
        """End every process. True if there were any."""
        sandbox, self._sandbox = self._sandbox, None
        async with self._watching:
            async with self._stack:
                while self._logs:
                    self._stack.callback(self._logs.pop().close)
                processes = await finished(sandbox.processes) if sandbox else set()
            await finished(lambda: _wait_for(processes))
        return bool(processes)

    async def _run(self, command: str, timeout: float) -> Result:
        is_watched = self._sandbox is not None
        sandbox = self._sandbox or await self._start()
        loop, started = sandbox.loop, sandbox.started
        earlier = await finished(sandbox.processes) if self._logs else set()
        name = uuid.uuid4().hex[:6]
        log = _Log(self._home / f".{name}", self._outputs / f"{name}.log", loop.over.set)
        self._logs = [*(each for each in self._logs if each.is_open), log]
        self._write_script(command, started.plan.environment)
        if not loop.exited.is_set():
            loop.expect()
            os.write(sandbox.requests, f".{name}\n".encode())
        in_time = await within(timeout, loop.over)
        if not loop.ended.is_set():
            await finished(lambda: sandbox.kill_all_but(earlier))
            await within(DYING_SECONDS, loop.ended)
        log.command_ended()
        # Twice, since a daemon that is forking can slip through one look.
        running = await finished(lambda: sandbox.processes() or sandbox.processes())
        if running and loop.code is not None:
            restored = await finished(started.plan.guard.restore)
            if not is_watched:
                await self._watching.enter_async_context(self._watch())
        else:
            await self.stop()
            running, restored = set(), started.restored
        with contextlib.suppress(OSError):
            self.cwd = os.fsdecode(disk.read(self._home, ".cwd", 4096)).removesuffix("\n")
        text = log.output.text()
        if loop.code is None:
            text += f"{_ENDED.sub(b'', loop.said).decode(errors='replace')}\n(The shell has ended.)"
        code = started.code if loop.code is None else loop.code
        ran = Ran(code, text + started.hints(text), not in_time, tuple(restored))
        is_new = await finished(lambda: bool(running - _with_children(earlier)))
        return Result(ran, log.path, log.output.size, log.lines, is_new)

    async def _start(self) -> "_Sandbox":
        pipe = self._home / f".{uuid.uuid4().hex[:6]}"
        os.mkfifo(pipe)
        self._stack.callback(_remove, pipe)
        requests = os.open(pipe, os.O_RDWR | os.O_NONBLOCK)
        self._stack.callback(os.close, requests)
        command = _filled(_LOOP, script=self._outputs / ".next", home=self._home, requests=pipe)
        loop = _Loop()
        started = await self._stack.enter_async_context(
            sandboxed(command, self._permissions, self._home, loop)
        )
        await within(_START_SECONDS, loop.over)
        self._sandbox = await finished(lambda: _Sandbox(started, loop, requests))
        return self._sandbox

    def _write_script(self, command: str, environment: dict[str, str]) -> None:
        script = _filled(
            _SCRIPT,
            state=self._home / ".state",
            cwd=self._home / ".cwd",
            folder=self.cwd.replace("\0", "") or ".",
            gone=f"The folder {self.cwd!r} is gone, so the command was not run.",
            names=environment,
            command=self._outputs / ".command",
        )
        (self._outputs / ".next").write_bytes(os.fsencode(script))
        (self._outputs / ".command").write_bytes(command.encode(errors="replace"))


class _Loop(Output):
    """What the loop in the sandbox says: each command's exit code, or why it could not start."""

    def __init__(self) -> None:
        super().__init__()
        self.ended = asyncio.Event()
        self.code: int | None = None
        self.said = b""

    def expect(self) -> None:
        self.code, self.said = None, b""
        self.ended.clear()
        self.over.clear()

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        self.said = (self.said + data)[-2_000:]
        if found := _ENDED.search(self.said):
            self.code = int(found[1][:3])
            self.ended.set()
            self.over.set()

    def process_exited(self) -> None:
        super().process_exited()
        self.ended.set()


class _Sandbox:
    """A running sandbox, and the processes that commands have started in it. Blocks."""

    def __init__(self, started: Started, loop: _Loop, requests: int) -> None:
        self.started, self.loop, self.requests = started, loop, requests
        self._own: set[psutil.Process] = set()
        with contextlib.suppress(psutil.Error):
            self._own = _with_children({psutil.Process(started.process.get_pid())})

    def processes(self) -> set[psutil.Process]:
        found = _with_children(self._own)
        if not psutil.LINUX:  # an orphan gets a parent outside, but keeps its session
            sessions = set(map(_session_of, self._own)) - {None}
            found |= {each for each in psutil.process_iter() if _session_of(each) in sessions}
        return set(filter(_is_alive, found - self._own))

    def kill_all_but(self, earlier: set[psutil.Process]) -> None:
        for _ in range(20):  # they may be forking meanwhile
            if not (doomed := self.processes() - _with_children(earlier)):
                return
            for process in doomed:
                with contextlib.suppress(psutil.Error):
                    process.kill()


class _Log:
    """Copies a command's output from a named pipe to a file, for as long as anything writes."""

    def __init__(self, pipe: Path, path: Path, on_flood: Callable[[], None]) -> None:
        self.path, self.output, self.lines, self.is_open = path, Output(), 0, True
        self._pipe = pipe
        self._on_flood: Callable[[], None] | None = on_flood
        os.mkfifo(pipe)
        self._reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
        # Without a writer, the pipe would seem to have ended before the command has opened it.
        self._writer = open(os.open(pipe, os.O_WRONLY | os.O_NONBLOCK | os.O_NOFOLLOW), "wb")  # noqa: SIM115
        self._file = path.open("wb", buffering=0)
        asyncio.get_running_loop().add_reader(self._reader, self._read)

    def command_ended(self) -> None:
        self._on_flood = None
        self._writer.close()
        _remove(self._pipe)
        for _ in range(16):  # all that a pipe can hold, though a background process may never stop
            self._read()

    def close(self) -> None:
        if self.is_open:
            self.is_open = False
            asyncio.get_running_loop().remove_reader(self._reader)
            os.close(self._reader)
            self._writer.close()
            self._file.close()

    def _read(self) -> None:
        if not self.is_open:
            return
        try:
            data = os.read(self._reader, 1 << 16)
        except BlockingIOError:
            return
        self.output.pipe_data_received(1, data)
        self.lines += data.count(b"\n")
        with contextlib.suppress(OSError):  # a full disk must not cost the command its result
            self._file.write(data)
        if self.output.is_flooded and self._on_flood:
            self._on_flood()
        if self.output.is_flooded or not data:
            self.close()


def _filled(template: str, names: Iterable[str] = (), **words: str | Path) -> str:
    quoted = {name: shlex.quote(str(word)) for name, word in words.items()}
    return template.format(names=" ".join(filter(str.isidentifier, names)), **quoted)


def _remove(pipe: Path) -> None:
    with contextlib.suppress(OSError):
        pipe.unlink()


def _with_children(processes: set[psutil.Process]) -> set[psutil.Process]:
    found: set[psutil.Process] = set()
    for process in sorted(processes, key=lambda each: each.pid):
        with contextlib.suppress(psutil.Error):
            found |= set() if process in found else {process, *process.children(recursive=True)}
    return found


def _is_alive(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def _session_of(process: psutil.Process) -> int | None:
    with contextlib.suppress(OSError):
        return os.getsid(process.pid)
    return None


def _wait_for(processes: set[psutil.Process]) -> None:
    """The kernel ends a sandbox's processes a moment after the sandbox itself."""
    give_up = time.monotonic() + DYING_SECONDS
    while any(map(_is_alive, processes)) and time.monotonic() < give_up:
        time.sleep(0.005)
