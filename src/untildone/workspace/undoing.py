"""Taking back what a run changed."""

from collections.abc import Mapping

from untildone.core.errors import RunConflict
from untildone.workspace import disk
from untildone.workspace.record import Change, Record
from untildone.workspace.review import shown
from untildone.workspace.store import Entry, Store, unsaved
from untildone.workspace.walking import is_debris, walk

_MOST_NAMED = 10


def take_back(record: Record, *, force: bool) -> list[str]:
    """All or nothing. If it is cut short, a second call does the rest."""
    store, changes = record.store, record.changes
    present = {path: _look(store, path, change) for path, change in changes.items()}
    wanted = {path: c.before for path, c in changes.items() if present[path] != c.before}
    lost = [path for path, entry in wanted.items() if entry and not entry.is_saved]
    theirs = [path for path in wanted if _is_theirs(path, changes[path], present[path])]
    for path, entry in list(wanted.items()):
        if (now := present[path]) and now.is_folder and not (entry and entry.is_folder):
            others = _others_in(store, path, changes)
            if entry:
                theirs += others
            elif others:
                del wanted[path]  # the run's folder has come to hold files of the user's
        if entry:
            theirs += [p for p in disk.parents(path) if p not in changes and _is_file(store, p)]
    if theirs and not force:
        raise RunConflict(
            f"Nothing was undone, since you may have changed these yourself: {_listed(theirs)}. "
            "Pass --force to overwrite them."
        )
    if lost and not force:
        raise RunConflict(
            f"Nothing was undone, since these were too large or unreadable to be saved: "
            f"{_listed(lost)}. Pass --force to undo the rest."
        )
    wanted = {path: entry for path, entry in wanted.items() if path not in lost}
    for entry in wanted.values():
        if entry and not entry.is_folder:
            store.content(entry)  # a damaged copy must show before anything is touched
    store.set_aside(theirs)
    store.put(wanted)
    files = [path for path in wanted if changes[path].is_of_a_file]
    record.changes = {}
    record.keep()
    return sorted(map(shown, files))


def _look(store: Store, path: str, change: Change) -> Entry | None:
    try:
        if change.after and not change.after.is_saved and (found := disk.status(store.root, path)):
            return change.after if unsaved(found) == change.after else store.look(path)
        return store.look(path)
    except PermissionError:  # in a folder that a command has closed
        return change.after


def _is_theirs(path: str, change: Change, present: Entry | None) -> bool:
    if (
        present
        and present.is_folder
        and any(e and e.is_folder for e in (change.before, change.after))
    ):
        return False
    return change.shared or present != change.after


def _is_file(store: Store, path: str) -> bool:
    entry = store.look(path)
    return entry is not None and not entry.is_folder


def _others_in(store: Store, folder: str, changes: Mapping[str, Change]) -> list[str]:
    found = walk(store.root, lambda path: not is_debris(path.rpartition("/")[2]), folder)
    return [path for path, entry in found if path not in changes and not is_debris(entry.name)]


def _listed(paths: list[str]) -> str:
    names = sorted({shown(path) for path in paths})
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {more:,} more" if more > 0 else "")
