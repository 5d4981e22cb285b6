"""The folder that a tree of runs works in: what they changed there, and what they must not.

The plain functions block. They take the state of any run that worked in the folder or copy. Hold
the root run's lock around those that write.
"""

import contextlib
from collections.abc import AsyncIterator, Collection, Iterator
from pathlib import Path

from untildone.core.errors import SetupError
from untildone.core.events import Isolated, Progress
from untildone.core.protocols import FileChange
from untildone.core.run import Run
from untildone.core.state import RunState
from untildone.core.threads import finished
from untildone.workspace import disk, git
from untildone.workspace.copies import copies_folder, make_copy, remove_copy
from untildone.workspace.diffs import exact_patch, file_changes, is_left_out, readable_patch
from untildone.workspace.folder import Folder
from untildone.workspace.record import Record
from untildone.workspace.rollback import (
    Conflicts,
    UndoPlan,
    bring_back,
    merge_into,
    plan,
    redoable,
    take_back,
    unapplied,
)
from untildone.workspace.rules import Rules
from untildone.workspace.store import Store, snapshots_folder

__all__ = [
    "Conflicts",
    "Folder",
    "UndoPlan",
    "apply",
    "can_redo",
    "changed_files",
    "commit_to_branch",
    "diff",
    "forget",
    "has_snapshot",
    "is_unapplied",
    "not_in_patch",
    "open_workspace",
    "patch",
    "redo",
    "undo",
    "undo_plan",
]


@contextlib.asynccontextmanager
async def open_workspace(run: Run, *, confined: bool = True) -> AsyncIterator[Folder]:
    state = run.state
    home = Path(state.permissions.home or ".").resolve()
    warnings = []
    if not state.started.lineage and Path.home().resolve().is_relative_to(home):
        warnings.append(
            f"The workspace is {home}, so the run can read and change all of your files. "
            "Name the project's folder with --workspace."
        )
        run.emit(Progress(warnings[-1]))
    if state.permissions.isolate and state.copy is None:
        await run.record(await finished(lambda: _isolate(state)), durable=True)
    folder = Folder(state.permissions, state.root)
    commands = any(check.runs_commands for check in state.conversation.checks)
    async with folder.held(for_commands=commands, confined=confined):
        in_place = not (state.permissions.origin or state.started.lineage)
        with folder.announced() if in_place else contextlib.nullcontext() as other:
            if other:
                warnings.append(
                    f"Run {other} works in this folder too, and their changes can mix. "
                    "Pass --isolate to give a run its own copy."
                )
                run.emit(Progress(warnings[-1]))
            for warning in warnings:
                folder.caution(warning)
            yield folder


def changed_files(state: RunState) -> list[FileChange]:
    """The files as the run left them, ignored ones included."""
    with _changed(state) as record:
        return file_changes(record.store, record.changes, on_disk=False)


def diff(state: RunState) -> str:
    """To be shown: it has no keys and no binary data."""
    with _changed(state) as record:
        return readable_patch(record.store, record.changes)


def patch(state: RunState) -> bytes:
    """The exact bytes, for `git apply`."""
    with _changed(state) as record:
        return exact_patch(record.store, record.changes)


def not_in_patch(state: RunState) -> str:
    """Names the changed files that `patch` leaves out."""
    with _changed(state) as record:
        return disk.listed(path for path, change in record.changes.items() if is_left_out(change))


def apply(state: RunState) -> list[str]:
    """Merge a copy's changes into the folder that it was made from, and name the files.

    On a conflict it raises `RunConflict`, with nothing touched.
    """
    _require_copy(state)
    rules = Rules(state.started.permissions)
    with _changed(state) as copy:
        return merge_into(copy, _target(state).recovered(), rules)


def is_unapplied(state: RunState) -> bool:
    """Whether the run's own copy has changes that are in no other folder, and on no branch."""
    if state.copy is None:
        return False
    with _changed(state) as copy:
        if copy.facts.get("committed", [""])[0] == git.state_of(copy):
            return False
        return any(c.is_of_a_file for c in unapplied(copy, _target(state).recovered()).values())


