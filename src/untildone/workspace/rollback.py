"""Taking back what a run changed."""

from collections.abc import Mapping
from typing import Literal, TypeAlias

from untildone.core.errors import RunConflict
from untildone.workspace import disk
from untildone.workspace.disk import shown
from untildone.workspace.record import Change, Record
from untildone.workspace.restoring import put
from untildone.workspace.store import Entry, Store
from untildone.workspace.tree import is_debris, walk

_MOST_NAMED = 10

# What to do about a file that the user may have changed too.
Conflicts: TypeAlias = Literal["refuse", "skip", "overwrite"]


def take_back(record: Record, conflicts: Conflicts) -> list[str]:
    """If this is cut short, a second call does the rest."""
    store, changes = record.store, record.changes
    present = {path: store.look(path, like=change.after) for path, change in changes.items()}
    due = {path: change for path, change in changes.items() if present[path] != change.before}
    lost = {path for path, change in due.items() if change.before and not change.before.is_saved}
    theirs = {path for path in due if _is_theirs(store, path, changes, present[path])}
    if conflicts == "refuse" and theirs:
        raise RunConflict(
            f"Nothing was undone, since you may have changed these yourself: {_listed(theirs)}. "
            "Pass --skip to leave them as they are, or --force to overwrite them."
        )
    if conflicts == "refuse" and lost:
        raise RunConflict(
            "Nothing was undone, since these were too large or unreadable to be saved: "
            f"{_listed(lost)}. Pass --skip to undo the rest."
        )
    left = lost | theirs if conflicts == "skip" else lost
    wanted = {path: change.before for path, change in due.items() if path not in left}
    folders = {path for path in wanted if _is_folder(present[path])}
    for path in sorted(folders, reverse=True):
        if wanted[path] is None and any(each not in wanted for each in _inside(store, path)):
            del wanted[path]  # the run's folder has come to hold other files
    for entry in wanted.values():
        if entry and not entry.is_folder:
            store.content(entry)  # a damaged copy must show before anything is touched
    put(store, wanted)
    record.drop(changes.keys() - left)
    return sorted(shown(path) for path in wanted if changes[path].is_of_a_file)


def _is_theirs(store: Store, path: str, changes: Mapping[str, Change], now: Entry | None) -> bool:
    """Whether putting this path back could destroy something of the user's."""
    change = changes[path]
    for parent in disk.parents(path) if change.before else ():
        above = store.look(parent)
        if above and not above.is_folder and above != getattr(changes.get(parent), "after", None):
            return True
    if _is_folder(now) and change.before and not change.before.is_folder:
        inside = _inside(store, path)
        if any(p not in changes or _is_theirs(store, p, changes, store.look(p)) for p in inside):
            return True
    if _is_folder(now) and (_is_folder(change.before) or _is_folder(change.after)):
        return False
    return change.shared or now != change.after


def _is_folder(entry: Entry | None) -> bool:
    return entry is not None and entry.is_folder


def _inside(store: Store, folder: str) -> list[str]:
    return [path for path, e in walk(store.root, lambda _: False, folder) if not is_debris(e.name)]


def _listed(paths: set[str]) -> str:
    names = sorted(map(shown, paths))
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {more:,} more" if more > 0 else "")
