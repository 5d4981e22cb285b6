"""The folder that a tree of runs works in: what they changed there, and what they must not.

`changed_files`, `diff` and `undo` block, and take the state of any run in the tree.
"""

import contextlib
from collections.abc import AsyncIterator
from pathlib import Path

from untildone.core.protocols import FileChange
from untildone.core.run import Run
from untildone.core.state import RunState
from untildone.workspace.diffs import file_changes, patch
from untildone.workspace.folder import Folder
from untildone.workspace.record import Record
from untildone.workspace.rollback import Conflicts, take_back
from untildone.workspace.store import Store, forget

__all__ = ["Folder", "changed_files", "diff", "forget", "has_snapshot", "open_workspace", "undo"]


@contextlib.asynccontextmanager
async def open_workspace(run: Run) -> AsyncIterator[Folder]:
    folder = Folder(run.state.permissions, run.state.root)
    commands = any(check.runs_commands for check in run.state.conversation.checks)
    async with folder.held(for_commands=commands):
        yield folder


def changed_files(state: RunState) -> list[FileChange]:
    """The files as the run left them."""
    found = []
    for store in _stores(state):
        with Record.opened(store, state.root) as record:
            found += file_changes(store, record.changes, on_disk=False)
    return found


def diff(state: RunState) -> str:
    parts: list[str] = []
    for store in _stores(state):
        with Record.opened(store, state.root) as record:
            parts += patch(store, record.changes)
    return "".join(parts)


def undo(state: RunState, conflicts: Conflicts = "refuse") -> list[str]:
    """Put back what the run changed, and name those files. Hold the run's lock meanwhile.

    By default it raises `RunConflict`, with nothing touched, if the user has changed one since.
    """
    restored = []
    for store in _stores(state):
        with Record.opened(store, state.root) as record:
            restored += take_back(record, conflicts)
    return restored


def has_snapshot(state: RunState) -> bool:
    """False when the run has used tools in a workspace, on a machine with another data folder."""
    worked = state.finished or state.in_flight or state.conversation.attempts
    return not (worked and state.permissions.workspace) or bool(_stores(state))


def _stores(state: RunState) -> list[Store]:
    if state.permissions.workspace is None:
        return []
    store = Store(Path(state.permissions.workspace).resolve())
    return [store] if (store.folder / "runs" / state.root).is_dir() else []
