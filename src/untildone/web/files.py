"""The files that a run changed. Only the server's own workspace is read or written."""

import asyncio
import re
from collections import defaultdict
from pathlib import Path
from typing import BinaryIO

from untildone import workspace
from untildone.core import secrets
from untildone.core.errors import RunConflict, UntildoneError
from untildone.core.protocols import FileChange
from untildone.core.state import RunState
from untildone.restore.matches import NotAllowed
from untildone.runtime import Runtime
from untildone.web.served import ServedAgent
from untildone.workspace import disk

_FILE_START = re.compile(r"^(?=diff --git )", re.MULTILINE)


class NoSuchFile(UntildoneError):
    """The run did not leave this file, or it is gone since."""


class Files:
    def __init__(self, runtime: Runtime, served: ServedAgent) -> None:
        self._runtime = runtime
        self._workspace = served.permissions.workspace

    def are_ours(self, state: RunState) -> bool:
        return state.permissions.workspace in (None, self._workspace)

    async def changed(self, state: RunState) -> list[FileChange]:
        self._require_ours(state)
        return await asyncio.to_thread(workspace.changed_files, state)

    async def diff(self, state: RunState) -> str:
        self._require_ours(state)
        return secrets.redact(await asyncio.to_thread(workspace.diff, state))

    async def with_diffs(self, state: RunState) -> list[tuple[FileChange, str]]:
        by_heading: defaultdict[str, str] = defaultdict(str)
        for part in _FILE_START.split(await self.diff(state)):
            heading, _, rest = part.partition("\n")
            _, start, hunks = rest.partition("\n@@")  # the lines before only repeat the name
            by_heading[heading] += start.lstrip() + hunks or rest
        files = await self.changed(state)
        return [(it, by_heading[f"diff --git a/{it.path} b/{it.path}"]) for it in files]

    async def open(self, state: RunState, path: str) -> BinaryIO:
        """A changed file as it is now. Never another one, and never through a link."""
        if self._workspace is None or path not in (it.path for it in await self.changed(state)):
            raise NoSuchFile(f"Run {state.run} has changed no file {path[:200]!r}.")
        try:
            return disk.open_file(Path(self._workspace), path)
        except OSError as error:
            raise NoSuchFile(f"{path} is no longer a file that can be read.") from error

    async def undo(self, state: RunState) -> list[str]:
        self._require_ours(state)
        runtime, run = self._runtime, state.root
        with runtime.dispatcher.lock(run):
            running = (await runtime.journal.summary(run)).status == "running"
            if running and not runtime.dispatcher.local:
                raise RunConflict(f"Run {run} is running. Cancel it first.")
            try:
                return await asyncio.to_thread(workspace.undo, state)
            except RunConflict as error:
                raise RunConflict(f"{error} In a terminal: untildone undo {run} --force") from None

    def _require_ours(self, state: RunState) -> None:
        if not self.are_ours(state):
            raise NotAllowed(
                "workspace",
                f"This server was not started with this run's workspace. "
                f"Use: untildone diff {state.root}",
            )
