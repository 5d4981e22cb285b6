"""The files that a run changed. Only the server's own workspace is shown or written."""

import asyncio
import contextlib
import re
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from pathlib import Path
from typing import BinaryIO

from msgspec import structs

from untildone import workspace
from untildone.core import secrets
from untildone.core.errors import RunConflict, SetupError, UntildoneError
from untildone.core.events import SUCCEEDED, Pending
from untildone.core.ledger import RunSummary
from untildone.core.protocols import FileChange
from untildone.core.state import RunState
from untildone.core.text import cut, digest
from untildone.loop.calls import LONGEST_RESULT
from untildone.restore.matches import NotAllowed
from untildone.runtime import Runtime
from untildone.tools.files import current_preview
from untildone.web import schemas
from untildone.web.served import ServedAgent
from untildone.workspace import disk

_FILE_START = re.compile(r"^(?=diff --git )", re.MULTILINE)
_COPIES_LOOKED_AT = 200
_APPLIED_SECONDS = 60  # how long a run is trusted to stay applied; a terminal may undo it


class NoSuchFile(UntildoneError):
    """The run did not leave this file, or it is gone since."""


class Files:
    def __init__(self, runtime: Runtime, served: ServedAgent) -> None:
        self.writes = 0  # counts each undo, redo and apply, which leave no event
        self._runtime = runtime
        self._workspace = served.permissions.workspace
        self._applied: dict[str, float] = {}  # when each run was last seen to be

    def are_ours(self, state: RunState) -> bool:
        return state.permissions.home in (None, self._workspace)

    async def listing(self, state: RunState) -> schemas.ChangedFiles:
        def read() -> schemas.ChangedFiles:
            changed = workspace.changed_files(state)
            plan = workspace.undo_plan(state) if state.copy else workspace.UndoPlan()
            return schemas.ChangedFiles(
                [schemas.ChangedFile(it.path, it.change) for it in changed],
                _version(changed),
                workspace.is_unapplied(state),
                [*plan.restored, *plan.removed],
                workspace.can_redo(state),
            )

        self._require_ours(state)
        return await asyncio.to_thread(read)

    async def diff(self, state: RunState) -> str:
        self._require_ours(state)
        return await asyncio.to_thread(workspace.diff, state)

    async def diffs(self, state: RunState) -> dict[str, str]:
        """Each file's hunks, by its path."""
        by_path: defaultdict[str, str] = defaultdict(str)
        for part in filter(None, _FILE_START.split(await self.diff(state))):
            heading, _, rest = part.partition("\n")
            both = heading.removeprefix("diff --git ")  # a/PATH b/PATH
            _, start, hunks = rest.partition("\n@@")  # the lines before only repeat the name
            by_path[both[2 : len(both) // 2]] += start.lstrip() + hunks or rest
        return dict(by_path)

    async def open(self, state: RunState, path: str) -> BinaryIO:
        """A changed file as it is now. Never another one, and never through a link."""
        changed, folder = (await self.listing(state)).files, state.permissions.workspace
        if folder is None or path not in (it.path for it in changed):
            raise NoSuchFile(f"Run {state.run} has changed no file {path[:200]!r}.")
        try:
            return disk.open_file(Path(folder), path)
        except OSError as error:
            raise NoSuchFile(f"{path} is no longer a file that can be read.") from error

    async def refreshed(self, state: RunState, pending: Pending) -> Pending:
        """An edit that waits, with the diff that it would make to the file as it is now."""
        if pending.reason != "approval" or not pending.preview:
            return pending
        # A child's call has the start of the child's id before its own.
        for start in pending.id.split("/")[:-1]:
            if child := next((it for it in state.children.values() if it.startswith(start)), None):
                state = await self._runtime.state(child)
        if state.permissions.workspace is None or not self.are_ours(state):
            return pending
        call = state.permissions, state.root, pending.tool, pending.arguments
        now = await asyncio.to_thread(current_preview, *call)
        if now is None:
            return pending
        return structs.replace(pending, preview=secrets.redact(cut(now, LONGEST_RESULT)))

    async def unapplied(self, most: int) -> list[RunSummary]:
        """The newest runs that ended well in their own copy, and whose work is nowhere else."""
        found: list[RunSummary] = []
        copies = await self._runtime.journal.runs(isolated=True, limit=_COPIES_LOOKED_AT)
        for it in (each for each in copies if each.status in SUCCEEDED):
            if len(found) == most:
                break
            if self._applied.get(it.run, 0) > max(it.updated, time.time() - _APPLIED_SECONDS):
                continue
            with contextlib.suppress(UntildoneError, OSError):  # its own page says what is wrong
                state = await self._runtime.state(it.run)
                if await asyncio.to_thread(workspace.is_unapplied, state):
                    found.append(it)
                else:
                    self._applied[it.run] = time.time()
        return found

    async def undo_plan(
        self, state: RunState, paths: Sequence[str], version: str | None
    ) -> schemas.UndoPlan:
        await self._require_seen(state, version)
        if any("\0" in path for path in paths):
            raise SetupError("A path cannot hold a NUL character. Take it from the list of files.")
        return schemas.UndoPlan(*await asyncio.to_thread(workspace.undo_plan, state, paths))

    async def undo(self, state: RunState, asked: schemas.Undo) -> list[str]:
        async with self._writing(state):
            plan = await self.undo_plan(state, asked.paths, asked.version)
            if asked.plan not in (None, plan.token):
                raise RunConflict("Nothing was undone, since files changed meanwhile. Try again.")
            conflicts: workspace.Conflicts = "skip" if asked.skip_conflicts else "refuse"
            try:
                return await asyncio.to_thread(workspace.undo, state, conflicts, asked.paths)
            except RunConflict as error:
                advice = "Send skip_conflicts to undo the rest. The flags are for: untildone undo"
                raise RunConflict(f"{error} {advice} {state.run}") from None

    async def redo(self, state: RunState) -> list[str]:
        async with self._writing(state):
            try:
                return await asyncio.to_thread(workspace.redo, state)
            except RunConflict as error:
                raise RunConflict(f"{error} In a terminal: untildone redo {state.run}") from None

    async def apply(self, state: RunState, version: str | None) -> list[str]:
        async with self._writing(state):
            await self._require_seen(state, version)
            return await asyncio.to_thread(workspace.apply, state)

    @contextlib.asynccontextmanager
    async def _writing(self, state: RunState) -> AsyncIterator[None]:
        self._require_ours(state)
        runtime, run = self._runtime, state.root
        with runtime.dispatcher.lock(run):
            running = (await runtime.journal.summary(run)).status == "running"
            if running and not runtime.dispatcher.local:
                raise RunConflict(f"Run {run} is running. Cancel it first.")
            try:
                yield
            finally:
                self.writes += 1
                self._applied.pop(run, None)

    async def _require_seen(self, state: RunState, version: str | None) -> None:
        self._require_ours(state)
        if version and version != _version(await asyncio.to_thread(workspace.changed_files, state)):
            raise RunConflict(
                "Nothing was done, since the run's changes are no longer those that were listed. "
                "Reload the list, and look again."
            )

    def _require_ours(self, state: RunState) -> None:
        if not self.are_ours(state):
            raise NotAllowed(
                "workspace",
                f"This server was not started with this run's workspace. "
                f"Use: untildone diff {state.root}",
            )


def _version(changed: Sequence[FileChange]) -> str:
    return digest([(it.path, it.change, it.digest) for it in changed])
