"""Shell commands in the workspace, in the sandbox, in one shell that lasts for the run."""

import contextlib
import os
import re
import shutil
import tempfile
from collections.abc import AsyncIterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, cast

import platformdirs

from untildone.core import secrets
from untildone.core.ending import Halt, Suspended
from untildone.core.errors import ToolError
from untildone.core.events import Noted, Told
from untildone.core.run import Run
from untildone.core.text import unfenced
from untildone.core.threads import finished, in_thread
from untildone.core.tool import Tool, ToolContext, ToolSetContext, tool
from untildone.sandbox import UNCONFINED, chosen_sandbox
from untildone.sandbox.commands import refusal
from untildone.sandbox.proxy import read_domain
from untildone.workspace import Folder
from untildone.workspace.rules import within

if TYPE_CHECKING:
    from untildone.sandbox.session import Result, Session

NEEDS_WORKSPACE = True
MOST_SECONDS = 3600
STOPPED = "Your background processes were ended before the checks. Start them again if needed."
RESUMED = "The run was resumed, so the shell is new: no background process is running. "
KEPT = "Its folder, exported variables and temporary files were kept."
LOST = "Its exported variables and temporary files are gone."
_DESCRIPTION = """Run a bash command, with no terminal or input. `timeout` is in seconds.

The current folder, exported variables, functions and temporary files last from call to call. \
Start a server or a long job with `&`: later commands can reach it, and the result names the file \
that gets its output. Print `$!` to `kill` it later. Long output is kept in a file too."""
_PREFIX = "untildone-shell-"
_ROOM_FOR_NOTES = 1_000


@contextlib.asynccontextmanager
async def open_tools(context: ToolSetContext) -> AsyncIterator[Sequence[Tool]]:
    run, workspace = context.run, cast(Folder, context.workspace)
    confined = await in_thread(chosen_sandbox) != "none"
    for domain in run.state.permissions.domains:
        read_domain(domain)  # a mistake is reported before any request
    lasting = _Shell(run, workspace)
    context.on_pause.append(lasting.pause)

    @tool(ask=not confined)
    async def shell(command: str, context: ToolContext, timeout: int = 120) -> str:
        """Run a shell command."""
        if not command.strip():
            raise ToolError("The command is empty. Give one, such as: ls")
        if not 0 < timeout <= MOST_SECONDS:
            raise ToolError(f"The timeout is in seconds, from 1 to {MOST_SECONDS}.")
        if refused := refusal(command):
            raise ToolError(refused.output)
        if secrets.MARK in command and secrets.any_known():
            raise ToolError(
                f"{secrets.MARK} stands for a key that you are not shown, so writing it would "
                "destroy that key. Leave that text alone."
            )
        if not confined:
            workspace.caution(UNCONFINED)
        return await lasting.run(unfenced(command), timeout, context.longest)

    offered = shell if context.small_model else replace(shell, description=_DESCRIPTION)
    if "shell" in run.state.notes:
        await run.record(Told(RESUMED + (KEPT if _folder(run) else LOST)))
    waits = False
    try:
        yield [offered if confined else replace(offered, preview=lambda _: UNCONFINED)]
    except (Halt, Suspended) as leaving:
        waits = isinstance(leaving, Suspended) or leaving.ending.status == "waiting"
        raise
    finally:
        await lasting.close(keep_files=waits)  # each approval is a wait, and must not undo `export`


def output_folder(run: Run) -> Path | None:
    folder = _folder(run)
    return folder and folder / "output"


def _folder(run: Run) -> Path | None:
    """Where the run's shell keeps its files, if this machine has them."""
    name = run.state.notes.get("shell", {}).get("folder", "")
    folder = _parent(run) / name
    with contextlib.suppress(OSError):
        ours = not folder.is_symlink() and folder.stat().st_uid == os.geteuid()
        return folder if ours and re.fullmatch(rf"{_PREFIX}\w+", name) else None
    return None


def _parent(run: Run) -> Path:
    """Out of the commands' reach, or one could put a link in the place of its own home."""
    permissions, temporary = run.state.permissions, Path(tempfile.gettempdir()).resolve()
    if within(temporary, map(Path, (permissions.workspace or ".", *permissions.writable))):
        return platformdirs.user_cache_path("untildone", ensure_exists=True).resolve()
    return temporary


class _Shell:
    def __init__(self, run: Run, workspace: Folder) -> None:
        self._run, self._workspace = run, workspace
        self._session: Session | None = None

    async def run(self, command: str, timeout: int, longest: int) -> str:
        session = self._session = self._session or await self._open()
        before = session.cwd
        result = await session.run(command, timeout)
        ran, lines = result.ran, _shown(result, longest - _ROOM_FOR_NOTES)
        lines += [f"{path} is protected, so the change to it was undone." for path in ran.restored]
        if session.cwd != before and (before or session.cwd not in self._tops()):
            await self._run.record(Noted("shell", "cwd", session.cwd))
            lines.append(f"(The shell is now in {session.cwd}.)")
        if ran.timed_out:
            lines.append(
                f"It was stopped after {timeout} s. Do less, give a higher timeout, "
                "or start it with & to leave it running."
            )
            raise ToolError("\n".join(lines))
        if ran.code:
            lines.append(f"(failed with exit code {ran.code})")
        return "\n".join(lines) or "It succeeded, and printed nothing."

    async def pause(self) -> None:
        if self._session and await self._session.stop():
            await self._run.record(Told(STOPPED))

    async def close(self, *, keep_files: bool) -> None:
        try:
            if self._session:
                await self._session.stop()
        finally:
            if not keep_files and (folder := _folder(self._run)):
                await finished(lambda: shutil.rmtree(folder, ignore_errors=True))

    async def _open(self) -> "Session":
        from untildone.sandbox.session import Session

        if not (folder := _folder(self._run)):
            folder = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=_parent(self._run)))
            await self._run.record(Noted("shell", "folder", folder.name))
        session = Session(self._run.state.permissions, folder, self._workspace.recording)
        session.cwd = self._run.state.notes["shell"].get("cwd", "")
        return session

    def _tops(self) -> tuple[str | None, ...]:
        return "", str(self._workspace.root), self._run.state.permissions.origin


def _shown(result: "Result", room: int) -> list[str]:
    text, room = result.ran.output.rstrip("\n"), max(room, 200)
    lines = [text] if text.strip() else []
    if len(text) > room:
        note = (
            f"[... cut: the output is {result.size:,} bytes in {result.lines:,} lines. "
            f"Read or search all of it in {result.log} ...]"
        )
        lines = [text[: room // 2], note, text[-room // 2 :]]
    if result.left_running:
        lines.append(f"(It is still running in the background. Its output goes to {result.log})")
    elif len(text) <= room:
        result.log.unlink(missing_ok=True)
    return lines