def commit_to_branch(state: RunState, name: str) -> str:
    """Commit a copy's changes to a new branch, and give the commit's id. It is safe to repeat."""
    _require_copy(state)
    return Folder(state.permissions, state.root).commit(name, state.started.task)


def undo_plan(state: RunState, paths: Collection[str] = ()) -> UndoPlan:
    with _opened(_target(state)) as record:
        return plan(record, _scope(state, record, paths))


def undo(
    state: RunState, conflicts: Conflicts = "refuse", paths: Collection[str] = ()
) -> list[str]:
    """Put back what the run changed or `apply` brought in, at `paths` or in all, and name that.

    By default it raises `RunConflict`, with nothing touched, if the user has changed one since.
    """
    with _opened(_target(state)) as record:
        return take_back(record, conflicts, _scope(state, record, paths)) if record.exists else []


def can_redo(state: RunState) -> bool:
    with _opened(_target(state)) as record:
        return bool(redoable(record))


def redo(state: RunState, conflicts: Conflicts = "refuse") -> list[str]:
    """Bring back all that `undo` replaced or removed, and name it."""
    with _opened(_target(state)) as record:
        return bring_back(record, conflicts) if record.undone else []


def has_snapshot(state: RunState) -> bool:
    """False when the run has used tools in a workspace, on a machine with another data folder."""
    worked = state.finished or state.in_flight or state.conversation.attempts
    if not (worked and state.permissions.workspace):
        return True
    return (Store.of(state.permissions).folder / "runs" / state.root).is_dir()


def forget(*runs: str) -> list[Path]:
    """Drop the snapshots and copies of these root runs. Several at once are quicker.

    Gives the folders of the files that they set aside, which stay.
    """
    kept = []
    for folder in snapshots_folder().glob("*"):
        if any((folder / "runs" / run).is_dir() for run in runs):
            with (store := Store(folder, folder)).locked():
                store.drop(runs)
            kept += [p for p in folder.glob("set-aside/*") if p.name.endswith(runs)]
    for folder in copies_folder().glob("*"):
        if folder.name in runs:
            remove_copy(folder)
    return sorted(kept)


def _isolate(state: RunState) -> Isolated:
    source = Rules(state.permissions)
    if state.permissions.branch:
        git.require_new_branch(source.home, state.permissions.branch)
    copies_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
    folder = copies_folder() / state.root / state.run / (source.home.name or "root")
    remove_copy(folder)  # one that a crash left unrecorded, so nobody has worked in it
    facts = git.starting_point(source.root) if source.root == source.home else {}
    copy = make_copy(state.permissions, folder)
    with Record(copy, state.root).opened() as record:
        if state.permissions.origin:  # it starts from what its parent's copy started from
            parent = Record(state.permissions, state.root).recovered()
            facts = {name: parent.facts[name] for name in ("head", "dirty") if name in parent.facts}
            edited = [path for path, change in parent.changes.items() if change.is_of_a_file]
            facts["dirty"] = [*parent.facts.get("dirty", ()), *edited]
        record.facts = facts
        record.keep()
    return Isolated(str(copy.workspace), str(source.home), copy.shared)


def _require_copy(state: RunState) -> None:
    if state.copy is None:
        raise SetupError(
            f"Run {state.run} has no copy of its own: it changed its folder directly. "
            "Start a run with --isolate to get one."
        )


def _target(state: RunState) -> Record:
    """Where the run's changes land: for one with its own copy, where that was made from."""
    return Record(state.started.permissions if state.copy else state.permissions, state.root)


def _scope(state: RunState, target: Record, paths: Collection[str]) -> Collection[str] | None:
    """None for all. A child with its own copy takes back only what it brought in."""
    if paths or not (state.copy and state.started.lineage):
        return paths or None
    applied = Record(state.permissions, state.root).recovered().facts.get("applied", {})
    return [
        path for path, change in target.changes.items() if path in applied and change.is_of_a_file
    ]


def _changed(state: RunState) -> contextlib.AbstractContextManager[Record]:
    return _opened(Record(state.permissions, state.root))


@contextlib.contextmanager
def _opened(record: Record) -> Iterator[Record]:
    with record.opened() if record.exists else contextlib.nullcontext():
        yield record
